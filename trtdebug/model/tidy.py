"""Brings a freshly loaded graph into the one form that the rest of the code expects.

None of it changes what the graph computes.
"""

from __future__ import annotations

import numpy as np
import onnx
from onnx import AttributeProto

from trtdebug.errors import InputError
from trtdebug.model.cut import declare_outputs
from trtdebug.model.graph import (
    all_nodes,
    ancestors,
    given_names,
    initializers,
    output_names,
    producers,
    reads,
    refill,
    used_names,
)
from trtdebug.model.model import Model
from trtdebug.model.weights import DTYPES

# The attributes in which a Constant node can give plain numbers, and their types.
_LITERALS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def tidy(model: Model) -> None:
    """In place: nodes get unique names and run in order, constants become initializers, outputs get types."""
    if not model.proto.opset_import:
        raise InputError(f"{model.path}: is cut short or is not an ONNX model: it names no opset")
    graph = model.graph
    _name_nodes(graph)
    constants = initializers(graph)
    refill(graph.input, [value for value in graph.input if value.name not in constants])
    distinct_outputs = {value.name: value for value in graph.output}
    refill(graph.output, distinct_outputs.values())
    _lift_constants(model)
    _check_connected(model)
    _sort(graph)
    # Before version 4, an initializer had to be an input too.
    model.proto.ir_version = max(model.proto.ir_version, 4)
    if not all(value.HasField("type") for value in graph.output):
        declare_outputs(model)


def _name_nodes(graph: onnx.GraphProto) -> None:
    nodes = list(all_nodes(graph))
    taken, seen = {node.name for node in nodes}, set()
    for position, node in enumerate(nodes):
        if not node.name or node.name in seen:
            node.name = f"{node.name or node.op_type}_{position}"
            while node.name in taken:
                node.name += "_"
            taken.add(node.name)
        seen.add(node.name)


def _lift_constants(model: Model) -> None:
    """Turn Constant nodes into initializers, except those that are outputs of the graph."""
    outputs, nodes = set(output_names(model.graph)), []
    for node in model.graph.node:
        values = _constant_values(model, node) if outputs.isdisjoint(node.output) else None
        if values is None:
            nodes.append(node)
        else:
            model.add_constant(node.output[0], values)
    refill(model.graph.node, nodes)


def _constant_values(model: Model, node: onnx.NodeProto) -> np.ndarray | None:
    """None unless the node is a Constant of a type that NumPy has."""
    if node.op_type != "Constant" or len(node.attribute) != 1 or len(node.output) != 1:
        return None
    value = node.attribute[0]
    if value.name in _LITERALS:
        return np.array(onnx.helper.get_attribute_value(value), _LITERALS[value.name])
    if value.type == AttributeProto.TENSOR and value.t.data_type in DTYPES:
        return model.constant(value.t)
    return None


def _check_connected(model: Model) -> None:
    known = {*given_names(model.graph), *producers(model.graph)}
    for name in used_names(model.graph):
        if name not in known:
            raise InputError(f"{model.path}: the graph is broken: nothing computes tensor {name}")


def _sort(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads. A graph that is already so keeps its order."""
    known = given_names(graph)
    for node in graph.node:
        if not known.issuperset(reads(node)):
            made_by = producers(graph)
            refill(graph.node, ancestors(made_by, outputs=made_by, stop=given_names(graph)))
            return
        known.update(node.output)
