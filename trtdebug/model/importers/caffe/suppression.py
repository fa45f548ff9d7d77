"""Greedy non-maximum suppression with static shapes.

ONNX's NonMaxSuppression has a data-dependent shape, and TensorRT-RTX 1.4 failed to build it. A box stays
unless a better box that stays overlaps it. Applying that rule to all boxes at once settles at least one
more box each time and ends at the greedy result, usually within a few rounds.
"""

from __future__ import annotations

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from trtdebug.model.importers.builder import Builder


def kept_boxes(b: Builder, boxes: str, strong: str, most_overlap: float) -> str:
    """Which of the `strong` boxes stay. `boxes` is batch x labels x count x 4, best first."""
    batch, labels, count = b.static_sizes(b.shape(strong))
    b.reserve(count * count)
    better = np.triu(np.ones((1, 1, count, count), np.float32), 1)
    beats = b.op("Mul", b.cast(_overlapping(b, boxes, most_overlap), np.float32), better)
    start = b.op("Unsqueeze", b.cast(strong, np.float32), [2])
    body = _loop_body(b.new_name("round"), start, beats, [batch, labels, 1, count])
    kept = b.loop(count, start, body)
    return b.op("Greater", b.op("Squeeze", kept, [2]), 0.5)


def _overlapping(b: Builder, boxes: str, most_overlap: float) -> str:
    """For each pair of boxes, whether intersection over union is above `most_overlap`."""
    shared, sides = [], []
    for axis in (0, 1):
        low, high = b.slice(boxes, 3, axis, axis + 1), b.slice(boxes, 3, axis + 2, axis + 3)
        span = b.op("Sub", b.op("Min", *_pairs(b, high)), b.op("Max", *_pairs(b, low)))
        shared.append(b.op("Relu", span))
        sides.append(b.op("Sub", high, low))
    intersection = b.op("Mul", *shared)
    union = b.op("Sub", b.op("Add", *_pairs(b, b.op("Mul", *sides))), intersection)
    return b.op("Greater", intersection, b.op("Mul", b.op("Relu", union), most_overlap))


def _pairs(b: Builder, column: str) -> tuple[str, str]:
    return column, b.transpose(column, [0, 1, 3, 2])


def _loop_body(scope: str, strong: str, beats: str, shape: list[int]) -> GraphProto:
    """Which boxes stay, given which stayed before, and whether that changed anything."""
    turn, going, before, after, changed = (f"{scope}/{n}" for n in "turn going before after changed".split())
    losses, rest, change, distance = (f"{scope}/{n}" for n in "losses rest change distance".split())
    most, half = f"{scope}/most", f"{scope}/half"
    steps = [
        helper.make_node("MatMul", [before, beats], [losses], losses),
        helper.make_node("Sub", [strong, losses], [rest], rest),
        helper.make_node("Relu", [rest], [after], after),
        helper.make_node("Sub", [after, before], [change], change),
        helper.make_node("Abs", [change], [distance], distance),
        helper.make_node("ReduceMax", [distance], [most], most, keepdims=0),
        helper.make_node("Greater", [most, half], [changed], changed),
    ]
    declare = helper.make_tensor_value_info
    inputs = [declare(turn, TensorProto.INT64, []), declare(going, TensorProto.BOOL, [])]
    inputs.append(declare(before, TensorProto.FLOAT, shape))
    outputs = [declare(changed, TensorProto.BOOL, []), declare(after, TensorProto.FLOAT, shape)]
    constants = [numpy_helper.from_array(np.array(0.5, np.float32), half)]
    return helper.make_graph(steps, scope, inputs, outputs, constants)
