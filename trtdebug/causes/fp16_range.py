"""Which of a model's nodes meet values that FP16 cannot hold."""

from __future__ import annotations

import numpy as np
from onnx import NodeProto

from trtdebug.model.floats import FP16_MAX, magnitude_outside_fp16
from trtdebug.model.graph import data_tensors
from trtdebug.model.model import Model
from trtdebug.model.precision import node_precisions, value_operands
from trtdebug.model.spec import Tensors
from trtdebug.runners.ranges import tensor_ranges

# Another image can make a tensor this many times larger, so a repair leaves that much room.
_HEADROOM = 16.0


class RangeSurvey:
    """The largest magnitude of every tensor and weight that FP16 nodes touch."""

    def __init__(self, model: Model, samples: list[Tensors]) -> None:
        self.model = model
        self.data = data_tensors(model.graph)
        precisions = node_precisions(model, "fp16")
        self.nodes = [
            node
            for node in model.graph.node
            if precisions[node.name] == "fp16" and not self.data.isdisjoint(node.output)
        ]
        self.largest = {**tensor_ranges(model, samples), **self._weight_ranges()}

    def outside(self, name: str, headroom: float = 1.0) -> bool:
        return magnitude_outside_fp16(self.largest.get(name, 0.0), headroom)

    def nodes_outside(self, headroom: float = 1.0) -> list[str]:
        """The nodes that read or write a tensor outside FP16's range, or within `headroom` of its ends."""
        return [
            node.name
            for node in self.nodes
            if any(self.outside(name, headroom) for name in held_in_fp16(node))
        ]

    def ranked(self) -> list[str]:
        """Every FP16 node, the likeliest to need FP32 first."""
        everything = [node.name for node in self.nodes]
        return list(dict.fromkeys([*self.nodes_outside(), *self.nodes_outside(_HEADROOM), *everything]))

    def with_headroom(self, keep: list[str]) -> list[str]:
        """`keep` in running order, with the nodes after them that would read a value near the limit."""
        near: set[str] = set()
        kept = []
        for node in self.nodes:
            if node.name in keep or near.intersection(node.input):
                kept.append(node.name)
                near.update(name for name in node.output if self.largest.get(name, 0) * _HEADROOM > FP16_MAX)
        return kept

    def _weight_ranges(self) -> dict[str, float]:
        used = {name for node in self.nodes for name in value_operands(node)}
        weights = ((t.name, self.model.constant(t)) for t in self.model.graph.initializer if t.name in used)
        return {
            name: float(np.abs(values).max(initial=0, where=np.isfinite(values)))
            for name, values in weights
            if values.dtype.kind == "f"
        }


def held_in_fp16(node: NodeProto) -> list[str]:
    """The tensors that an FP16 node holds in FP16."""
    return [*value_operands(node), *node.output]
