"""UFF's nodes that move values without changing them."""

from __future__ import annotations

from typing import Callable

import numpy as np

from trtdebug.model.importers.builder import Refusal
from trtdebug.model.importers.uff.context import TO_FIRST, TO_LAST, Call

_FAR = 2**31 - 1  # the most that TensorRT 8 keeps of a 64-bit index


def _in_order(call: Call) -> str:
    """The first input with its values in the source's order, which one pixel or one channel already are."""
    shape = call.builder.shape(call.x)
    return call.x if shape[2:] == (1, 1) or shape[1:2] == (1,) else call.plain(1)[0]


def flatten(call: Call) -> str:
    return call.builder.op("Flatten", _in_order(call), axis=1)


def reshape(call: Call) -> str:
    b, x, target = call.builder, _in_order(call), call.builder.cast(call.take(2)[1], np.int64)
    shape, known = b.stated_shape(target), b.value(target)
    if known is not None and 0 in known:
        raise Refusal("reshapes to an empty tensor")
    if shape.count(None) <= 1:
        return b.reshape(x, [size if isinstance(size, int) else -1 for size in shape])
    return b.op("Reshape", x, target, shape=shape)


def transpose(call: Call) -> str:
    order = [call.axis(axis) for axis in call.node.integers("permutation")]
    if order == TO_LAST:  # a convolution usually follows, and would turn it back
        return call.layouts.mark(call.builder.op("Identity", call.x))
    return (
        call.builder.op("Identity", call.x)
        if order == list(range(call.builder.rank(call.x)))
        else call.builder.transpose(call.x, order)
    )


def squeeze(call: Call) -> str:
    b, stated = call.builder, call.node.integers("axes", [])
    if call.moved and set(stated) == {1, 2}:
        return b.op("Squeeze", call.x, [2, 3])
    (x,) = call.plain(1)
    if not stated:
        b.static_sizes(b.shape(x)[1:])  # a dynamic size might be 1; only the batch is known to stay
    ones = [axis for axis, size in enumerate(b.shape(x)) if size == 1]
    axes = sorted({b.axis(x, axis) for axis in stated}) or ones
    return b.op("Squeeze", x, axes) if axes else call.x


def expand_dims(call: Call) -> str:
    (x,) = call.plain(1)
    return call.builder.op("Unsqueeze", x, [call.builder.axis(x, call.node.get("axis", int), added=1)])


def concat(call: Call) -> str:
    axis = call.builder.axis(call.x, call.node.get("axis", int))
    parts, moved = call.alike(call.inputs)
    if moved and any(call.builder.rank(part) != 4 for part in call.inputs):
        raise Refusal("joins tensors of different ranks")
    return call.layouts.mark(
        call.builder.op("Concat", *parts, axis=TO_FIRST.index(axis) if moved else axis), moved
    )


def flatten_concat(call: Call) -> str:
    if (
        call.node.get("ignoreBatch", int, 0)
        or call.node.get("axis", int, 1) != 1
        or call.alike(call.inputs)[1]
    ):
        raise Refusal("depends on how NVIDIA's parser lays its inputs out")
    rows = call.builder.op(
        "Concat", *(call.builder.op("Flatten", part) for part in call.plain(len(call.inputs) or 1)), axis=1
    )
    return call.builder.op("Unsqueeze", rows, [2, 3])


def stack(call: Call) -> str:
    axis = call.builder.axis(call.x, call.node.get("axis", int, 0), added=1)
    parts = [call.builder.op("Unsqueeze", part, [axis]) for part in call.plain(len(call.inputs))]
    return call.builder.op("Concat", *parts, axis=axis)


def shape_of(call: Call) -> str:
    sizes = call.builder.op("Shape", call.x)
    return call.builder.cast(
        call.builder.op("Gather", sizes, TO_LAST, axis=0) if call.moved else sizes, np.int32
    )


def pad(call: Call) -> str:
    amounts = np.reshape(call.builder.integers(call.take(2)[1]), (call.builder.rank(call.x), 2))
    mode = call.node.get("mode", str, "")
    if "SYMMETRIC" in mode and amounts.max() > 1:
        raise Refusal("mirrors its edge by more than one value, which ONNX's Pad cannot")
    mode = "edge" if "SYMMETRIC" in mode else "reflect" if "REFLECT" in mode else "constant"
    amounts = amounts[TO_FIRST] if call.moved else amounts
    return call.like_x(call.builder.op("Pad", call.x, amounts.T.ravel().tolist(), mode=mode))


def strided_slice(call: Call) -> str:
    b, x = call.builder, call.x
    starts, ends, steps = (b.integers(tensor) for tensor in call.take(4)[1:])
    if not len(starts) == len(ends) == len(steps) or not all(steps):
        raise Refusal("has starts, ends and strides that do not match")
    masks = [call.node.get(f"{name}_mask", int, 0) for name in ("begin", "end", "shrink_axis")]
    open_start, open_end, dropped = ([a for a in range(len(steps)) if mask >> a & 1] for mask in masks)
    for axis in open_start:
        starts[axis] = starts[axis] if axis in dropped else 0 if steps[axis] > 0 else -1
    for axis in open_end:
        ends[axis] = _FAR if steps[axis] > 0 else -_FAR
    for axis in dropped:
        ends[axis], steps[axis] = starts[axis] + 1 or _FAR, 1
    axes = [call.axis(axis) for axis in range(len(steps))]
    part = call.like_x(b.op("Slice", x, starts, ends, axes, steps))
    return b.op("Squeeze", call.layouts.source(part), dropped) if dropped else part


def slice_(call: Call) -> str:
    starts, sizes = (call.builder.integers(tensor) for tensor in call.take(3)[1:])
    ends = [_FAR if size < 0 else start + size for start, size in zip(starts, sizes)]
    axes = [call.axis(axis) for axis in range(len(starts))]
    return call.like_x(call.builder.op("Slice", call.x, starts, ends, axes, [1] * len(axes)))


def gather(call: Call) -> str:
    x, places = call.plain(2)
    return call.builder.op("Gather", x, places, axis=call.builder.axis(x, call.node.get("axis", int, 0)))


def tile(call: Call) -> str:
    x, times = call.plain(2)
    return call.builder.op("Tile", x, call.builder.integers(times))


NODES: dict[str, Callable[[Call], str]] = {
    "Concat": concat,
    "Const": lambda call: call.builder.constant(call.node.weights()),
    "ExpandDims": expand_dims,
    "Flatten": flatten,
    "Gather": gather,
    "GatherV2": gather,
    "Identity": lambda call: call.x,
    "Pad": pad,
    "Reshape": reshape,
    "Shape": shape_of,
    "Squeeze": squeeze,
    "Stack": stack,
    "StridedSlice": strided_slice,
    "Transpose": transpose,
    "_FlattenConcat_TRT": flatten_concat,
    "_MirrorPad": pad,
    "_Slice": slice_,
    "_StopGradient": lambda call: call.x,
    "_Tile": tile,
}
