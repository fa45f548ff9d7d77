"""One sample through the candidate, and the worst results over many."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Sequence

from trtdebug.jobs.candidate import Candidate
from trtdebug.jobs.samples import Sample
from trtdebug.judge.oracle import Expectation
from trtdebug.judge.stability import Repeats, repeat
from trtdebug.judge.task import Agreement
from trtdebug.model.spec import Tensors
from trtdebug.report import TensorResult


@dataclass
class Trial:
    """If the engine is `unstable`, `actual` and `results` are those of a bad run."""

    sample: str
    expectation: Expectation
    actual: Tensors
    results: list[TensorResult]
    repeats: Repeats | None = None
    unstable: bool = False
    index: int = 0

    @property
    def failed(self) -> list[TensorResult]:
        return [result for result in self.results if not result.ok]

    def agreement(self, sample: Sample) -> Agreement:
        """For the real pictures of the batch, without those that only fill it up."""
        task = self.expectation.task
        measures = task.agreement(self.expectation.outputs, self.actual) if task else {}
        return {name: values[: sample.count if sample.images else None] for name, values in measures.items()}

    @property
    def stability(self) -> str:
        assert self.repeats is not None
        runs, differing, spread = self.repeats.runs, self.repeats.differing, self.repeats.spread
        return f"{runs} back to back, " + (
            f"{differing} differing by up to {spread:.2g}" if differing else "all identical"
        )


def run_trial(
    candidate: Candidate, index: int, sample: str, expectation: Expectation, runs: int | None
) -> Trial:
    repeats = run_candidate(candidate, index, expectation, runs)
    return replace(judge_runs(repeats, sample, expectation, candidate.precision), index=index)


def run_candidate(candidate: Candidate, index: int, expectation: Expectation, runs: int | None) -> Repeats:
    """An engine is run `runs` times, or by default as often as it takes to expose a race."""
    run = partial(candidate.outputs, index, expectation.feeds, expectation.outputs)
    return repeat(run, 1 if candidate.engine is None else runs)


def judge_runs(repeats: Repeats, sample: str, expectation: Expectation, precision: str) -> Trial:
    def judged(actual: Tensors) -> Trial:
        results = expectation.judge(actual, precision)
        for result in results:
            result.sample = sample
        return Trial(sample, expectation, actual, results, repeats if repeats.runs > 1 else None)

    if not repeats.differing:
        return judged(repeats.first)
    first, furthest = judged(repeats.first), judged(repeats.furthest)
    trial = furthest if furthest.failed else first
    # Sums in another order also differ from run to run, but by no more than rounding does.
    beyond_rounding = any(repeats.spread > result.budget for result in trial.failed)
    trial.unstable = beyond_rounding or bool(first.failed) != bool(furthest.failed)
    return trial


class WorstResults:
    """For each output, the result that is furthest over its budget, or nearest to it."""

    def __init__(self) -> None:
        self._worst: dict[str, TensorResult] = {}
        self.failed = 0

    def add(self, results: Sequence[TensorResult]) -> None:
        self.failed += not all(result.ok for result in results)
        for result in results:
            self._worst[result.name] = max(self._worst.get(result.name, result), result, key=severity)

    @property
    def results(self) -> list[TensorResult]:
        return list(self._worst.values())


def severity(result: TensorResult) -> tuple[bool, float]:
    return not result.ok, result.error / result.budget if result.budget else result.error
