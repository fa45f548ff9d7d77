"""Takes a check's samples through decoding, the reference, the candidate and the verdict."""

from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Callable, Iterable, List, Optional, Sequence, Tuple

from trtdebug.jobs.candidate import Candidate
from trtdebug.jobs.gate import precedent
from trtdebug.jobs.gate.precedent import Lesson, Precedent, lesson_of
from trtdebug.jobs.gate.tally import Judged, Tally
from trtdebug.jobs.gate.turns import Turns
from trtdebug.jobs.gate.workers import Workers
from trtdebug.jobs.samples import Sample
from trtdebug.jobs.trial import Trial, judge_runs, run_candidate
from trtdebug.judge.oracle import Expectation
from trtdebug.judge.stability import Repeats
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
    """A sample with its reference. `runs` is how often an engine is to run it."""

    index: int
    sample: Sample
    expectation: Expectation
    given: Tensors | None
    runs: int | None = 1


class Stream:
    """Each worker does every stage in turn, so the stages overlap and no core is kept for one of them.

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
        tally, precision = Tally(), candidate.precision
        exclusive = candidate.engine is not None or candidate.recorded
        turns = Turns(partial(_run, candidate), self._workers.number, exclusive)

        def finish(prepared: Prepared, repeats: Repeats, earlier: Precedent | None) -> Trial:
            judged = _judge(prepared, repeats, precision, earlier)
            with self._counting:
                tally.add(judged, review(judged.trial, prepared.given))
                update(tally.count, f"{tally.count} of {self._total}, {tally.results.failed} fail")
            return judged.trial

        def learn(prepared: Prepared) -> Lesson:
            return lesson_of(finish(*turns.wait(prepared), None), precision)

        def finish_all(served: Iterable[tuple[Prepared, Repeats]]) -> None:
            for prepared, repeats in served:
                finish(prepared, repeats, earlier)

        with task(title, self._total) as update:
            earlier = self._learn_from_first(learn, runs)
            self._workers.each(lambda index: finish_all(turns.offer(self._prepare(index))), self._others)
            finish_all(turns.serve_waiting())
        return tally

    def _learn_from_first(self, learn: Callable[[Prepared], Lesson], runs: int | None) -> Precedent:
        lessons: list[Future] = []
        while self._first:
            prepared = self._first.popleft().result()
            lessons.append(self._workers.submit(learn, prepared if lessons else replace(prepared, runs=runs)))
        return Precedent([lesson.result() for lesson in lessons])

    def _prepare(self, index: int) -> Prepared:
        sample = self._read(index)
        return Prepared(index, sample, *self._expect(index, sample))


def _run(candidate: Candidate, prepared: Prepared) -> tuple[Prepared, Repeats]:
    return prepared, run_candidate(candidate, prepared.index, prepared.expectation, prepared.runs)


def _judge(prepared: Prepared, repeats: Repeats, precision: str, earlier: Precedent | None) -> Judged:
    name, expectation = prepared.sample.name, prepared.expectation
    quick = earlier.judge(expectation, repeats.first, precision) if earlier else None
    if quick:
        trial = Trial(name, expectation, repeats.first, [replace(result, sample=name) for result in quick])
    else:
        trial = judge_runs(repeats, name, expectation, precision)
    trial.index = prepared.index
    return Judged(trial, trial.agreement(prepared.sample), in_full=not quick)
