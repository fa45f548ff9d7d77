"""What the first samples showed of a model's budgets, so that most others need no emulation of their own."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median
from typing import Sequence

import numpy as np

from trtdebug.jobs.trial import Trial
from trtdebug.judge import budget as budgets
from trtdebug.judge.metrics import difference, relative_error
from trtdebug.judge.oracle import Expectation
from trtdebug.judge.tensor import OVERALL, fail
from trtdebug.model.spec import Tensors
from trtdebug.report import TensorResult

# So many samples are judged in full before any other is judged by them.
SAMPLES = 16
# More draws move a budget by less than this.
_BEYOND_DOUBT = 1.5


@dataclass
class Allowance:
    """What one output of one sample was allowed. `limits` is for single values, of up to `largest`."""

    budget: float
    limits: np.ndarray
    largest: float


@dataclass
class Lesson:
    allowances: dict[str, Allowance]
    failed: bool


def lesson_of(trial: Trial, precision: str) -> Lesson:
    """Lists of detections are left out: their draws differ in order, and each sample needs its own."""
    expectation, allowances = trial.expectation, {}
    draws = [] if expectation.lists or not expectation.replayable else expectation.draws(precision)
    for result in trial.results if draws else ():
        expected = expectation.outputs[result.name]
        if expected.dtype.kind == "f" and expected.size and np.abs(expected).max() < 1e9:
            moved = budgets.envelope(expected, [draw[result.name] for draw in draws])
            limits = budgets.element_limits(expected, moved, precision)
            allowances[result.name] = Allowance(result.budget, limits, float(np.abs(expected).max()))
    return Lesson(allowances, bool(trial.failed))


class Precedent:
    """A sample passes unseen only within the tightest limits that any of the first samples had."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self.failing = any(lesson.failed for lesson in lessons)
        self._budgets: dict[str, list[float]] = {}
        self._tightest: dict[str, Allowance] = {}
        for name in lessons[0].allowances:
            seen = [lesson.allowances[name] for lesson in lessons if name in lesson.allowances]
            if len(seen) == len(lessons):
                self._budgets[name] = [allowance.budget for allowance in seen]
                self._tightest[name] = _tightest(seen)

    def judge(self, expectation: Expectation, actual: Tensors, precision: str) -> list[TensorResult] | None:
        """None if the sample must be judged in full."""
        if expectation.lists or not self._tightest:
            return None
        results = [self._result(name, expectation, actual.get(name)) for name in expectation.outputs]
        settled = [result for result in results if result is not None]
        if len(settled) == len(results) and all(result.ok for result in settled):
            return settled
        if not self.failing:
            return None
        # The check has failed already, and a second opinion on each sample would take 15 times as long.
        if any(not result.ok for result in settled):
            return settled
        first = expectation.first_opinion(actual, precision)
        return first if any(r.error > _BEYOND_DOUBT * r.budget and not r.ok for r in first) else None

    def _result(self, name: str, expectation: Expectation, actual: np.ndarray | None) -> TensorResult | None:
        expected, tightest = expectation.outputs[name], self._tightest.get(name)
        if actual is None or actual.shape != expected.shape or not expected.size:
            return None
        details = {"shape": list(expected.shape), "borrowed_budget": True}
        if expected.dtype.kind != "f":
            return TensorResult(name, True, 0.0, 0.0, details=details) if (expected == actual).all() else None
        error = relative_error(expected, actual)
        if tightest is None or not np.isfinite(error):
            return None
        result = TensorResult(name, True, error, median(self._budgets[name]), details=details)
        if error > _BEYOND_DOUBT * max(self._budgets[name]):
            return fail(result, OVERALL, "over budget")
        if error > tightest.budget or not _fits(tightest.limits.shape, expected.shape):
            return None
        smaller = min(float(np.abs(expected).max()) / (tightest.largest or 1.0), 1.0)
        if (difference(expected, actual) > smaller * tightest.limits).any():
            return None
        expectation.check_decision(result, actual)
        return result if result.ok else None


def _tightest(seen: Sequence[Allowance]) -> Allowance:
    """Along an axis whose length varies from sample to sample, the least limit holds everywhere."""
    limits = seen[0].limits
    for other in (allowance.limits for allowance in seen[1:]):
        varying = tuple(
            i for i, (a, b) in enumerate(zip(limits.shape, other.shape)) if a != b and min(a, b) > 1
        )
        limits = np.minimum(limits.min(axis=varying, keepdims=True), other.min(axis=varying, keepdims=True))
    return Allowance(min(a.budget for a in seen), limits, min(a.largest for a in seen))


def _fits(limits: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return len(limits) in (0, len(shape)) and all(own in (1, full) for own, full in zip(limits, shape))
