"""How far apart two tensors of one shape are."""

from __future__ import annotations

import math

import numpy as np

from trtdebug.model.floats import CACHED_VALUES

# An expected value this low is an attention mask. FP16 clamps it to -65504, which masks just as well.
_MASK = -1e9
_STILL_MASKED = -1e4
# Between these sums of squares, float32 neither overflows nor underflows, and no value can be a mask.
_LEAST_SAFE, _MOST_SAFE = 1e-25, 1e18


def norm(values: np.ndarray) -> float:
    """The L2 norm, also of values whose squares would overflow or underflow."""
    flat = values.reshape(-1)
    if flat.dtype == np.float32:
        squares = float(np.einsum("i,i", flat, flat))
        if _LEAST_SAFE < squares < _MOST_SAFE:
            return math.sqrt(squares)
    largest = float(np.abs(flat).max(initial=0))
    if largest == 0 or not math.isfinite(largest):
        return largest
    scaled = flat.astype(np.float64) / largest
    return largest * math.sqrt(float(np.einsum("i,i", scaled, scaled)))


def comparable(expected: np.ndarray, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both as floats, with zeros where they agree on an infinity or a mask, which would drown the rest."""
    wide = np.result_type(expected.dtype, actual.dtype, np.float32)
    expected, actual = expected.astype(wide, copy=False), actual.astype(wide, copy=False)
    if not expected.size or (expected.min() > _MASK and expected.max() < np.inf):
        return expected, actual
    both_masked = (expected <= _MASK) & (actual <= _STILL_MASKED)
    same_infinity = np.isinf(expected) & (expected == actual)
    agreed = both_masked | same_infinity
    return np.where(agreed, 0, expected), np.where(agreed, 0, actual)


def difference(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    expected, actual = comparable(expected, actual)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.abs(actual - expected)


def relative_error(expected: np.ndarray, actual: np.ndarray) -> float:
    """The L2 error over the size of `expected`, or the RMS error if that is all zeros.

    It is infinite for NaN, and for tensors of different shapes.
    """
    if expected.shape != actual.shape:
        return math.inf
    if expected.dtype == actual.dtype == np.float32:
        size, error = _sums_of_squares(expected.reshape(-1), actual.reshape(-1))
        if _LEAST_SAFE < size < _MOST_SAFE and error < _MOST_SAFE:
            return math.sqrt(error / size)
    expected, actual = comparable(expected, actual)
    size = norm(expected) or math.sqrt(max(expected.size, 1))
    ratio = norm(difference(expected, actual)) / size
    return math.inf if math.isnan(ratio) else ratio


def inner_error(expected: np.ndarray, actual: np.ndarray) -> float:
    """`relative_error` for a tensor inside a graph, leaving out the values that are NaN in `expected`.

    Healthy graphs have them: attention's softmax gives NaN for a fully masked row, and a Where drops it.
    """
    error = relative_error(expected, actual)
    if math.isfinite(error) or expected.shape != actual.shape:
        return error
    known = ~np.isnan(expected)
    return relative_error(expected[known], actual[known])


def _sums_of_squares(expected: np.ndarray, actual: np.ndarray) -> tuple[float, float]:
    """Of `expected` and of the difference. Working in pieces avoids a temporary of the tensor's size."""
    size = error = 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, expected.size, CACHED_VALUES):
            piece = expected[start : start + CACHED_VALUES]
            gap = actual[start : start + CACHED_VALUES] - piece
            size += float(piece @ piece)
            error += float(gap @ gap)
    return size, error
