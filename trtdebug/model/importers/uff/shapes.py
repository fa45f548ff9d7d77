"""UFF's nodes that move values without changing them."""

from __future__ import annotations

from typing import Callable

import numpy as np

from trtdebug.model.importers.builder import Refusal
from trtdebug.model.importers.uff.context import TO_NCHW, TO_NHWC, Call

_LAST_INDEX = 2**31 - 1  # the most that TensorRT 8 keeps of a 64-bit index


def _in_source_order(call: Call) -> str:
    """The first input, for a reshape. With one pixel or one channel, both layouts order the values alike."""
    shape = call.builder.shape(call.x)
    return call.x if shape[2:] == (1, 1) or shape[1:2] == (1,) else call.source_inputs(1)[0]


def flatten(call: Call) -> str:
    return call.builder.op("Flatten", _in_source_order(call), axis=1)


def reshape(call: Call) -> str:
    b, x, target = call.builder, _in_source_order(call), call.builder.cast(call.first_inputs(2)[1], np.int64)
    shape, known = b.stated_shape(target), b.value(target)
    if known is not None and 0 in known:
        raise Refusal("reshapes to an empty tensor")
    if shape.count(None) <= 1:
        return b.reshape(x, [size if isinstance(size, int) else -1 for size in shape])
    return b.op("Reshape", x, target, shape=shape)


def transpose(call: Call) -> str:
    b, order = call.builder, [call.axis(axis) for axis in call.node.integers("permutation")]
    if order == TO_NHWC:  # a convolution usually follows, and would transpose it back
        return call.layouts.mark(b.op("Identity", call.x))
    if order == list(range(b.rank(call.x))):  # a copy, as this one is not marked as transposed
        return b.op("Identity", call.x)
    return b.transpose(call.x, order)


def squeeze(call: Call) -> str:
    b, stated = call.builder, call.node.integers("axes", [])
    if call.transposed and set(stated) == {1, 2}:
        return b.op("Squeeze", call.x, [2, 3])
    (x,) = call.source_inputs(1)
    if not stated:
        b.static_sizes(b.shape(x)[1:])  # a dynamic size might be 1; only the batch is known to stay
    ones = [axis for axis, size in enumerate(b.shape(x)) if size == 1]
    axes = sorted({b.axis(x, axis) for axis in stated}) or ones
    return b.op("Squeeze", x, axes) if axes else call.x


def expand_dims(call: Call) -> str:
    (x,) = call.source_inputs(1)
    return call.builder.op("Unsqueeze", x, [call.builder.axis(x, call.node.get("axis", int), added=1)])


def concat(call: Call) -> str:
    b = call.builder
    axis = b.axis(call.x, call.node.get("axis", int))
    parts, transposed = call.in_one_layout(call.inputs)
    if transposed and any(b.rank(part) != 4 for part in call.inputs):
        raise Refusal("joins tensors of different ranks")
    joined = b.op("Concat", *parts, axis=TO_NCHW.index(axis) if transposed else axis)
    return call.layouts.mark(joined, transposed)


def flatten_concat(call: Call) -> str:
    b = call.builder
    _, transposed = call.in_one_layout(call.inputs)
    if transposed or call.node.get("ignoreBatch", int, 0) or call.node.get("axis", int, 1) != 1:
        raise Refusal("depends on how NVIDIA's parser lays its inputs out")
    rows = [b.op("Flatten", part) for part in call.source_inputs(len(call.inputs) or 1)]
    return b.op("Unsqueeze", b.op("Concat", *rows, axis=1), [2, 3])


def stack(call: Call) -> str:
    axis = call.builder.axis(call.x, call.node.get("axis", int, 0), added=1)
    parts = [call.builder.op("Unsqueeze", part, [axis]) for part in call.source_inputs(len(call.inputs))]
    return call.builder.op("Concat", *parts, axis=axis)


def shape_of(call: Call) -> str:
    b = call.builder
    sizes = b.op("Shape", call.x)
    return b.cast(b.op("Gather", sizes, TO_NHWC, axis=0) if call.transposed else sizes, np.int32)


def pad(call: Call) -> str:
    b = call.builder
    amounts = np.reshape(b.integers(call.first_inputs(2)[1]), (b.rank(call.x), 2))
    stated = call.node.get("mode", str, "")  # the repr of TensorFlow's bytes
    mode = "reflect" if "REFLECT" in stated else "constant"
    if "SYMMETRIC" in stated:
        if amounts.max() > 1:
            raise Refusal("mirrors its edge by more than one value, which ONNX's Pad cannot")
        mode = "edge"
    amounts = amounts[TO_NCHW] if call.transposed else amounts
    return call.laid_out_as_x(b.op("Pad", call.x, amounts.T.ravel().tolist(), mode=mode))


def strided_slice(call: Call) -> str:
    b = call.builder
    starts, ends, steps = (b.integers(tensor) for tensor in call.first_inputs(4)[1:])
    if not len(starts) == len(ends) == len(steps) or not all(steps):
        raise Refusal("has starts, ends and strides that do not match")

    def masked(mask: str) -> list[int]:
        return [axis for axis in range(len(steps)) if call.node.get(mask, int, 0) >> axis & 1]

    dropped = masked("shrink_axis_mask")
    for axis in set(masked("begin_mask")) - set(dropped):
        starts[axis] = 0 if steps[axis] > 0 else -1
    for axis in masked("end_mask"):
        ends[axis] = _LAST_INDEX if steps[axis] > 0 else -_LAST_INDEX
    for axis in dropped:
        ends[axis] = _LAST_INDEX if starts[axis] == -1 else starts[axis] + 1
        steps[axis] = 1
    axes = [call.axis(axis) for axis in range(len(steps))]
    part = call.laid_out_as_x(b.op("Slice", call.x, starts, ends, axes, steps))
    return b.op("Squeeze", call.layouts.as_source(part), dropped) if dropped else part


def slice_(call: Call) -> str:
    starts, sizes = (call.builder.integers(tensor) for tensor in call.first_inputs(3)[1:])
    ends = [_LAST_INDEX if size < 0 else start + size for start, size in zip(starts, sizes)]
    axes = [call.axis(axis) for axis in range(len(starts))]
    return call.laid_out_as_x(call.builder.op("Slice", call.x, starts, ends, axes, [1] * len(axes)))


def gather(call: Call) -> str:
    x, places = call.source_inputs(2)
    return call.builder.op("Gather", x, places, axis=call.builder.axis(x, call.node.get("axis", int, 0)))


def tile(call: Call) -> str:
    x, times = call.source_inputs(2)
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
