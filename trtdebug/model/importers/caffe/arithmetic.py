"""Caffe's activations, normalisations and element-wise layers."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any, Callable

import numpy as np

from trtdebug.model.importers.builder import Builder, Refusal
from trtdebug.model.importers.caffe.context import Call
from trtdebug.model.importers.windows import Window, average_pool


def _affine(b: Builder, x: str, scale: float, shift: float = 0) -> str:
    x = x if scale == 1 else b.op("Mul", x, scale)
    return x if shift == 0 else b.op("Add", x, shift)


def relu(call: Call) -> str:
    slope = call.layer.relu_param.negative_slope
    return call.builder.op("LeakyRelu", call.x, alpha=slope) if slope else call.builder.op("Relu", call.x)


def prelu(call: Call) -> str:
    (slope,) = call.blobs((1 if call.layer.prelu_param.channel_shared else call.channels(),))
    return call.builder.op("PRelu", call.x, call.broadcast_from(slope, 1))


def swish(call: Call) -> str:
    gate = call.builder.op("Sigmoid", _affine(call.builder, call.x, call.layer.swish_param.beta))
    return call.builder.op("Mul", call.x, gate)


def threshold(call: Call) -> str:
    above = call.builder.op("Greater", call.x, call.layer.threshold_param.threshold)
    return call.builder.cast(above, np.float32)


def power(call: Call) -> str:
    settings = call.layer.power_param
    base = _affine(call.builder, call.x, settings.scale, settings.shift)
    return base if settings.power == 1 else call.builder.op("Pow", base, settings.power)


def exp(call: Call) -> str:
    settings = call.layer.exp_param
    factor = _log_of_base(settings)
    return call.builder.op(
        "Exp", _affine(call.builder, call.x, factor * settings.scale, factor * settings.shift)
    )


def log(call: Call) -> str:
    settings = call.layer.log_param
    natural = call.builder.op("Log", _affine(call.builder, call.x, settings.scale, settings.shift))
    return _affine(call.builder, natural, 1 / _log_of_base(settings))


def _log_of_base(settings: Any) -> float:
    if settings.base != -1 and (settings.base <= 0 or settings.base == 1):
        raise Refusal(f"has base {settings.base:g}")
    return 1 if settings.base == -1 else math.log(settings.base)


def dropout(call: Call) -> str:
    settings = call.layer.dropout_param  # the Faster R-CNN fork can scale when testing instead
    return _affine(call.builder, call.x, 1 if settings.scale_train else 1 - settings.dropout_ratio)


def eltwise(call: Call) -> str:
    settings, terms = call.layer.eltwise_param, call.inputs
    if len(terms) < 2 or len(settings.coeff) not in (0, len(terms)):
        raise Refusal("needs two or more bottoms, and a coeff for each or for none")
    if settings.coeff and settings.operation == settings.SUM:
        terms = [_affine(call.builder, term, factor) for term, factor in zip(terms, settings.coeff)]
    op_type = {settings.PROD: "Mul", settings.SUM: "Add", settings.MAX: "Max"}[settings.operation]
    return reduce(lambda left, right: call.builder.op(op_type, left, right), terms)


def axpy(call: Call) -> str:
    factor, x, y = call.bottoms(3)
    if call.builder.rank(factor) == 2:
        factor = call.builder.op("Unsqueeze", factor, [2, 3])
    return call.builder.op("Add", call.builder.op("Mul", x, factor), y)


def scale(call: Call) -> str:
    settings = call.layer.scale_param
    factor, *shift = _broadcast_operands(call, settings, settings.bias_term)
    scaled = call.builder.op("Mul", call.inputs[0], factor)
    return call.builder.op("Add", scaled, *shift) if shift else scaled


def bias(call: Call) -> str:
    return call.builder.op(
        "Add", call.inputs[0], *_broadcast_operands(call, call.layer.bias_param, with_bias=False)
    )


def _broadcast_operands(call: Call, settings: Any, with_bias: bool) -> list[str]:
    """The learnt blob or the second bottom that replaces it, and then any bias."""
    b = call.builder
    x, *second = call.inputs if len(call.inputs) == 2 else call.bottoms(1)
    axis = b.axis(x, settings.axis)
    end = None if settings.num_axes < 0 else axis + settings.num_axes
    shape = b.shape(second[0]) if second else b.shape(x)[axis:end]
    if axis + len(shape) > b.rank(x):
        raise Refusal(f"has a second bottom with too many axes to start at axis {axis}")
    blobs = call.blobs(*([] if second else [shape]), bias=shape if with_bias else None)
    return [call.broadcast_from(operand, axis) for operand in (*second, *blobs)]


def batch_norm(call: Call) -> str:
    b, channels = call.builder, call.channels()
    mean, variance, factor = call.blobs((channels,), (channels,), (1,))
    # Caffe stores weighted sums, and the sum of their weights. A Scale layer holds gamma and beta.
    total = np.asarray(b.value(factor)).item()
    mean, variance = (b.op("Mul", sums, 1 / total if total else 0.0) for sums in (mean, variance))
    zeros = np.zeros(b.static_sizes(b.shape(mean)), np.float32)
    epsilon = call.layer.batch_norm_param.eps
    return b.op("BatchNormalization", call.x, zeros + 1, zeros, mean, variance, epsilon=epsilon)


def lrn(call: Call) -> str:
    b, settings = call.builder, call.layer.lrn_param
    size = settings.local_size
    call.nchw_shape(call.x)
    if size % 2 == 0:
        raise Refusal(f"has local_size {size}, and Caffe takes only odd ones")
    if settings.norm_region == settings.ACROSS_CHANNELS:
        return b.op("LRN", call.x, size=size, alpha=settings.alpha, beta=settings.beta, bias=settings.k)
    # Within a channel, Caffe ignores k.
    energy = average_pool(b, b.op("Mul", call.x, call.x), [Window(size, 1, zeros=size // 2)] * 2)
    return b.op("Mul", call.x, b.op("Pow", _affine(b, energy, settings.alpha, 1), -settings.beta))


def mvn(call: Call) -> str:
    b, settings = call.builder, call.layer.mvn_param
    axes = list(range(b.axis(call.x, 1 if settings.across_channels else 2), b.rank(call.x)))
    centred = b.op("Sub", call.x, b.op("ReduceMean", call.x, axes=axes))
    if not settings.normalize_variance:
        return centred
    deviation = b.op("Sqrt", b.op("ReduceMean", b.op("Mul", centred, centred), axes=axes))
    return b.op("Div", centred, b.op("Add", deviation, settings.eps))


def normalize(call: Call) -> str:
    b, settings = call.builder, call.layer.norm_param
    (factor,) = call.blobs((1 if settings.channel_shared else call.channels(),))
    axes = list(range(1, b.rank(call.x))) if settings.across_spatial else [1]
    squares = b.op("ReduceSum", b.op("Mul", call.x, call.x), axes)
    length = b.op("Sqrt", b.op("Add", squares, settings.eps))
    return b.op("Mul", b.op("Div", call.x, length), call.broadcast_from(factor, 1))


def softmax(call: Call) -> str:
    return call.builder.op("Softmax", call.x, axis=call.builder.axis(call.x, call.layer.softmax_param.axis))


def reduction(call: Call) -> str:
    b, settings, x = call.builder, call.layer.reduction_param, call.x
    axes = list(range(b.axis(x, settings.axis), b.rank(x)))
    if settings.operation == settings.MEAN:
        return _affine(b, b.op("ReduceMean", x, axes=axes, keepdims=0), settings.coeff)
    if settings.operation != settings.SUM:
        x = b.op("Abs", x) if settings.operation == settings.ASUM else b.op("Mul", x, x)
    return _affine(b, b.op("ReduceSum", x, axes, keepdims=0), settings.coeff)


def clip(call: Call) -> str:
    return call.builder.op("Clip", call.x, call.layer.clip_param.min, call.layer.clip_param.max)


def _unary(op_type: str) -> Callable[[Call], str]:
    return lambda call: call.builder.op(op_type, call.x)


LAYERS: dict[str, Callable[[Call], Any]] = {
    "absval": _unary("Abs"),
    "axpy": axpy,
    "batchnorm": batch_norm,
    "bias": bias,
    "bnll": _unary("Softplus"),
    "clip": clip,
    "dropout": dropout,
    "eltwise": eltwise,
    "elu": lambda call: call.builder.op("Elu", call.x, alpha=call.layer.elu_param.alpha),
    "exp": exp,
    "log": log,
    "lrn": lrn,
    "mvn": mvn,
    "normalize": normalize,
    "power": power,
    "prelu": prelu,
    "reduction": reduction,
    "relu": relu,
    "relu6": lambda call: call.builder.op("Clip", call.x, 0.0, 6.0),
    "scale": scale,
    "sigmoid": _unary("Sigmoid"),
    "softmax": softmax,
    "swish": swish,
    "tanh": _unary("Tanh"),
    "threshold": threshold,
}
