"""Takes a check's samples through decoding, the reference, the candidate and the verdict."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future
from dataclasses import replace
from typing import Callable, Optional, Sequence, Tuple

from trtdebug.jobs.candidate import Candidate
from trtdebug.jobs.gate import precedent
from trtdebug.jobs.gate.precedent import Lesson, Precedent
from trtdebug.jobs.gate.tally import Tally
from trtdebug.jobs.gate.turns import Turns
from trtdebug.jobs.gate.verdicts import Prepared, Review, Verdicts
from trtdebug.jobs.gate.workers import Workers
from trtdebug.jobs.samples import Sample
from trtdebug.judge.oracle import Expectation
from trtdebug.model.spec import Tensors
from trtdebug.progress import task

Read = Callable[[int], Sample]
# The expectation for a sample, and what the source framework gives if there is one.
Expect = Callable[[int, Sample], Tuple[Expectation, Optional[Tensors]]]


class Stream:
    """Each worker does every stage in turn, so the stages overlap and no core is kept for one of them.

    It starts on the first references when it is made, so that they overlap the engine's build too.
    """

    def __init__(self, workers: Workers, read: Read, order: Sequence[int], expect: Expect) -> None:
        self._workers, self._read, self._expect = workers, read, expect
        self._total = len(order)
        self._first = deque(workers.submit(self._prepare, index) for index in order[: precedent.SAMPLES])
        self._others = order[precedent.SAMPLES :]

    def run(self, candidate: Candidate, title: str, runs: int | None, review: Review) -> Tally:
        """The first sample also tests the engine's stability, with `runs` runs."""

        def show(tally: Tally) -> None:
            update(tally.count, f"{tally.count} of {self._total}, {tally.results.failed} fail")

        def take(index: int) -> None:
            for run in turns.offer(self._prepare(index)):
                verdicts.judge(run)

        verdicts = Verdicts(candidate, review, show)
        exclusive = candidate.engine is not None or candidate.recorded
        turns = Turns(verdicts.run, self._workers.number, exclusive)
        with task(title, self._total) as update:
            verdicts.precedent = self._learn_from_first(lambda first: verdicts.learn(turns.wait(first)), runs)
            self._workers.each(take, self._others)
            for run in turns.serve_waiting():
                verdicts.judge(run)
        return verdicts.tally

    def _learn_from_first(self, learn: Callable[[Prepared], Lesson], runs: int | None) -> Precedent:
        lessons: list[Future] = []
        while self._first:
            prepared = self._first.popleft().result()
            lessons.append(self._workers.submit(learn, prepared if lessons else replace(prepared, runs=runs)))
        return Precedent([lesson.result() for lesson in lessons])

    def _prepare(self, index: int) -> Prepared:
        sample = self._read(index)
        return Prepared(index, sample, *self._expect(index, sample))
