"""The verdict on one tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.judge import budget as budgets
from trtdebug.judge.masks import are_indices, differ_by_edge_ties
from trtdebug.judge.metrics import comparable, difference, norm, relative_error
from trtdebug.report import TensorResult
from trtdebug.text import count, shape_text

# Values of `details["kind"]` on a failed result.
MISSING, SHAPE, NOT_FINITE, REFERENCE_NOT_FINITE = "missing", "shape", "not-finite", "reference-not-finite"
OVERALL, ELEMENTS, ROUNDING = "overall", "elements", "rounding"

# In a mask with many near ties, coarse draws flip most of them, but not all.
_UNSEEN_TIES = 0.1
# So many values may sit on ties by chance, however small the tensor.
_FEW_TIES = 16
# A value on a threshold may jump this much further than it did in any draw.
_JUMP_MARGIN = 1.5
# The harshest kernels widen the budget of a single very wide FP16 layer about twelve times.
_HOPELESS = 15.0


@dataclass(frozen=True)
class Tolerance:
    """`--atol` and `--rtol`.

    Either one replaces the budget: each value must be within atol + rtol * |expected|.
    """

    atol: float | None = None
    rtol: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if value is not None and not (isinstance(value, (int, float)) and 0 <= value < math.inf):
                raise InputError(f"--{name} is {value}, and must be a finite number, 0 or more")

    @property
    def given(self) -> bool:
        return self.atol is not None or self.rtol is not None


def judge_tensor(
    name: str,
    expected: np.ndarray,
    actual: np.ndarray | None,
    precision: str,
    draws: Sequence[np.ndarray] = (),
    coarse: Sequence[np.ndarray] = (),
    tolerance: Tolerance | None = None,
    noise: float | None = None,
) -> TensorResult:
    """`draws` are the same tensor under emulated rounding; with none, a fixed budget applies.

    `coarse` draws have several times that rounding. They show which values sit on a tie or a threshold.
    `noise` replaces the draws' typical error, where harsher kernels or a recording tell better.
    """
    drawn, moved = budgets.noise_level(expected, draws), budgets.envelope(expected, draws)
    noise = drawn if noise is None else noise
    moved *= max(1.0, noise / drawn) if drawn else 1.0
    level = noise * budgets.scatter(moved)
    budget = budgets.overall_budget(level, precision) if draws else budgets.UNEMULATED[precision]
    result = TensorResult(
        name, True, math.inf, budget, details={"shape": list(expected.shape), "noise": noise}
    )
    if actual is None:
        return fail(result, MISSING, "missing")
    if actual.shape != expected.shape:
        problem = f"is {shape_text(actual.shape)}, not {shape_text(expected.shape)}"
        tips = any(draw.shape != expected.shape for draw in draws)
        return fail(result, SHAPE, problem + ("; emulated rounding changes its shape too" if tips else ""))
    result.error = relative_error(expected, actual)
    want, got = comparable(expected, actual)
    for kind, values, words in ((REFERENCE_NOT_FINITE, want, " in the reference"), (NOT_FINITE, got, "")):
        broken = values.size - np.count_nonzero(np.isfinite(values))
        if broken:
            return fail(result, kind, f"{broken} of {count(values.size, 'value')} NaN or inf{words}")
    if not expected.size:
        return result
    gap = difference(want, got)
    result.details["max_error"] = float(gap.max())
    if tolerance is not None and tolerance.given:
        limits = (tolerance.atol or 0) + (tolerance.rtol or 0) * np.abs(want)
        result.budget = norm(limits) / (norm(want) or math.sqrt(want.size))
        return _elements(result, gap > limits, gap, want, got)
    if expected.dtype.kind != "f" or (draws and are_indices(expected) and are_indices(actual)):
        if not draws and precision != "fp32" and differ_by_edge_ties(expected, actual):
            result.error = result.budget = float((expected != actual).mean())
            result.details["excused"] = "a few pixels on the edges of regions"
            return result
        return _whole_numbers(result, expected, actual, draws, coarse)
    if draws:
        limits = budgets.element_limits(want, moved, precision)
    else:
        limits = np.array(2 * budget * float(np.abs(want).max()))
    return _floats(result, want, got, gap, limits, level, coarse)


def _floats(
    result: TensorResult,
    want: np.ndarray,
    got: np.ndarray,
    gap: np.ndarray,
    limits: np.ndarray,
    level: float,
    coarse: Sequence[np.ndarray],
) -> TensorResult:
    """`limits` hold for single values. `level` is the noise, widened where few values carry it."""
    wrong = gap > limits
    result.details["wrong_share"] = float(wrong.mean())
    if coarse and 0 < wrong.mean() <= budgets.CEILING:
        on_a_threshold = wrong & (gap <= _JUMP_MARGIN * budgets.envelope(want, coarse))
        result.error = relative_error(want, np.where(on_a_threshold, want, got))
        wrong &= ~on_a_threshold
    if result.error > max(result.budget, budgets.MULTIPLE * level):
        return fail(result, OVERALL, "over budget")
    if result.error > result.budget:  # which is then the ceiling
        negligible = want.min() >= 0 and want.max() <= 1 and gap.max() <= budgets.NEGLIGIBLE_PROBABILITY
        if not negligible:
            return _over_the_ceiling(result)
        result.budget = budgets.MULTIPLE * level
    return _elements(result, wrong, gap, want, got)


def _over_the_ceiling(result: TensorResult) -> TensorResult:
    if result.error > budgets.MULTIPLE * result.details["noise"]:
        return fail(result, OVERALL, "over budget")
    return fail(result, ROUNDING, "rounding alone is too large")


def is_hopeless(result: TensorResult) -> bool:
    """Whether it is so far off, in so many values, that no further draws of rounding could excuse it."""
    widespread = result.details.get("wrong_share", 0) > budgets.CEILING
    return result.details.get("kind") == OVERALL and widespread and result.error > _HOPELESS * result.budget


def _whole_numbers(
    result: TensorResult,
    expected: np.ndarray,
    actual: np.ndarray,
    draws: Sequence[np.ndarray],
    coarse: Sequence[np.ndarray],
) -> TensorResult:
    """Classes, indices and masks must be equal, except where rounding can tip them.

    Their error, noise and budget are shares of the values.
    """
    gap, differs = difference(expected, actual), expected != actual
    moved = budgets.envelope(expected, [*draws, *coarse] if coarse else ())
    wrong = differs & (moved == 0)
    if gap.max() <= moved.max() and wrong.sum() <= _UNSEEN_TIES * np.count_nonzero(moved):
        wrong = np.zeros_like(wrong)
    elif not wrong.any() and expected.dtype.itemsize == 1:
        wrong = gap > moved.max()  # pixels, unlike indices, can be tipped only a little
    far_off = result.error > budgets.CEILING  # a picture that is off by one everywhere is not
    shares = [float((draw != expected).mean()) for draw in draws if draw.shape == expected.shape]
    result.details["noise"] = max(shares, default=0.0)
    result.error, result.budget = float(differs.mean()), float(np.count_nonzero(moved)) / moved.size
    ceiling = max(budgets.CEILING, _FEW_TIES / expected.size)
    if far_off and not wrong.any():
        result.budget = min(result.budget, ceiling)
        if result.error > ceiling:
            return _over_the_ceiling(result)
    return _elements(result, wrong, gap, expected, actual)


def _elements(
    result: TensorResult, wrong: np.ndarray, gap: np.ndarray, expected: np.ndarray, actual: np.ndarray
) -> TensorResult:
    if not wrong.any():
        return result
    worst = tuple(int(i) for i in np.unravel_index(np.argmax(np.where(wrong, gap, -1)), wrong.shape))
    result.details.update(wrong=int(wrong.sum()), worst=list(worst))
    example = f"{list(worst)} is {actual[worst]:.6g}, not {expected[worst]:.6g}"
    return fail(result, ELEMENTS, f"{wrong.sum()} of {count(wrong.size, 'value')} off: {example}")


def fail(result: TensorResult, kind: str, problem: str) -> TensorResult:
    result.ok, result.problem, result.details["kind"] = False, problem, kind
    return result
