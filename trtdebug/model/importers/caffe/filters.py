"""Caffe's convolutions, pooling and dense layer."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy as np

from trtdebug.model.importers.builder import Builder, Refusal, Shape
from trtdebug.model.importers.caffe.context import Call, product
from trtdebug.model.importers.caffe.kernels import Kernel, kernels
from trtdebug.model.importers.windows import Window, average_pool, max_pool
from trtdebug.text import shape_text


def convolution(call: Call) -> list[str]:
    return _convolve(call, "Conv", call.layer.convolution_param.group)


def depthwise(call: Call) -> list[str]:
    return _convolve(call, "Conv", call.builder.static_sizes([call.channels()])[0])


def deconvolution(call: Call) -> list[str]:
    return _convolve(call, "ConvTranspose", call.layer.convolution_param.group)


def _convolve(call: Call, op_type: str, group: int) -> list[str]:
    settings, shape = call.layer.convolution_param, call.builder.shape(call.inputs[0])
    if len(shape) < 3 or call.builder.axis(call.inputs[0], settings.axis) != 1:
        raise Refusal(f"needs channels on axis 1 and spatial axes after it; its input is {shape_text(shape)}")
    spatial = kernels(settings, len(shape) - 2)
    channels, num_output = shape[1], settings.num_output
    if not num_output or not group or num_output % group or (isinstance(channels, int) and channels % group):
        raise Refusal(f"cannot make {num_output} channels from {channels} in {group} groups")
    per_group = channels // group if isinstance(channels, int) else None
    channel_axes = (num_output, per_group) if op_type == "Conv" else (channels, num_output // group)
    weights = _kernel_weights(call, (*channel_axes, *(kernel.size for kernel in spatial)))
    attributes: dict[str, Any] = {
        "kernel_shape": [kernel.size for kernel in spatial],
        "strides": [kernel.stride for kernel in spatial],
        "pads": [kernel.pad for kernel in spatial] * 2,
        "dilations": [kernel.dilation for kernel in spatial],
    }
    return [call.builder.op(op_type, x, *weights, group=group, **attributes) for x in call.inputs]


def _kernel_weights(call: Call, shape: Shape) -> list[str]:
    settings = call.layer.convolution_param
    saved = call.weights.path is None or call.weights.blobs.get(call.layer.name)
    filled_bias = settings.bias_term and settings.bias_filler.value
    if saved or settings.weight_filler.type != "bilinear" or filled_bias:
        return call.blobs(shape, bias=(settings.num_output,) if settings.bias_term else None)
    note = f"layer {call.layer.name} has no saved weights, so its bilinear filler gave them"
    call.builder.model.notes.append(note)
    return [_bilinear_weights(call.builder, call.builder.static_sizes(shape))]


def _bilinear_weights(b: Builder, shape: list[int]) -> str:
    """A fixed upsampling is often added after training. This is how Caffe 1.0 fills in its weights."""
    b.reserve(4 * math.prod(shape))
    radius = (shape[-1] + 1) // 2
    centre = radius - (1 if radius % 2 else 0.5)
    ramp = 1 - abs(np.arange(shape[-1]) - centre) / radius
    return b.constant(np.broadcast_to(np.outer(ramp, ramp), shape).astype(np.float32), "weights")


def pooling(call: Call) -> str:
    settings, sizes = call.layer.pooling_param, call.nchw_shape(call.x)[2:]
    if settings.pool == settings.STOCHASTIC:
        raise Refusal("pools stochastically, which has no ONNX conversion here")
    is_max = settings.pool == settings.MAX
    if settings.global_pooling:
        return call.builder.op("GlobalMaxPool" if is_max else "GlobalAveragePool", call.x)
    spatial = kernels(settings, 2)
    if any(kernel.pad >= kernel.size for kernel in spatial):
        raise Refusal("pads by its whole kernel or more, which Caffe refuses too")
    rounds_up = settings.round_mode == settings.CEIL and settings.ceil_mode
    padded = any(kernel.pad for kernel in spatial)
    windows = []
    for kernel, size in zip(spatial, sizes):
        overhang = _overhang(call, kernel, size, padded) if rounds_up else 0
        if is_max:
            windows.append(Window(kernel.size, kernel.stride, before=kernel.pad, after=kernel.pad + overhang))
        else:
            windows.append(Window(kernel.size, kernel.stride, zeros=kernel.pad, after=overhang))
    return (max_pool if is_max else average_pool)(call.builder, call.x, windows)


def _overhang(call: Call, kernel: Kernel, size: int | str | None, padded: bool) -> int:
    """How far the last window reaches past the padded input, as Caffe rounds the output's size up."""
    furthest = kernel.size - 1 - kernel.pad  # any further, and that window would start past the input
    if not isinstance(size, int) and (padded or kernel.stride <= kernel.size):
        return min(kernel.stride - 1, furthest)  # enough for any size, and too little for a further window
    overhang = -(call.builder.static_sizes([size])[0] + 2 * kernel.pad - kernel.size) % kernel.stride
    if overhang > furthest and not padded:
        raise Refusal("has a last window wholly outside its input, where Caffe gives -3e38 or NaN")
    return overhang if overhang <= furthest else 0


def inner_product(call: Call) -> str:
    b, settings, shape = call.builder, call.layer.inner_product_param, call.builder.shape(call.x)
    axis, num_output = b.axis(call.x, settings.axis), settings.num_output
    num_input = product(shape[axis:])
    matrix = (num_input, num_output) if settings.transpose else (num_output, num_input)
    weights = call.blobs(matrix, bias=(num_output,) if settings.bias_term else None)
    rows = call.x if (axis, len(shape)) == (1, 2) else b.op("Flatten", call.x, axis=axis)
    result = b.op("Gemm", rows, *weights, transB=int(not settings.transpose))
    if axis == 1:
        return result
    return b.op("Reshape", result, [-1, *b.static_sizes(shape[1:axis]), num_output] if axis else [num_output])


LAYERS: dict[str, Callable[[Call], Any]] = {
    "convolution": convolution,
    "convolutiondepthwise": depthwise,
    "depthwiseconvolution": convolution,
    "deconvolution": deconvolution,
    "pooling": pooling,
    "innerproduct": inner_product,
}
