"""FP16, BF16 and TF32 in NumPy: their limits, and how they round."""

from __future__ import annotations

import numpy as np

FP16_MAX = 65504.0
FP16_SMALLEST_NORMAL = 2.0**-14

FP32_BITS = 24
# The significant bits that an engine keeps. Even in FP32 its kernels sum in other orders than the reference,
# and approximate exp, erf and the like.
BITS = {"fp32": 19, "tf32": 11, "fp16": 11, "bf16": 8}

CACHED_VALUES = 1 << 16  # a piece of this many values stays in the processor's cache

_EXPONENT_MASK = np.uint32(0x7F800000)
_DRAW_STEP = 0.137  # arbitrary, but no draw's factor may be a power of two, which would round as 1 does


def round_values(values: np.ndarray, precision: str, draw: int = 0) -> np.ndarray:
    """Round to the precision's significant bits, with FP32's range.

    Each `draw` above 0 gives other errors of the same size. It rounds as if a factor had been folded in
    first, as TensorRT folds batch norm into weights.
    """
    factor = np.float32(1 + _DRAW_STEP * draw)
    with np.errstate(over="ignore"):
        rounded = np.array(values * factor if draw else values, np.float32, order="C")
    step = 1 << (FP32_BITS - BITS[precision])
    bits = rounded.reshape(-1).view(np.uint32)
    bits += np.uint32(step // 2)
    bits &= ~np.uint32(step - 1)
    unchanged = ~np.isfinite(rounded)
    if draw:
        rounded /= factor
        unchanged |= round_values(values, precision) == values  # exact values stay so in every draw
    np.copyto(rounded, values, where=unchanged)
    return rounded


def outside_fp16(values: np.ndarray) -> bool:
    """Whether a float tensor overflows FP16, or lies wholly where FP16 loses bits."""
    return values.dtype.kind == "f" and magnitude_outside_fp16(float(np.abs(values).max(initial=0)))


def magnitude_outside_fp16(largest: float, headroom: float = 1.0) -> bool:
    """The same for a tensor's largest magnitude, with the range narrowed `headroom` times at each end."""
    return largest * headroom > FP16_MAX or 0 < largest / headroom < FP16_SMALLEST_NORMAL


def to_half(values: np.ndarray) -> np.ndarray:
    """Constants as FP16 holds them, in float32.

    They are clamped as TensorRT clamps them, so that a mask of -1e12 stays finite.
    """
    rounded = np.array(values, np.float32, order="C")
    flat = rounded.reshape(-1)
    for start in range(0, flat.size, CACHED_VALUES):
        piece = flat[start : start + CACHED_VALUES]
        if -FP16_MAX <= piece.min() <= piece.max() <= FP16_MAX:
            _round_within_fp16(piece)
        else:
            clamped = np.where(np.isfinite(piece), piece.clip(-FP16_MAX, FP16_MAX), piece)
            piece[:] = clamped.astype(np.float16)
    return rounded


def _round_within_fp16(values: np.ndarray) -> None:
    """In place. Adding and taking away a large number drops the low bits several times faster than a cast."""
    large = (values.view(np.uint32) & _EXPONENT_MASK).view(np.float32)  # each value's power of two
    np.maximum(large, np.float32(FP16_SMALLEST_NORMAL), out=large)
    large *= np.float32(1.5 * 2 ** (FP32_BITS - BITS["fp16"]))
    values += large
    values -= large


def bfloat16_bits(values: np.ndarray) -> np.ndarray:
    """BF16 is the top half of a float32."""
    bits = round_values(values, "bf16").reshape(-1).view(np.uint32) >> 16
    return bits.astype(np.uint16).reshape(values.shape)


def from_bfloat16(bits: np.ndarray) -> np.ndarray:
    return (bits.astype(np.uint32) << 16).view(np.float32)
