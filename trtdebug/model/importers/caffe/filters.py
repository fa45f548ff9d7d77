"""Caffe's convolutions, pooling and dense layer."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from trtdebug.model.importers.builder import Refusal, Shape
from trtdebug.model.importers.caffe.context import Call, product
from trtdebug.model.importers.caffe.geometry import Kernel, kernels
from trtdebug.model.importers.windows import Window, average_pool, max_pool
from trtdebug.text import shape_text


def convolution(call: Call) -> list[str]:
    return _convolve(call, "Conv", call.layer.convolution_param.group)


def depthwise(call: Call) -> list[str]:
    return _convolve(call, "Conv", call.b.sizes([call.channels()])[0])


def deconvolution(call: Call) -> list[str]:
    return _convolve(call, "ConvTranspose", call.layer.convolution_param.group)


def _convolve(call: Call, op_type: str, group: int) -> list[str]:
    settings, shape = call.layer.convolution_param, call.b.shape(call.inputs[0])
    if len(shape) < 3 or call.b.axis(call.inputs[0], settings.axis) != 1:
        raise Refusal(f"needs channels on axis 1 and spatial axes after it; its input is {shape_text(shape)}")
    spatial = kernels(settings, len(shape) - 2)
    channels, made = shape[1], settings.num_output
    if not made or not group or made % group or (isinstance(channels, int) and channels % group):
        raise Refusal(f"cannot make {made} channels from {channels} in {group} groups")
    share = channels // group if isinstance(channels, int) else None
    lead = (made, share) if op_type == "Conv" else (channels, made // group)
    weights = _kernel_weights(call, (*lead, *(kernel.size for kernel in spatial)))
    attributes: dict[str, Any] = {
        "kernel_shape": [kernel.size for kernel in spatial],
        "strides": [kernel.stride for kernel in spatial],
        "pads": [kernel.pad for kernel in spatial] * 2,
        "dilations": [kernel.dilation for kernel in spatial],
    }
    return [call.b.op(op_type, x, *weights, group=group, **attributes) for x in call.inputs]


def _kernel_weights(call: Call, shape: Shape) -> list[str]:
    settings = call.layer.convolution_param
    saved = call.weights.path is None or call.weights.blobs.get(call.layer.name)
    filled_bias = settings.bias_term and settings.bias_filler.value
    if saved or settings.weight_filler.type != "bilinear" or filled_bias:
        return call.blobs(shape, bias=(settings.num_output,) if settings.bias_term else None)
    # A fixed upsampling is often added after training, and Caffe 1.0 then fills it in so.
    sizes = call.b.sizes(shape)
    call.b.spend(4 * (product(shape) or 0))
    reach = (sizes[-1] + 1) // 2
    ramp = 1 - abs(np.arange(sizes[-1]) - (reach - 0.5 - reach % 2 / 2)) / reach
    call.b.model.notes.append(
        f"layer {call.layer.name} has no saved weights, so its bilinear filler gave them"
    )
    return [call.b.constant(np.broadcast_to(np.outer(ramp, ramp), sizes).astype(np.float32), "weights")]


def pooling(call: Call) -> str:
    settings, sizes = call.layer.pooling_param, call.image(call.x)[2:]
    if settings.pool == settings.STOCHASTIC:
        raise Refusal("pools stochastically, which has no ONNX conversion here")
    largest = settings.pool == settings.MAX
    if settings.global_pooling:
        return call.b.op("GlobalMaxPool" if largest else "GlobalAveragePool", call.x)
    spatial = kernels(settings, 2)
    if any(kernel.pad >= kernel.size for kernel in spatial):
        raise Refusal("pads by its whole kernel or more, which Caffe refuses too")
    rounds_up = settings.round_mode == settings.CEIL and settings.ceil_mode
    padded = any(kernel.pad for kernel in spatial)
    windows = []
    for kernel, size in zip(spatial, sizes):
        over = _overhang(call, kernel, size, padded) if rounds_up else 0
        if largest:
            windows.append(Window(kernel.size, kernel.stride, before=kernel.pad, after=kernel.pad + over))
        else:
            windows.append(Window(kernel.size, kernel.stride, zeros=kernel.pad, after=over))
    return (max_pool if largest else average_pool)(call.b, call.x, windows)


def _overhang(call: Call, kernel: Kernel, size: int | str | None, padded: bool) -> int:
    """How far the last window reaches past the padded input, as Caffe rounds the output's size up."""
    room = kernel.size - 1 - kernel.pad  # any further, and that window would start past the input
    if not isinstance(size, int) and (padded or kernel.stride <= kernel.size):
        return min(kernel.stride - 1, room)
    over = -(call.b.sizes([size])[0] + 2 * kernel.pad - kernel.size) % kernel.stride
    if over > room and not padded:
        raise Refusal("has a last window wholly outside its input, where Caffe gives -3e38 or NaN")
    return over if over <= room else 0


def inner_product(call: Call) -> str:
    b, settings, shape = call.b, call.layer.inner_product_param, call.b.shape(call.x)
    axis, made = b.axis(call.x, settings.axis), settings.num_output
    taken = product(shape[axis:])
    matrix = (taken, made) if settings.transpose else (made, taken)
    weights = call.blobs(matrix, bias=(made,) if settings.bias_term else None)
    rows = call.x if (axis, len(shape)) == (1, 2) else b.op("Flatten", call.x, axis=axis)
    result = b.op("Gemm", rows, *weights, transB=int(not settings.transpose))
    if axis == 1:
        return result
    return b.op("Reshape", result, [-1, *b.sizes(shape[1:axis]), made] if axis else [made])


LAYERS: dict[str, Callable[[Call], Any]] = {
    "convolution": convolution,
    "convolutiondepthwise": depthwise,
    "depthwiseconvolution": convolution,
    "deconvolution": deconvolution,
    "pooling": pooling,
    "innerproduct": inner_product,
}
