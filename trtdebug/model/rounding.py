"""Writes an engine's rounding into an FP32 graph, so that a CPU can imitate the engine.

This module decides which tensors are rounded, and to which precision. rounding_nodes.py has the arithmetic.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Callable, Collection, Mapping

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from trtdebug.model import int8
from trtdebug.model.floats import round_values, to_half
from trtdebug.model.functions import inlined
from trtdebug.model.graph import data_tensors, element_type, inferred, initializers, refill, subgraphs
from trtdebug.model.model import Model
from trtdebug.model.names import Names
from trtdebug.model.opset import OLDEST_OPSET, at_least_opset
from trtdebug.model.precision import (
    EXACT,
    MOVES,
    PRODUCTS,
    is_quantised,
    node_precisions,
    summing_loss,
    value_inputs,
)
from trtdebug.model.rounding_nodes import RoundingNodes, dials
from trtdebug.model.widen import widen

__all__ = ["dials", "with_rounding"]


def with_rounding(
    model: Model,
    precision: str,
    *,
    ranged: bool = False,
    keep: Collection[str] = (),
    scales: Mapping[str, float] | None = None,
    weight_draw: int = 0,
    harsh: bool = False,
) -> Model:
    """`model` in FP32, rounding where an engine of `precision` would.

    Its tensors keep their names, and it must be fed `dials()` beside its own inputs.

    - `ranged` adds FP16's overflow and underflow to its rounding.
    - The nodes in `keep` stay in FP32.
    - `scales` are INT8's, by tensor name. Without them, each tensor's own range is used.
    - `weight_draw` picks other rounding errors for the weights, which are rounded here and not by the dials.
    - `harsh` imitates the least exact kernels: FP16 ones that also sum in FP16, and TF32 ones that truncate.
    """
    model = inlined(at_least_opset(model, OLDEST_OPSET))
    if precision == "int8" and not ranged and is_quantised(model):
        precision = "fp16"  # such an engine counts as INT8 whether the rest of it is FP32 or FP16
    options = _Options(ranged=ranged, scales=scales, weight_draw=weight_draw, harsh=harsh)
    return _Rounder(widen(model), node_precisions(model, precision, keep), options).rounded_model()


@dataclass(frozen=True)
class _Options:
    ranged: bool
    scales: Mapping[str, float] | None
    weight_draw: int
    harsh: bool


class _Rounder:
    """Edits `model` in place. `precisions` gives each node's, by name."""

    def __init__(self, model: Model, precisions: dict[str, str], options: _Options) -> None:
        self.model, self.precisions, self.options = model, precisions, options
        self.types = inferred(model.proto)
        self.floats = {name for name, value in self.types.items() if element_type(value) == TensorProto.FLOAT}
        self.constants = initializers(model.graph)
        self.names = Names(model.graph)
        self.writer = RoundingNodes(model, self.names)
        self.copies: dict[tuple[str, str], str] = {}  # (tensor, precision) -> its rounded copy

    def rounded_model(self) -> Model:
        graph = self.model.graph
        self.rewrite(graph, ())
        graph.input.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in dials())
        self.model.drop_unused_constants()
        return self.model

    def rewrite(self, graph: GraphProto, outer_data: Collection[str]) -> None:
        data = data_tensors(graph, outer_data)
        int8_inputs = int8.quantised_inputs(graph, data)
        # A subgraph may read the outer graph's rounded copies, but not the other way round.
        outer = self.writer.nodes, self.copies
        self.writer.nodes, self.copies = [], dict(self.copies)
        after_product: set[str] = set()
        for node in graph.node:
            for inner in subgraphs(node):
                self.rewrite(inner, data)
            precision = self.precisions[node.name]
            if data.isdisjoint(node.output):  # arithmetic on shapes and constants stays exact
                self.writer.nodes.append(node)
            elif precision in ("fp32", "fp16", "bf16"):
                self.round_node(node, precision)
            elif precision == "int8" and node.name in int8_inputs:
                self.quantise_node(node, int8_inputs[node.name])
                after_product.update(node.output)
            elif node.op_type in PRODUCTS:
                self.round_tf32_product(node)
                after_product.update(node.output)
            elif after_product.isdisjoint(node.input):
                self.round_node(node, "fp32")
            else:  # FP32's rounding would be lost in the TF32 or INT8 error that its input carries
                self.writer.nodes.append(node)
                after_product.update(node.output)
        refill(graph.node, self.writer.nodes)
        self.writer.nodes, self.copies = outer

    def round_node(self, node: NodeProto, precision: str) -> None:
        """Round what the node reads and what it writes."""
        if precision == "fp32" and node.op_type in EXACT:
            self.writer.nodes.append(node)
        elif node.op_type == "Gather" and node.input[0] in self.model.weights:
            # An embedding table can be half of a model, so only the rows taken from it are rounded.
            self.append_with_rounded_outputs(node, precision)
        elif node.op_type in MOVES and node.op_type != "Cast":
            self.round_inputs(node, precision)
            self.writer.nodes.append(node)
            self.copies.update({(name, precision): name for name in node.output if name in self.floats})
        else:
            sums_in_fp16 = self.options.harsh and precision == "fp16"
            loss = summing_loss(node, self.types) if sums_in_fp16 else 1.0
            self.round_inputs(node, precision)
            if self.options.ranged and node.op_type == "Sqrt" and node.output[0] in self.floats:
                # ONNX Runtime 1.19 makes NaN of infinity's root. A huge number's root still overflows FP16.
                node.input[0] = self.writer.finite(node.input[0])
            self.append_with_rounded_outputs(node, precision, loss)

    def round_tf32_product(self, node: NodeProto) -> None:
        """TF32 rounds a product's inputs, and sums in FP32."""
        # The weights were rounded at build time, but a kernel may truncate the data.
        if self.options.harsh and node.input[0] in self.floats:
            node.input[0] = self.writer.truncated(node.input[0])
            self.floats.add(node.input[0])
        self.round_inputs(node, "tf32")
        self.writer.nodes.append(node)

    def quantise_node(self, node: NodeProto, positions: list[int]) -> None:
        for position in positions:
            if node.input[position] in self.floats:
                node.input[position] = self.int8_copy(node.input[position], node)
        self.writer.nodes.append(node)

    def round_inputs(self, node: NodeProto, precision: str) -> None:
        for position in value_inputs(node):
            if node.input[position] in self.floats:
                node.input[position] = self.rounded_copy(node.input[position], precision)

    def append_with_rounded_outputs(self, node: NodeProto, precision: str, loss: float = 1.0) -> None:
        """The rounded tensors take over the outputs' names, so that later nodes and taps read them."""
        self.writer.nodes.append(node)
        for position, name in enumerate(node.output):
            if name in self.floats:
                exact = node.output[position] = self.names.fresh(f"{name}/exact")
                self.copies[name, precision] = self.round_tensor(exact, precision, name, loss)

    def rounded_copy(self, name: str, precision: str) -> str:
        if (name, precision) not in self.copies:
            if name in self.constants:
                self.copies[name, precision] = self.round_weight(name, precision)
            else:
                self.copies[name, precision] = self.round_tensor(name, precision)
        return self.copies[name, precision]

    def int8_copy(self, name: str, reader: NodeProto) -> str:
        if name in self.constants:
            axis = int8.channel_axis(reader, len(self.constants[name].dims))
            return self.add_changed_weight(name, "int8", partial(int8.round_weight, axis=axis))
        scales = self.options.scales
        if scales is not None and name not in scales:  # TensorRT leaves such a tensor in float
            return name
        if (name, "int8") not in self.copies:
            self.copies[name, "int8"] = self.writer.as_int8(name, None if scales is None else scales[name])
        return self.copies[name, "int8"]

    def round_tensor(self, name: str, precision: str, output: str = "", loss: float = 1.0) -> str:
        if self.options.ranged and precision == "fp16":
            return self.writer.as_fp16(name, output)
        return self.writer.rounded(name, precision, output, coarser=loss)

    def round_weight(self, name: str, precision: str) -> str:
        if precision == "fp32":  # an FP32 engine holds its weights exactly
            return name
        if self.options.ranged and precision == "fp16":
            return self.add_changed_weight(name, precision, to_half)
        change = partial(round_values, precision=precision, draw=self.options.weight_draw)
        return self.add_changed_weight(name, precision, change)

    def add_changed_weight(
        self, name: str, precision: str, change: Callable[[np.ndarray], np.ndarray]
    ) -> str:
        tensor = self.model.derive(self.names.fresh(f"{name}/{precision}"), self.constants[name], change)
        self.model.graph.initializer.append(tensor)
        return tensor.name
