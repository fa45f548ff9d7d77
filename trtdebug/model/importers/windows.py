"""Pooling and upsampling in ONNX, written so that no runtime has to interpret a rounding or counting mode."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any, Sequence

import numpy as np

from trtdebug.model.importers.builder import Builder, Refusal


@dataclass(frozen=True)
class Window:
    """How a pooling kernel moves along one axis.

    `zeros` pad both ends and count as values. `before` and `after` are padding that does not count.
    """

    kernel: int
    stride: int
    zeros: int = 0
    before: int = 0
    after: int = 0

    def __post_init__(self) -> None:
        if min(self.kernel, self.stride) < 1 or self.zeros < 0:
            raise Refusal(f"has kernel {self.kernel}, stride {self.stride} and padding {self.zeros}")

    def input_share(self, size: int) -> np.ndarray:
        """For each output, the fraction of the values in its window that are not `zeros`."""
        padded = size + 2 * self.zeros
        starts = np.arange(-self.before, padded + self.after - self.kernel + 1, self.stride)

        def inside(low: int, high: int) -> np.ndarray:
            return np.minimum(starts + self.kernel, high) - np.maximum(starts, low)

        return inside(self.zeros, self.zeros + size) / inside(0, padded)


def max_pool(b: Builder, x: str, windows: Sequence[Window]) -> str:
    zeros = [0, 0, *(w.zeros for w in windows)]
    # ONNX Runtime 1.19 folds a Pad of +0 into the MaxPool, where the zeros no longer count.
    x = b.op("Pad", x, zeros * 2, np.array(-0.0, b.dtype(x))) if any(zeros) else x
    return _pool(b, "MaxPool", x, windows, pads=_ignored_padding(windows))


def average_pool(b: Builder, x: str, windows: Sequence[Window]) -> str:
    zeros = [w.zeros for w in windows]
    if not any(_ignored_padding(windows)):
        return _pool(b, "AveragePool", x, windows, pads=zeros * 2, count_include_pad=int(any(zeros)))
    if not any(zeros):
        return _pool(b, "AveragePool", x, windows, pads=_ignored_padding(windows))
    # Average over the values alone, then count the zeros in at the rim. An explicit Pad would be simpler, but
    # TensorRT-RTX 1.4 gives wrong results for Conv, Relu, Pad, AveragePool.
    pads = [w.zeros + w.before for w in windows] + [w.zeros + w.after for w in windows]
    pooled = _pool(b, "AveragePool", x, windows, pads=pads)
    b.reserve(4 * int(np.prod(b.static_sizes(b.shape(pooled)[2:]))))
    sizes = b.static_sizes(b.shape(x)[2:])
    shares = reduce(np.multiply.outer, [window.input_share(size) for window, size in zip(windows, sizes)])
    return b.op("Mul", pooled, shares[None, None].astype(b.dtype(x)))


def _ignored_padding(windows: Sequence[Window]) -> list[int]:
    return [w.before for w in windows] + [w.after for w in windows]


def _pool(b: Builder, op_type: str, x: str, windows: Sequence[Window], **attributes: Any) -> str:
    kernel, strides = [w.kernel for w in windows], [w.stride for w in windows]
    return b.op(op_type, x, kernel_shape=kernel, strides=strides, **attributes)


def upsample_nearest(b: Builder, x: str, factor: float) -> str:
    if not (factor >= 1 and float(factor).is_integer()):
        raise Refusal(f"enlarges by {factor:g}, and only whole factors are converted")
    scales = np.array([1, 1, factor, factor], np.float32)
    return b.op("Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
