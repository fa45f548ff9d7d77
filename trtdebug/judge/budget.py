"""How much error rounding explains: the budget of a tensor.

A *draw* is the tensor from one run with emulated rounding, and the *noise* is the draws' typical relative
error. docs/budget.md has the measurements behind the constants.
"""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from trtdebug.judge.metrics import difference, relative_error

# Healthy engines stay within 3.4 times the emulated error, and within 1.6 times that of the harshest kernels.
# A 5% fault in one layer of ResNet-18 gives at least 6 and 3 times.
MULTIPLE = 5.0
HARSH_MULTIPLE = 2.3
# The worst of many values scatters more than their sum does, and the worst of a slice more again.
ELEMENT_MULTIPLE = 10.0
SLICE_MULTIPLE = 25.0

# The smallest budget, which is one or two roundings. The emulation gets some outputs exactly right, and
# knows nothing of fast sigmoid and exp kernels.
FLOOR = {"fp32": 2e-5, "tf32": 1e-3, "fp16": 1e-3, "bf16": 8e-3, "int8": 1e-2}
# Beyond this an error is a finding, even if rounding explains it.
CEILING = 0.05
# A probability that is off by less than this is no finding, however large the error is beside its size.
NEGLIGIBLE_PROBABILITY = 0.01
# For when there is no graph to emulate: about what a deep network needs.
UNEMULATED = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 1e-2, "bf16": CEILING, "int8": CEILING}

# A smaller slice shows too little of its noise to have a limit of its own. So does one in which rounding
# moves less than this share of the values, as where a ReLU keeps most at zero.
_FEWEST_SLICE_VALUES = 64
_LEAST_MOVED_SHARE = 0.5
# The error of a single value gets a budget this much wider again than that of many.
_SINGLE_VALUE_SCATTER = 1.5


def noise_level(expected: np.ndarray, draws: Sequence[np.ndarray]) -> float:
    """The typical relative error of the draws. A draw that broke altogether must not widen a budget."""
    errors = [relative_error(expected, draw) for draw in draws]
    squares = [error**2 for error in errors if math.isfinite(error)]
    return math.sqrt(sum(squares) / len(squares)) if squares else 0.0


def harshest_level(expected: np.ndarray, draws: Sequence[np.ndarray], harsh: Sequence[np.ndarray]) -> float:
    """The noise to budget for, given `harsh` draws that imitate the least exact kernels."""
    return max(noise_level(expected, draws), noise_level(expected, harsh) * HARSH_MULTIPLE / MULTIPLE)


def scatter(moved: np.ndarray) -> float:
    """How much wider a budget must be because few values carry the error, as after a softmax.

    The error of many values is always near its average. That of one or two can be several times it.
    `moved` is from `envelope`.
    """
    largest = float(moved.max(initial=0))
    if not largest:
        return 1.0
    squares = np.square(moved / largest)
    # n if n values moved equally, and 1 if one value has all of the error.
    effective_count = float(squares.sum()) ** 2 / float(np.square(squares).sum())
    return 1 + _SINGLE_VALUE_SCATTER / math.sqrt(effective_count)


def overall_budget(noise: float, precision: str) -> float:
    return min(max(MULTIPLE * noise, FLOOR[precision]), CEILING)


def envelope(expected: np.ndarray, draws: Sequence[np.ndarray]) -> np.ndarray:
    """The furthest that any draw moved each value."""
    furthest = np.zeros(expected.shape, np.float32)
    for draw in draws:
        if draw.shape == expected.shape:
            np.fmax(furthest, difference(expected, draw), out=furthest, casting="unsafe")
    furthest[np.isinf(furthest)] = 0
    return furthest


def element_limits(expected: np.ndarray, moved: np.ndarray, precision: str) -> np.ndarray:
    """How far each value may be off, in a shape that broadcasts. `moved` is from `envelope`.

    One tensor can hold pixels beside scores, as a detector's does. So along each axis, a slice with enough
    values is also held to its own noise and size.
    """
    magnitudes = np.abs(expected)
    largest = float(magnitudes.max())
    element_floor, slice_floor = 2 * FLOOR[precision], 4 * FLOOR[precision]
    limits = np.array(ELEMENT_MULTIPLE * float(moved.max()) + element_floor * largest, np.float32)
    for axis, length in enumerate(expected.shape):
        if length <= 1 or expected.size < length * _FEWEST_SLICE_VALUES:
            continue
        others = tuple(i for i in range(expected.ndim) if i != axis)
        # Fast sigmoid and tanh kernels are off by a fixed amount, however small their result.
        scale = np.maximum(magnitudes.max(axis=others, keepdims=True), min(largest, 1.0))
        slice_limits = SLICE_MULTIPLE * moved.max(axis=others, keepdims=True) + slice_floor * scale
        shows_noise = (moved > 0).mean(axis=others, keepdims=True) >= _LEAST_MOVED_SHARE
        limits = np.minimum(limits, np.where(shows_noise, slice_limits, np.inf))
    return limits
