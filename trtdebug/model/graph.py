"""Queries and small edits on an ONNX graph: its nodes, its tensors, and what connects them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Container, Iterable, Iterator

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, helper

STANDARD_DOMAINS = ("", "ai.onnx")


def input_names(graph: GraphProto) -> list[str]:
    return [value.name for value in graph.input]


def output_names(graph: GraphProto) -> list[str]:
    return [value.name for value in graph.output]


def initializers(graph: GraphProto) -> dict[str, onnx.TensorProto]:
    return {tensor.name: tensor for tensor in graph.initializer}


def element_type(value: onnx.ValueInfoProto) -> int:
    """A `TensorProto` type code, which is 0 if the type is unknown or is not a tensor's."""
    return value.type.tensor_type.elem_type


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [a.g for a in node.attribute if a.type == AttributeProto.GRAPH]


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    return (node for scope in all_graphs(graph) for node in scope.node)


def all_tensors(graph: GraphProto) -> Iterator[onnx.TensorProto]:
    """Every constant, in attributes and subgraphs too."""
    yield from graph.initializer
    yield from nested_tensors(graph)


def nested_tensors(graph: GraphProto) -> Iterator[onnx.TensorProto]:
    """The constants in attributes and subgraphs, without the graph's own initializers."""
    for node in graph.node:
        yield from (a.t for a in node.attribute if a.type == AttributeProto.TENSOR)
        for inner in subgraphs(node):
            yield from all_tensors(inner)


def refill(repeated: Any, items: Iterable[Any]) -> None:
    """Replace the content of a repeated field, such as a graph's nodes."""
    items = list(items)
    del repeated[:]
    repeated.extend(items)


def rename(graph: GraphProto, old: str, new: str) -> None:
    """Rename a tensor in every node that reads or writes it."""
    for node in all_nodes(graph):
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def given_names(graph: GraphProto) -> set[str]:
    """The tensors that a graph has before any node runs."""
    sparse = (tensor.values.name for tensor in graph.sparse_initializer)
    return {*input_names(graph), *initializers(graph), *sparse}


def reads(node: NodeProto) -> list[str]:
    """The tensors that a node needs, with those that its subgraphs take from outside."""
    names = [name for name in node.input if name]
    for inner in subgraphs(node):
        own = {*given_names(inner), *producers(inner)}
        names += [name for name in used_names(inner) if name not in own]
    return list(dict.fromkeys(names))


def used_names(graph: GraphProto) -> list[str]:
    """The tensors that a graph's nodes read, and then its outputs."""
    return [name for node in graph.node for name in reads(node)] + output_names(graph)


def producers(graph: GraphProto) -> dict[str, NodeProto]:
    return {name: node for node in graph.node for name in node.output if name}


def consumers(graph: GraphProto) -> dict[str, list[NodeProto]]:
    users: dict[str, list[NodeProto]] = {}
    for node in graph.node:
        for name in reads(node):
            users.setdefault(name, []).append(node)
    return users


def ancestors(made_by: dict[str, NodeProto], outputs: Iterable[str], stop: Container[str]) -> list[NodeProto]:
    """The nodes that compute `outputs` from the tensors in `stop`, each after those that it reads.

    Nodes are told apart by name, which loading makes unique. Raises ValueError on a cycle.
    """
    done: dict[str, NodeProto] = {}
    entered: set[str] = set()
    stack = [(made_by[name], False) for name in reversed(list(outputs)) if name in made_by]
    while stack:
        node, inputs_done = stack.pop()
        if inputs_done:
            done[node.name] = node
        elif node.name not in done:
            if node.name in entered:
                raise ValueError(f"node {node.name} depends on its own output")
            entered.add(node.name)
            stack.append((node, True))
            needed = [name for name in reads(node) if name in made_by and name not in stop]
            stack += [(made_by[name], False) for name in reversed(needed)]
    return list(done.values())


def data_tensors(graph: GraphProto, outer: Iterable[str] = ()) -> set[str]:
    """The tensors that depend on the inputs' values, and not only on constants and shapes.

    For a subgraph, `outer` gives those of the graph around it.
    """
    data = {*outer, *input_names(graph)}
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and not data.isdisjoint(reads(node)):
            data.update(name for name in node.output if name)
    return data


def inferred(proto: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    """The type and shape of each tensor, as far as ONNX can work them out."""
    # If inference fails, what the file declares is still known, and running the graph names the fault.
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    known = {}
    for scope in all_graphs(proto.graph):
        for tensor in scope.initializer:
            known[tensor.name] = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for value in (*scope.value_info, *scope.input, *scope.output):
            if value.HasField("type"):
                known[value.name] = value
    return known
