"""Splits a graph into segments: the nodes that compute one tapped tensor from the taps before it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection

from onnx import NodeProto

from trtdebug.model.cut import Cutter
from trtdebug.model.graph import ancestors, data_tensors, element_type, input_names, output_names, reads
from trtdebug.model.precision import FLOATS, MOVES, PRODUCTS
from trtdebug.model.weights import DTYPES


@dataclass(frozen=True)
class Segment:
    """`nodes` are those that work on data, the one most likely to be at fault first."""

    nodes: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def observable(cutter: Cutter, floats_only: bool = False) -> list[str]:
    """In running order, the tensors of a known numeric type that carry data towards the outputs."""
    graph = cutter.model.graph
    wanted_types = FLOATS if floats_only else {*DTYPES, *FLOATS}
    typed = {name for name, value in cutter.types.items() if element_type(value) in wanted_types}
    outputs = output_names(graph)
    used = {name for node in ancestors(cutter.made_by, outputs, ()) for name in reads(node)}.union(outputs)
    wanted = data_tensors(graph) & used & typed
    return [name for node in graph.node for name in node.output if name in wanted]


def segments(cutter: Cutter, taps: Collection[str]) -> list[Segment]:
    """In running order, a segment for each node that writes one of `taps`."""
    graph = cutter.model.graph
    data, borders = data_tensors(graph), {*taps, *input_names(graph)}
    found = []
    for last in graph.node:
        outputs = tuple(name for name in last.output if name in borders)
        if outputs:
            nodes = ancestors(cutter.made_by, outputs, borders)
            inputs = dict.fromkeys(name for node in nodes for name in reads(node) if name in borders)
            data_nodes = [node for node in nodes if not data.isdisjoint(node.output)]
            found.append(Segment(_by_suspicion(data_nodes or nodes), tuple(inputs), outputs))
    return found


def _by_suspicion(nodes: list[NodeProto]) -> tuple[str, ...]:
    """Their names, with products first and nodes that only move values last."""
    ranked = sorted(nodes, key=lambda node: (node.op_type not in PRODUCTS, node.op_type in MOVES))
    names = [node.name for node in ranked]
    # An importer names its extra nodes, such as pool/Pad, under the layer that the user knows. That leads.
    layer = names[0].rpartition("/")[0]
    return tuple(sorted(names, key=lambda name: name != layer))
