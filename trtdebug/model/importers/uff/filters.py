"""UFF's nodes that work on pictures: convolutions, pooling, normalisation and resizing."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy as np

from trtdebug.model.importers.builder import Builder, Refusal, Shape
from trtdebug.model.importers.uff.context import Call
from trtdebug.model.importers.uff.file import Node
from trtdebug.model.importers.windows import Window, average_pool, max_pool, upsample_nearest
from trtdebug.text import shape_text

# By the order of a kernel, its permutation to outputs x channels x height x width.
_TO_KC = {"NC+": [0, 1, 2, 3], "+CK": [3, 2, 0, 1], "+KC": [2, 3, 0, 1]}


def channels_last(node: Node) -> bool:
    if node.operation.startswith("_"):  # the converter stored the repr of TensorFlow's bytes
        return "NCHW" not in node.get("data_format", str, "")
    return node.order(0, "NC+", "N+C") == "N+C"


def _pair(call: Call, key: str, least: int) -> list[int]:
    """A setting for height and width. Its least value is also its default."""
    values = call.node.integers(key, []) or [least] * 2
    if len(values) != 2 or min(values) < least or max(values) >= 2**31:
        raise Refusal(f"has {key} {values}")
    return values


def _is_same(node: Node) -> bool:
    return node.get("implicit_padding", str, "") == "same"


def _size_matters(extent: int, stride: int) -> bool:
    """Whether SAME padding depends on the input's size."""
    return extent > 1 and stride > 1


def _same_padding(call: Call, x: str, extents: list[int], strides: list[int]) -> list[int]:
    """TensorFlow's SAME padding, as top, left, bottom and right. Without it, zeros."""
    if not _is_same(call.node):
        return [0] * 4
    totals = []
    for size, extent, stride in zip(call.builder.shape(x)[2:], extents, strides):
        remainder = call.builder.static_sizes([size])[0] % stride if _size_matters(extent, stride) else 0
        totals.append(max(extent - (remainder or stride), 0))
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _pads_at_run_time(call: Call, x: str, extents: list[int], strides: list[int]) -> bool:
    """Whether SAME depends on a dynamic size. Runtimes agree on it unless the kernel is below the stride."""
    axes = list(zip(call.builder.shape(x)[2:], extents, strides))
    return (
        _is_same(call.node)
        and any(not isinstance(size, int) and _size_matters(extent, stride) for size, extent, stride in axes)
        and all(extent >= stride for _, extent, stride in axes)
        and _pair(call, "padding", 0) == [0, 0]
        and _pair(call, "dilation", 1) == [1, 1]
    )


def _kernel(call: Call) -> str:
    """The weights as K x C x height x width."""
    weights = call.layouts.as_source(call.first_inputs(2)[1])
    return call.builder.transpose(weights, _to_kc(call.node))


def _to_kc(node: Node) -> list[int]:
    return _TO_KC[node.order(1, *_TO_KC)]


def _check_channels(call: Call, x: str, expected: int) -> None:
    channels = call.builder.shape(x)[1]
    if isinstance(channels, int) and channels != expected:
        layout = "batch x height x width x channels" if channels_last(call.node) else "channels first"
        raise Refusal(f"has weights for {expected} channels and gets {channels}; the graph is {layout}")


def conv_input_channels(node: Node, weights: tuple[int, ...]) -> int:
    """How many channels a Conv with weights of this shape reads."""
    channels = weights[_to_kc(node)[1]]
    return channels if _groups(node) == channels else channels * _groups(node)


def _groups(node: Node) -> int:
    return node.get("number_groups", int, 1) or 1


def conv(call: Call) -> str:
    b, nhwc, groups = call.builder, channels_last(call.node), _groups(call.node)
    x, weights = call.as_nchw(nhwc), _kernel(call)
    outputs, per_group, *kernel = b.static_sizes(b.shape(weights))
    if groups == per_group > 1 and b.shape(x)[1] != groups * per_group:
        # Depthwise weights have the multiplier in place of the outputs, and all the channels.
        outputs, per_group = outputs * groups, 1
        weights = b.reshape(b.transpose(weights, [1, 0, 2, 3]), [outputs, 1, *kernel])
    if not 0 < groups <= outputs or outputs % groups:
        raise Refusal(f"cannot make {outputs} channels in {groups} groups")
    _check_channels(call, x, groups * per_group)
    strides, dilations = _pair(call, "strides", 1), _pair(call, "dilation", 1)
    extents = [dilation * (size - 1) + 1 for size, dilation in zip(kernel, dilations)]
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    if _pads_at_run_time(call, x, extents, strides):
        attributes["auto_pad"] = "SAME_UPPER"
    else:
        same = _same_padding(call, x, extents, strides)
        attributes["pads"] = np.add(same, _pair(call, "padding", 0) * 2).tolist()
    return call.layouts.mark(b.op("Conv", x, weights, group=groups, **attributes), nhwc)


def conv_transpose(call: Call) -> str:
    b, nhwc = call.builder, channels_last(call.node)
    x, weights = call.as_nchw(nhwc), b.transpose(_kernel(call), [1, 0, 2, 3])
    channels, _, *kernel = b.static_sizes(b.shape(weights))
    _check_channels(call, x, channels)
    if _groups(call.node) > 1 or _pair(call, "dilation", 1) != [1, 1]:
        raise Refusal("has groups or dilation, which the UFF converter never wrote for it")
    wanted, strides = _stated_output_size(call, nhwc), _pair(call, "strides", 1)
    sizes = b.static_sizes(b.shape(x)[2:])
    excess = (np.array(sizes) - 1) * strides + kernel - wanted
    before = np.maximum(excess, 0) // 2 if _is_same(call.node) else np.array(_pair(call, "padding", 0))
    after = excess - before  # where it is negative, the output reaches past the last window
    if any(-after >= strides):
        raise Refusal(f"cannot make {shape_text(wanted)} from {shape_text(sizes)}")
    attributes: dict[str, Any] = {
        "kernel_shape": kernel,
        "strides": strides,
        "pads": [*before.tolist(), *np.maximum(after, 0).tolist()],
        "output_padding": np.maximum(-after, 0).tolist(),
    }
    return call.layouts.mark(b.op("ConvTranspose", x, weights, **attributes), nhwc)


def _stated_output_size(call: Call, nhwc: bool) -> list[int]:
    b, stated = call.builder, call.first_inputs(3)[2]
    if b.value(stated) is None or b.shape(stated) != (4,):
        raise Refusal("takes its output's shape from a tensor that is not four sizes")
    shape = b.stated_shape(stated)
    return b.static_sizes(shape[1:3] if nhwc else shape[2:])


def pool(call: Call) -> str:
    nhwc, op_type = channels_last(call.node), call.function({"max": "MaxPool", "avg": "AveragePool"})
    x, kernel, strides = call.as_nchw(nhwc), _pair(call, "kernel", 1), _pair(call, "strides", 1)
    if _pads_at_run_time(call, x, kernel, strides):
        result = call.builder.op(op_type, x, kernel_shape=kernel, strides=strides, auto_pad="SAME_UPPER")
    else:
        # `padding` was a Pad node in TensorFlow, so its zeros count as values.
        same = _same_padding(call, x, kernel, strides)
        windows = list(map(Window, kernel, strides, _pair(call, "padding", 0), same[:2], same[2:]))
        result = (max_pool if op_type == "MaxPool" else average_pool)(call.builder, x, windows)
    return call.layouts.mark(result, nhwc)


def batch_norm(call: Call) -> str:
    nhwc = channels_last(call.node)
    b, x, statistics = call.builder, call.as_nchw(nhwc), call.first_inputs(5)[1:]
    if any(b.shape(tensor) == (0,) for tensor in statistics):
        raise Refusal("has no stored statistics: it was exported in training mode", "export it for inference")
    for tensor in statistics:
        _check_channels(call, x, math.prod(b.static_sizes(b.shape(tensor))))
    epsilon = call.node.get("epsilon", float, 1e-4)
    return call.layouts.mark(b.op("BatchNormalization", x, *statistics, epsilon=epsilon), nhwc)


def lrn(call: Call) -> str:
    """TensorFlow's, whatever order it states: over the last axis, with a radius and an undivided alpha."""
    node, size = call.node, 2 * call.node.get("window_size", int) + 1
    if not 0 < size < 2**31:
        raise Refusal("has no usable window_size")
    settings = {
        "alpha": node.get("alpha", float) * size,
        "beta": node.get("beta", float),
        "bias": node.get("k", float),
    }
    return call.layouts.mark(call.builder.op("LRN", call.as_nchw(channels_last=True), size=size, **settings))


def resize(call: Call) -> str:
    b, x, sizes = call.builder, call.as_nchw(channels_last=True), call.first_inputs(2)[1]
    target = b.op("Concat", b.slice(b.op("Shape", x), 0, 0, 2), b.cast(sizes, np.int64), axis=0)
    shape = b.shape(x)[:2] + b.stated_shape(target)[2:]
    grid = _sampling_grid(call.node)
    settings = {"coordinate_transformation_mode": grid, "mode": "linear"}
    if call.node.operation == "_ResizeNearestNeighbor":
        if _may_sample_on_borders(b.shape(x)[2:], shape[2:], grid):
            return call.layouts.mark(_gather_nearest(b, x, b.static_sizes(shape[2:]), grid))
        settings.update(mode="nearest", nearest_mode="floor" if grid == "asymmetric" else "round_prefer_ceil")
    return call.layouts.mark(b.op("Resize", x, "", "", target, shape=shape, **settings))


def _sampling_grid(node: Node) -> str:
    """ONNX's name for where a resize places its samples."""
    if node.get("align_corners", bool, False):
        return "align_corners"
    return "half_pixel" if node.get("half_pixel_centers", bool, False) else "asymmetric"


def _may_sample_on_borders(old: Shape, new: Shape, grid: str) -> bool:
    """Enlarging by whole factors is exact in any runtime. With dynamic sizes, there is no telling."""
    sizes = [(a, b) for a, b in zip(old, new) if isinstance(a, int) and isinstance(b, int)]
    return len(sizes) == 2 and (grid == "align_corners" or any(after % before for before, after in sizes))


def _gather_nearest(b: Builder, x: str, sizes: list[int], grid: str) -> str:
    """Pick pixels by TensorFlow's own FP32 arithmetic.

    Where a sample falls on the border of two pixels, as when 30 shrinks to 16, a Resize may take the other.
    """
    for axis, old, new in zip((2, 3), b.static_sizes(b.shape(x)[2:]), sizes):
        b.reserve(8 * new)
        steps = np.arange(new, dtype=np.float32)
        if grid == "align_corners":
            places = (steps * np.float32((old - 1) / max(new - 1, 1))).astype(np.float64) + 0.5
        else:
            places = (steps + np.float32(0.5 if grid == "half_pixel" else 0)) * np.float32(old / new)
        x = b.op("Gather", x, np.minimum(places.astype(np.int64), old - 1), axis=axis)
    return x


def resize_plugin(call: Call) -> str:
    """It states no layout. NVIDIA's parser hands it CHW data, whichever layout the graph has."""
    enlarged = upsample_nearest(call.builder, call.as_nchw(call.nhwc_graph), call.node.get("scale", float))
    return call.layouts.mark(enlarged, call.nhwc_graph)


def rearrange_blocks(call: Call) -> str:
    """DepthToSpace and SpaceToDepth, which ONNX defines as TensorFlow does."""
    nhwc, size = channels_last(call.node), call.node.get("block_size", int)
    if not 0 < size < 2**15:
        raise Refusal("has no usable block_size")
    result = call.builder.op(call.node.operation.lstrip("_"), call.as_nchw(nhwc), blocksize=size)
    return call.layouts.mark(result, nhwc)


NODES: dict[str, Callable[[Call], str]] = {
    "BatchNorm": batch_norm,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "LRN": lrn,
    "Pool": pool,
    "_DepthToSpace": rearrange_blocks,
    "_FusedBatchNormV2": batch_norm,
    "_FusedBatchNormV3": batch_norm,
    "_ResizeBilinear": resize,
    "_ResizeNearestNeighbor": resize,
    "_ResizeNearest_TRT": resize_plugin,
    "_SpaceToDepth": rearrange_blocks,
}
