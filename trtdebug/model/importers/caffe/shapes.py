"""Caffe's layers that move values without changing them."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from trtdebug.model.importers.builder import Refusal
from trtdebug.model.importers.caffe.context import Call, product
from trtdebug.model.importers.windows import upsample_nearest
from trtdebug.text import shape_text


def _axis(call: Call, settings: Any, old_field: str) -> int:
    stated = getattr(settings, old_field) if settings.HasField(old_field) else settings.axis
    return call.builder.axis(call.inputs[0], stated)


def concat(call: Call) -> str:
    return call.builder.op("Concat", *call.inputs, axis=_axis(call, call.layer.concat_param, "concat_dim"))


def slice_(call: Call) -> list[str]:
    settings, parts = call.layer.slice_param, len(call.layer.top)
    axis = _axis(call, settings, "slice_dim")
    (size,) = call.builder.static_sizes([call.builder.shape(call.x)[axis]])
    points = list(settings.slice_point) or [size // parts * n for n in range(1, parts)]
    lengths = np.diff([0, *points, size]).tolist()
    if len(lengths) != parts or min(lengths) < 1 or (not settings.slice_point and size % parts):
        raise Refusal(f"cannot cut an axis of {size} into its {parts} tops")
    return call.builder.multi_op(parts, "Split", call.x, lengths, axis=axis)


def flatten(call: Call) -> str:
    b, settings, shape = call.builder, call.layer.flatten_param, call.builder.shape(call.x)
    first, last = b.axis(call.x, settings.axis), b.axis(call.x, settings.end_axis)
    return _reshaped(call, first, [product(shape[first : last + 1]) or -1], last + 1)


def reshape(call: Call) -> str:
    settings = call.layer.reshape_param
    first = call.builder.axis(call.x, settings.axis, added=1)
    end = call.builder.rank(call.x) if settings.num_axes < 0 else first + settings.num_axes
    return _reshaped(call, first, list(settings.shape.dim), end)


def _reshaped(call: Call, first: int, middle: list[int], end: int) -> str:
    """Replace the axes from `first` up to `end`. In ONNX as in Caffe, 0 copies an axis and -1 infers one."""
    shape = call.builder.shape(call.x)
    return call.builder.reshape(call.x, [0] * first + middle + call.builder.static_sizes(shape[end:]))


def permute(call: Call) -> str:
    order = list(call.layer.permute_param.order)
    rest = [axis for axis in range(call.builder.rank(call.x)) if axis not in order]
    return call.builder.transpose(call.x, order + rest)


def crop(call: Call) -> str:
    b, settings = call.builder, call.layer.crop_param
    x, like = call.bottoms(2)
    first = b.axis(x, settings.axis)
    axes = list(range(first, b.rank(x)))
    offsets = call.offsets or list(settings.offset) or [0]
    if len(offsets) == 1:
        offsets = offsets * len(axes)
    held, wanted = b.shape(x)[first:], b.shape(like)[first:]
    if not len(offsets) == len(wanted) == len(axes) or any(map(_overruns, offsets, wanted, held)):
        raise Refusal(f"cannot cut {shape_text(wanted)} at offsets {offsets} out of {shape_text(held)}")
    ends = b.op("Add", b.slice(b.op("Shape", like), 0, first, b.rank(like)), offsets)
    return b.op("Slice", x, offsets, ends, axes, [1] * len(axes), shape=b.shape(x)[:first] + wanted)


def _overruns(offset: int, wanted: int | str | None, held: int | str | None) -> bool:
    return isinstance(wanted, int) and isinstance(held, int) and offset + wanted > held


def tile(call: Call) -> str:
    b, settings = call.builder, call.layer.tile_param
    repeats = [1] * b.rank(call.x)
    repeats[b.axis(call.x, settings.axis)] = settings.tiles
    return b.op("Tile", call.x, repeats)


def shuffle_channel(call: Call) -> str:
    b, sizes = call.builder, call.builder.static_sizes(call.nchw_shape(call.x)[1:])
    grouped = b.reshape(call.x, [0, call.layer.shuffle_channel_param.group, -1, *sizes[1:]])
    return b.reshape(b.transpose(grouped, [0, 2, 1, 3, 4]), [0, *sizes])


def upsample(call: Call) -> str:
    call.nchw_shape(call.x)
    return upsample_nearest(call.builder, call.x, call.layer.upsample_param.scale)


def argmax(call: Call) -> str:
    b, settings = call.builder, call.layer.argmax_param
    if settings.HasField("axis"):
        values, indices = _top_k(call, call.x, b.axis(call.x, settings.axis))
        return values if settings.out_max_val else indices
    # Without an axis it searches each whole sample, and gives the values in a channel after the indices.
    values, indices = _top_k(call, b.op("Flatten", call.x), 1)
    result = b.op("Concat", indices, values, axis=1) if settings.out_max_val else indices
    shape = [0, 2 if settings.out_max_val else 1, settings.top_k]
    return b.reshape(result, shape + [1] * (b.rank(call.x) - len(shape)))


def _top_k(call: Call, x: str, axis: int) -> tuple[str, str]:
    values, indices = call.builder.multi_op(2, "TopK", x, [call.layer.argmax_param.top_k], axis=axis)
    return values, call.builder.cast(indices, np.float32)


LAYERS: dict[str, Callable[[Call], Any]] = {
    "argmax": argmax,
    "concat": concat,
    "crop": crop,
    "flatten": flatten,
    "permute": permute,
    "reshape": reshape,
    "shufflechannel": shuffle_channel,
    "slice": slice_,
    "split": lambda call: [call.x] * len(call.layer.top),
    "tile": tile,
    "upsample": upsample,
}
