"""Makes mistakes on purpose, runs the model on each, and measures how near the application's output is."""

from __future__ import annotations

import hashlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Iterable, Mapping

import numpy as np

from trtdebug.causes.application.allowance import Allowance
from trtdebug.causes.application.inputs import RightInput
from trtdebug.causes.application.mistake import FaultyInputs, Mistake, Stack
from trtdebug.causes.application.read_back import ReadBack, read_backs
from trtdebug.causes.application.sketch import Sketcher
from trtdebug.errors import InputError
from trtdebug.judge.oracle import Oracle
from trtdebug.model.spec import Tensors
from trtdebug.runners.onnx_runtime import OnnxRuntime
from trtdebug.runners.threads import usable_cores

_MOST_THREADS = 4
_MOST_COPIED_BYTES = 128 << 20  # of weights, for a second session
_WRONG_READ_BACK = 1.2  # it has to come this much nearer than the right one


@dataclass(eq=False)
class Trial:
    """One input that was run. `twins` are other stacks that give the very same input.

    `distance` is from the application's output, under the `read_back` that comes nearest. `sketches` and
    `distances` are under each read-back, and are empty if the model gave no usable outputs.
    """

    stack: Stack
    read_back: ReadBack
    distance: float = np.inf
    twins: list[Stack] = field(default_factory=list)
    sketches: dict[ReadBack, np.ndarray] = field(default_factory=dict)
    distances: dict[ReadBack, float] = field(default_factory=dict)


class Replay:
    """`actual` has the shapes of the right outputs. The mistakes are made in the input called `name`."""

    def __init__(
        self, oracle: Oracle, inputs: Mapping[str, RightInput], name: str, actual: Tensors, expected: Tensors
    ) -> None:
        self.oracle, self.inputs, self.name = oracle, inputs, name
        self.feeds = FaultyInputs(inputs, name).feeds
        self.allowance = Allowance(oracle.model, inputs, name)
        self.sketcher = Sketcher(expected, actual)
        sketches = {way: self.sketcher.sketch(way.observed) for way in read_backs(expected, actual)}
        self.observed = {way: sketch for way, sketch in sketches.items() if sketch is not None}
        self.trials: list[Trial] = []
        self.plain = next(iter(sketches))
        self._by_stack: dict[frozenset[Mistake], Trial] = {}
        self._by_input: dict[bytes, Trial] = {}
        # One run to a core takes a third less processor time than one run, or a batch, over all cores.
        small = sum(weight.nbytes for weight in oracle.model.weights.values()) <= _MOST_COPIED_BYTES
        self._threads = min(usable_cores(), _MOST_THREADS) if small else 1
        self._runner = OnnxRuntime(oracle.model, threads=1) if self._threads > 1 else oracle.reference

    def trial_of(self, stack: Stack) -> Trial | None:
        return self._by_stack.get(frozenset(stack))

    def run(self, stacks: Iterable[Stack], most: float = np.inf, always: bool = False) -> None:
        """Until `most` new inputs have run. With `always`, even if the allowance is spent."""
        running: deque[Future[None]] = deque()
        last = len(self.trials) + most
        with ThreadPoolExecutor(self._threads) as pool:
            for stack in stacks:
                new = None if self.trial_of(stack) else self._start(stack)
                if new:
                    running.append(pool.submit(self._measure, *new))
                if len(running) > self._threads:  # inputs can be large, so few wait
                    running.popleft().result()
                if len(self.trials) >= last or (self.allowance.spent and not always):
                    break
            for future in running:
                future.result()

    def between(self, first: Stack, second: Stack) -> float:
        """The distance between the outputs of two stacks, or 0 if either has none."""
        one, other = (self.sketcher.sketch(self._runner.run(self.feeds(stack))) for stack in (first, second))
        return 0.0 if one is None or other is None else self.sketcher.distance(one, other)

    def _start(self, stack: Stack) -> tuple[Trial, Tensors] | None:
        """None if another stack has given the same input."""
        feeds, digest = self.feeds(stack), hashlib.sha1()
        for values in feeds.values():
            digest.update(np.ascontiguousarray(values).data)
        known = self._by_input.get(digest.digest())
        trial = self._by_stack[frozenset(stack)] = known or Trial(stack, self.plain)
        self.allowance.charge(stack, ran=known is None)
        if known:
            trial.stack, twin = sorted((trial.stack, stack), key=len)
            trial.twins.append(twin)
            return None
        self._by_input[digest.digest()] = trial
        self.trials.append(trial)
        return trial, feeds

    @np.errstate(all="ignore")
    def _measure(self, trial: Trial, feeds: Tensors) -> None:
        try:
            outputs = self._runner.run(feeds)
        except InputError:  # junk indices, for one
            return
        unchanged = self.sketcher.sketch(outputs)
        sketches = {
            way: self.sketcher.sketch(outputs, way) if way.changes else unchanged for way in self.observed
        }
        trial.sketches = {way: sketch for way, sketch in sketches.items() if sketch is not None}
        for way, sketch in trial.sketches.items():
            trial.distances[way] = self.sketcher.distance(self.observed[way], sketch)
        if trial.distances:
            ranks = {
                way: far * (_WRONG_READ_BACK if way.cause else 1) for way, far in trial.distances.items()
            }
            trial.read_back = min(ranks, key=ranks.__getitem__)
            trial.distance = trial.distances[trial.read_back]
