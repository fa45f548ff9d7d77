"""Runs the candidate on a check's samples, judges them and keeps the tally. Threads may share it."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from typing import Callable, List, Optional

from trtdebug.jobs.candidate import Candidate
from trtdebug.jobs.gate.precedent import Lesson, Precedent, lesson_of
from trtdebug.jobs.gate.tally import Judged, Tally
from trtdebug.jobs.samples import Sample
from trtdebug.jobs.trial import Trial, judge_runs, run_candidate
from trtdebug.judge.oracle import Expectation
from trtdebug.judge.stability import Repeats
from trtdebug.model.spec import Tensors
from trtdebug.report import TensorResult

# A trial's final results, given what the source framework gives.
Review = Callable[[Trial, Optional[Tensors]], List[TensorResult]]

# Judging up to so many values takes less time than waking another thread.
_FEW_VALUES = 1 << 15


@dataclass
class Prepared:
    """A sample with its reference. `runs` is how often an engine is to run it."""

    index: int
    sample: Sample
    expectation: Expectation
    given: Tensors | None
    runs: int | None = 1


@dataclass
class Run:
    prepared: Prepared
    repeats: Repeats
    counted: bool = False


class Verdicts:
    """Until `precedent` is set, every sample is judged in full. `counted` is called after each one."""

    def __init__(self, candidate: Candidate, review: Review, counted: Callable[[Tally], None]) -> None:
        self._candidate, self._review, self._counted = candidate, review, counted
        self.tally = Tally()
        self.precedent: Precedent | None = None
        self._lock = threading.Lock()

    def run(self, prepared: Prepared) -> Run:
        """Small outputs are judged at once.

        Judged beside the engine's next run, their short calls would keep taking Python's lock from it.
        """
        run = Run(
            prepared, run_candidate(self._candidate, prepared.index, prepared.expectation, prepared.runs)
        )
        few = sum(values.size for values in prepared.expectation.outputs.values()) <= _FEW_VALUES
        if few and self.precedent is not None and not self.precedent.failing:
            self._judge_by_precedent(run, self.precedent)
        return run

    def judge(self, run: Run) -> None:
        if not run.counted and self.precedent is not None:
            self._judge_by_precedent(run, self.precedent)
        if not run.counted:
            self._judge_in_full(run)

    def learn(self, run: Run) -> Lesson:
        return lesson_of(self._judge_in_full(run), self._candidate.precision)

    def _judge_by_precedent(self, run: Run, precedent: Precedent) -> None:
        name, expectation, actual = run.prepared.sample.name, run.prepared.expectation, run.repeats.first
        results = precedent.judge(expectation, actual, self._candidate.precision)
        if results:
            named = [replace(result, sample=name) for result in results]
            self._count(run, Trial(name, expectation, actual, named), in_full=False)

    def _judge_in_full(self, run: Run) -> Trial:
        prepared = run.prepared
        trial = judge_runs(run.repeats, prepared.sample.name, prepared.expectation, self._candidate.precision)
        self._count(run, trial, in_full=True)
        return trial

    def _count(self, run: Run, trial: Trial, in_full: bool) -> None:
        run.counted, trial.index = True, run.prepared.index
        judged = Judged(trial, trial.agreement(run.prepared.sample), in_full)
        with self._lock:
            self.tally.add(judged, self._review(trial, run.prepared.given))
            self._counted(self.tally)
