"""Takes a part of a graph, or exposes its inner tensors as outputs."""

from __future__ import annotations

from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Iterable, Mapping, Sequence

import onnx
from onnx import helper

from trtdebug.errors import InputError
from trtdebug.model.graph import (
    ancestors,
    data_tensors,
    element_type,
    inferred,
    initializers,
    input_names,
    output_names,
    producers,
    reads,
)
from trtdebug.model.model import Model
from trtdebug.text import suggestion


class Cutter:
    """Indexes a model once, so that each of many parts costs only its own size."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.made_by = producers(model.graph)
        self.types = inferred(model.proto)
        self._constants = initializers(model.graph)
        self._position = {node.name: position for position, node in enumerate(model.graph.node)}

    def part(self, inputs: Mapping[str, Sequence[int] | None], outputs: Sequence[str]) -> Model:
        """The nodes between `inputs` (with their shapes, if given) and `outputs`.

        The model's own inputs stay wherever the part still needs them, and unneeded `inputs` are left out.
        """
        source = self.model.graph
        nodes = ancestors(self.made_by, outputs, inputs)
        made = {name for node in nodes for name in node.output}
        read = [name for node in nodes for name in reads(node)]
        needed = dict.fromkeys([*read, *outputs])
        offered = dict.fromkeys([*input_names(source), *inputs])
        fed = [name for name in offered if name in needed and name not in made]
        constants = [name for name in needed if name in self._constants and name not in inputs]

        proto = _without_graph(self.model.proto)
        graph = proto.graph
        graph.name = source.name
        graph.node.extend(sorted(nodes, key=lambda node: self._position[node.name]))
        graph.input.extend(self.value_info(name, inputs.get(name)) for name in fed)
        graph.output.extend(self.value_info(name) for name in dict.fromkeys(outputs))
        graph.initializer.extend(self._constants[name] for name in constants)
        graph.sparse_initializer.extend(s for s in source.sparse_initializer if s.values.name in needed)
        weights = {name: self.model.weights[name] for name in constants if name in self.model.weights}
        return replace(self.model, proto=proto, weights=weights, notes=list(self.model.notes))

    def value_info(self, name: str, shape: Sequence[int] | None = None) -> onnx.ValueInfoProto:
        """How to declare a tensor as an input or output. One of unknown type is taken to be float."""
        known = self.types.get(name, helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
        if shape is None:
            return known
        return helper.make_tensor_value_info(name, element_type(known), list(shape))


def _without_graph(source: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.ModelProto(
        ir_version=source.ir_version,
        producer_name=source.producer_name,
        opset_import=source.opset_import,
        metadata_props=source.metadata_props,
        functions=source.functions,
    )


def cut(model: Model, inputs: Mapping[str, Sequence[int] | None], outputs: Sequence[str]) -> Model:
    """Apply `--input` and `--output`, whose names may be those of tensors or of nodes."""
    starts = {tensors_named(model, name)[0]: shape for name, shape in inputs.items()}
    ends = [tensor for name in outputs for tensor in tensors_named(model, name)]
    part = Cutter(model).part(starts, ends or output_names(model.graph))
    for name in starts:
        if name not in input_names(part.graph):
            raise InputError(f"{model.path}: the outputs do not depend on --input {name}")
    if any(starts.values()):
        _forget_output_shapes(part)
        declare_outputs(part)
    return part


def _forget_output_shapes(model: Model) -> None:
    """The declared ones belong to the old input shapes, and shape inference would keep them."""
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")


def declare_outputs(model: Model) -> None:
    """Fill in the outputs' types and shapes from the graph, in place."""
    known = inferred(model.proto)
    for value in model.graph.output:
        if value.name in known:
            value.type.CopyFrom(known[value.name].type)


def shapes_for(model: Model, inputs: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    """The shape of every tensor whose shape follows from those of the model's `inputs`."""
    settled = Cutter(model).part(inputs, output_names(model.graph))
    _forget_output_shapes(settled)
    shapes = {}
    for name, value in inferred(settled.proto).items():
        declared = value.type.tensor_type
        if declared.HasField("shape") and all(axis.HasField("dim_value") for axis in declared.shape.dim):
            shapes[name] = tuple(axis.dim_value for axis in declared.shape.dim)
    return shapes


def tap(model: Model, tensors: Iterable[str]) -> Model:
    """The same model, with inner `tensors` as further outputs. The rest of the code calls those taps."""
    tapped, cutter = model.copy(), Cutter(model)
    present = set(output_names(model.graph))
    tapped.graph.output.extend(cutter.value_info(n) for n in dict.fromkeys(tensors) if n not in present)
    return tapped


def tensors_named(model: Model, name: str) -> list[str]:
    """The tensor called `name`, or else the outputs of the node called so."""
    if not name:
        raise InputError(
            f"{model.path}: the name of a tensor or node is missing",
            "write --input NAME:1x3x224x224; a shape alone goes after --shape",
        )
    tensors = [*input_names(model.graph), *producers(model.graph)]
    if name in tensors:
        return [name]
    for node in model.graph.node:
        if node.name == name:
            return [output for output in node.output if output]
    known = [*tensors, *(node.name for node in model.graph.node)]
    raise InputError(f"{model.path}: has no tensor or node called {name}", suggestion(name, known))


def tensors_matching(model: Model, pattern: str) -> list[str]:
    """The tensors that `--layer` means: a name, or a glob over the names of nodes and tensors."""
    nodes = model.graph.node
    if any(pattern == node.name or pattern in node.output for node in nodes):
        return tensors_named(model, pattern)
    types = inferred(model.proto)
    non_tensors = {name for name, value in types.items() if not value.type.HasField("tensor_type")}
    candidates = data_tensors(model.graph) - non_tensors
    found = [
        tensor
        for node in nodes
        for tensor in node.output
        if tensor in candidates and (fnmatchcase(node.name, pattern) or fnmatchcase(tensor, pattern))
    ]
    return found or tensors_named(model, pattern)
