"""Where TensorRT rounds to INT8, and the same graph with Q/DQ nodes that say so."""

from __future__ import annotations

from typing import Any, Collection, Mapping

import numpy as np
from onnx import GraphProto, NodeProto

from trtdebug.model.graph import attribute, data_tensors, initializers, producers, refill
from trtdebug.model.model import Model
from trtdebug.model.names import Names
from trtdebug.model.opset import at_least_opset

TOP = 127  # a tensor's scale is its largest magnitude over this
SMALLEST_RANGE = 1e-30  # gives a tensor of zeros a scale that can be divided by

_WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_POOLS = {"AveragePool", "GlobalAveragePool"}


def quantised_inputs(graph: GraphProto, data: Collection[str]) -> dict[str, list[int]]:
    """For each node that reads INT8, the positions of those inputs. `data` is from `data_tensors`."""
    convolved = {name for name, node in producers(graph).items() if node.op_type == "Conv"}
    found = {}
    for node in graph.node:
        if not node.input or node.input[0] not in data:
            continue
        if node.op_type in _WEIGHTED:
            found[node.name] = [0, 1]
        elif node.op_type in _POOLS:
            found[node.name] = [0]
        elif node.op_type == "Add" and node.input[1] in data:
            # A residual sum is fused into one convolution, and reads its other branch from memory.
            if node.input[0] in convolved:
                found[node.name] = [1]
            elif node.input[1] in convolved:
                found[node.name] = [0]
    return found


def channel_axis(node: NodeProto, rank: int) -> int:
    """The axis of a node's weight that counts its output channels."""
    if node.op_type == "Gemm":
        return 0 if attribute(node, "transB", 0) else 1
    return {"Conv": 0, "ConvTranspose": 1}.get(node.op_type, rank - 1)


def weight_scales(values: np.ndarray, axis: int) -> np.ndarray:
    """The scale of each output channel, shaped to multiply the weight."""
    others = tuple(i for i in range(values.ndim) if i != axis)
    largest = np.abs(values).max(axis=others, keepdims=True)
    return np.maximum(largest, np.float32(SMALLEST_RANGE)) / np.float32(TOP)


def round_weight(values: np.ndarray, axis: int) -> np.ndarray:
    scales = weight_scales(values, axis)
    return np.rint(values / scales) * scales


def with_qdq(model: Model, scales: Mapping[str, float], keep: Collection[str] = ()) -> Model:
    """A copy with explicit quantisation, the only INT8 that a strongly typed TensorRT knows.

    A node stays in float if it is in `keep`, or if one of its inputs has no scale.
    """
    model = at_least_opset(model, 13)  # for scales by channel
    graph, writer = model.graph, _QdqWriter(model, scales)
    int8_inputs = quantised_inputs(graph, data_tensors(graph))
    for node in graph.node:
        positions = [] if node.name in keep else int8_inputs.get(node.name, [])
        if all(writer.can_quantise(node.input[position]) for position in positions):
            for position in positions:
                node.input[position] = writer.quantised(node.input[position], node)
        writer.nodes.append(node)
    refill(graph.node, writer.nodes)
    return model


class _QdqWriter:
    """Appends Q/DQ pairs to `nodes`, and their scales to the model."""

    def __init__(self, model: Model, scales: Mapping[str, float]) -> None:
        self.nodes: list[NodeProto] = []
        self._model, self._scales = model, scales
        self._names, self._constants = Names(model.graph), initializers(model.graph)
        self._activations: dict[str, str] = {}  # all readers of an activation share one pair

    def can_quantise(self, name: str) -> bool:
        return name in self._scales or name in self._constants

    def quantised(self, name: str, reader: NodeProto) -> str:
        if name in self._constants:
            values = self._model.constant(self._constants[name])
            axis = channel_axis(reader, values.ndim)
            return self._pair(name, weight_scales(values, axis).reshape(-1), axis=axis)
        if name not in self._activations:
            self._activations[name] = self._pair(name, np.array(self._scales[name], np.float32))
        return self._activations[name]

    def _pair(self, name: str, scale: np.ndarray, **attributes: Any) -> str:
        scale_and_zero = [
            self._model.add_constant(self._names.fresh(f"{name}/scale"), scale),
            self._model.add_constant(self._names.fresh(f"{name}/zero"), np.zeros(scale.shape, np.int8)),
        ]
        integers = self._names.add(self.nodes, "QuantizeLinear", name, *scale_and_zero, **attributes)
        return self._names.add(self.nodes, "DequantizeLinear", integers, *scale_and_zero, **attributes)
