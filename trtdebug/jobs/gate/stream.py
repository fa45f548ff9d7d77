"""Takes a check's samples through decoding, the reference, the candidate and the verdict."""

from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Callable, List, Optional, Sequence, Tuple

from trtdebug.jobs.candidate import Candidate
from trtdebug.jobs.gate import precedent
from trtdebug.jobs.gate.precedent import Lesson, Precedent, lesson_of
from trtdebug.jobs.gate.tally import Judged, Tally
from trtdebug.jobs.gate.workers import Workers
from trtdebug.jobs.samples import Sample
from trtdebug.jobs.trial import Trial, judge_runs, run_candidate
from trtdebug.judge.oracle import Expectation
from trtdebug.model.spec import Tensors
from trtdebug.progress import task
from trtdebug.report import TensorResult

Read = Callable[[int], Sample]
# The expectation for a sample, and what the source framework gives if there is one.
Expect = Callable[[int, Sample], Tuple[Expectation, Optional[Tensors]]]
# A trial's final results, given what the source framework gives.
Review = Callable[[Trial, Optional[Tensors]], List[TensorResult]]


@dataclass
class Prepared:
    index: int
    sample: Sample
    expectation: Expectation
    given: Tensors | None


class Stream:
    """One worker takes a sample all the way, so the stages overlap with no queue between them.

    It starts on the first references when it is made, so that they overlap the engine's build too.
    """

    def __init__(self, workers: Workers, read: Read, order: Sequence[int], expect: Expect) -> None:
        self._workers, self._read, self._expect = workers, read, expect
        self._total = len(order)
        self._first = deque(workers.submit(self._prepare, index) for index in order[: precedent.SAMPLES])
        self._others = order[precedent.SAMPLES :]
        self._counting = threading.Lock()

    def run(self, candidate: Candidate, title: str, runs: int | None, review: Review) -> Tally:
        """The first sample also tests the engine's stability, with `runs` runs."""
        tally = Tally()

        def finish(prepared: Prepared, runs: int | None = 1, earlier: Precedent | None = None) -> Trial:
            judged = _judge(candidate, prepared, runs, earlier)
            with self._counting:
                tally.add(judged, review(judged.trial, prepared.given))
                update(tally.count, f"{tally.count} of {self._total}, {tally.results.failed} fail")
            return judged.trial

        def learn(prepared: Prepared, runs: int | None) -> Lesson:
            return lesson_of(finish(prepared, runs), candidate.precision)

        with task(title, self._total) as update:
            lessons: list[Future] = []
            while self._first:
                prepared = self._first.popleft().result()
                lessons.append(self._workers.submit(learn, prepared, 1 if lessons else runs))
            earlier = Precedent([lessons.pop().result() for _ in range(len(lessons))])
            self._workers.each(lambda index: finish(self._prepare(index), earlier=earlier), self._others)
        return tally

    def _prepare(self, index: int) -> Prepared:
        sample = self._read(index)
        return Prepared(index, sample, *self._expect(index, sample))


def _judge(candidate: Candidate, prepared: Prepared, runs: int | None, earlier: Precedent | None) -> Judged:
    name, expectation, precision = prepared.sample.name, prepared.expectation, candidate.precision
    repeats = run_candidate(candidate, prepared.index, expectation, runs)
    quick = earlier.judge(expectation, repeats.first, precision) if earlier else None
    if quick:
        trial = Trial(name, expectation, repeats.first, [replace(result, sample=name) for result in quick])
    else:
        trial = judge_runs(repeats, name, expectation, precision)
    trial.index = prepared.index
    return Judged(trial, trial.agreement(prepared.sample), in_full=not quick)
