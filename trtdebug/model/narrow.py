"""Converts a graph to FP16 or BF16, which is how a strongly typed TensorRT is told to use them.

Here and elsewhere in this package, "narrow" means FP16 or BF16, and "wide" means FP32.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Collection

from onnx import NodeProto, TensorProto, defs

from trtdebug.model.floats import bfloat16_bits, to_half
from trtdebug.model.graph import (
    STANDARD_DOMAINS,
    data_tensors,
    element_type,
    initializers,
    input_names,
    output_names,
    reads,
    refill,
    rename,
    subgraphs,
)
from trtdebug.model.model import Model
from trtdebug.model.names import Names
from trtdebug.model.precision import element_types, value_inputs, value_operands
from trtdebug.model.widen import NARROW, widen

# These fix their result's type in an attribute, or have no narrow kernel in TensorRT.
_ALWAYS_WIDE = {
    "Cast",
    "NonMaxSuppression",
    "QuantizeLinear",
    "RandomNormalLike",
    "RandomUniformLike",
    "EyeLike",
}


def narrow(model: Model, precision: str, keep: Collection[str] = ()) -> Model:
    """The nodes not in `keep` compute in `precision`. Inputs and outputs keep their names and types.

    Control flow, plugins and the arithmetic on shapes stay in FP32.
    """
    narrowed = _Narrower(widen(model), precision, keep).converted_model()
    _restore_io_types(narrowed, model)
    return narrowed


def _restore_io_types(narrowed: Model, original: Model) -> None:
    """In place. Widening made the original's narrow inputs and outputs FP32, and Casts give them back."""
    graph, names = narrowed.graph, Names(narrowed.graph)
    inputs, constants = input_names(graph), initializers(graph)
    old_types = {value.name: element_type(value) for value in (*original.graph.input, *original.graph.output)}
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.elem_type = old_types[value.name]
    before: list[NodeProto] = []
    after: list[NodeProto] = []
    for name, code in old_types.items():
        if code not in NARROW:
            continue
        inner = names.fresh(f"{name}/fp32")
        rename(graph, name, inner)
        if name in constants:
            constants[name].CopyFrom(narrowed.store(inner, narrowed.constant(constants[name])))
            narrowed.weights.pop(name, None)
        if name in inputs:
            names.add(before, "Cast", name, output=inner, to=TensorProto.FLOAT)
        else:
            names.add(after, "Cast", inner, output=name, to=code)
    refill(graph.node, [*before, *graph.node, *after])


def narrowable(model: Model) -> list[str]:
    """The nodes that `narrow` converts."""
    types, data = element_types(widen(model)), data_tensors(model.graph)
    return [node.name for node in model.graph.node if _can_narrow(node, model.opset, types, data)]


def _can_narrow(node: NodeProto, opset: int, types: dict[str, int], data: Collection[str]) -> bool:
    values = [name for name in value_operands(node) if name]
    return (
        node.domain in STANDARD_DOMAINS
        and node.op_type not in _ALWAYS_WIDE
        and any(name in data for name in node.output)
        and any(types.get(name) == TensorProto.FLOAT for name in values)
        and all(types.get(name) for name in (*values, *node.output) if name)  # every type is known
        and _takes_half(node.op_type, opset)
    )


@lru_cache(maxsize=None)
def _takes_half(op: str, opset: int) -> bool:
    try:
        schema = defs.get_schema(op, opset)
    except defs.SchemaError:
        return False
    return any("tensor(float16)" in constraint.allowed_type_strs for constraint in schema.type_constraints)


class _Narrower:
    """Edits an FP32 model in place, with a Cast wherever a narrow node meets a wide one."""

    def __init__(self, model: Model, precision: str, keep: Collection[str]) -> None:
        graph = model.graph
        self.model, self.precision = model, precision
        self.code = next(code for code, name in NARROW.items() if name == precision)
        self.chosen = set(narrowable(model)).difference(keep)
        self.floats = {name for name, code in element_types(model).items() if code == TensorProto.FLOAT}
        # Outputs, and what a subgraph takes from outside, are found by name and so must stay FP32.
        self.stay_wide = set(output_names(graph))
        self.stay_wide.update(name for node in graph.node if subgraphs(node) for name in reads(node))
        self.constants = initializers(graph)
        self.names = Names(graph)
        self.nodes: list[NodeProto] = []
        self.narrow_form: dict[str, str] = {}  # a tensor that is now narrow itself is its own narrow form
        self.wide_form: dict[str, str] = {}  # only for such tensors

    def converted_model(self) -> Model:
        graph = self.model.graph
        for node in graph.node:
            self.cast_inputs(node)
            self.nodes.append(node)
            if node.name in self.chosen:
                self.narrow_outputs(node)
        refill(graph.node, self.nodes)
        del graph.value_info[:]
        self.model.drop_unused_constants()
        return self.model

    def cast_inputs(self, node: NodeProto) -> None:
        narrowed = value_inputs(node) if node.name in self.chosen else ()
        for position, name in enumerate(node.input):
            if name in self.floats:
                node.input[position] = self.as_narrow(name) if position in narrowed else self.as_wide(name)

    def narrow_outputs(self, node: NodeProto) -> None:
        for position, name in enumerate(node.output):
            if name not in self.floats:
                continue
            if name in self.stay_wide:
                node.output[position] = self.names.fresh(f"{name}/{self.precision}")
                self.names.add(self.nodes, "Cast", node.output[position], output=name, to=TensorProto.FLOAT)
            self.narrow_form[name] = node.output[position]

    def as_wide(self, name: str) -> str:
        if self.narrow_form.get(name) != name:
            return name
        if name not in self.wide_form:
            self.wide_form[name] = self.names.add(self.nodes, "Cast", name, to=TensorProto.FLOAT)
        return self.wide_form[name]

    def as_narrow(self, name: str) -> str:
        if name not in self.narrow_form:
            if name in self.constants:
                self.narrow_form[name] = self.add_narrow_constant(self.constants[name])
            else:
                self.narrow_form[name] = self.names.add(self.nodes, "Cast", name, to=self.code)
        return self.narrow_form[name]

    def add_narrow_constant(self, tensor: TensorProto) -> str:
        name = self.names.fresh(f"{tensor.name}/{self.precision}")
        if self.precision == "fp16":
            narrowed = self.model.derive(name, tensor, to_half, "float16")
        else:
            data = bfloat16_bits(self.model.constant(tensor)).tobytes()
            narrowed = TensorProto(name=name, dims=tensor.dims, data_type=self.code, raw_data=data)
        self.model.graph.initializer.append(narrowed)
        return name
