"""The order in which stacks of mistakes are replayed, and when the search ends."""

from __future__ import annotations

import itertools
import math
from functools import lru_cache
from typing import Callable, Iterator

import numpy as np

from trtdebug.causes.application.mistake import Mistake, Stack, can_stack, causes_of, without
from trtdebug.causes.application.ranker import Ranker, Rankings
from trtdebug.causes.application.read_back import ReadBack
from trtdebug.causes.application.replay import Replay, Trial
from trtdebug.causes.application.usual_mistakes import rarities, shift_by, usual_mistakes
from trtdebug.progress import task

CLEAR = 3.0  # times the winner's distance: among many rivals, a nearer one is a tie
_EXACT = 1e-5  # distances below this differ only by the order of FP32 sums
_STORED_AS_FP16 = 4e-4
_RARITY_WEIGHT = 0.05  # a stack has to come nearer than a part of it: 1.2 times, for a typical mistake
_CHOICES = 100  # about as many mistakes can be added to a stack, and one of them fits a few values by chance
_ROUNDS, _FIRST_ROUNDS = 24, 4  # most stacks are found in the first, before any is taken as dominant
_TURNS = 3  # with a dominant mistake, one round in this many still looks beyond it
_NEARBY_SHARE = 0.25  # of each round goes to the neighbours of the nearest stack, or to likely pairs
_DOMINANT = 0.3  # of the right input's distance: a mistake that comes this near hides the others
_NO_LEAD = 0.8  # and a stack that stays this far is no guide to the rest
_STEPS = list(itertools.product((-1, 0, 1), repeat=2))


class StackSearch:
    """Each mistake runs alone, and then stacks run in rounds, as a guide ranks them."""

    def __init__(self, replay: Replay, reproduces: Callable[[Trial], bool]) -> None:
        self.replay, self._reproduces = replay, lru_cache(None)(reproduces)
        mistakes = usual_mistakes(replay.inputs, replay.name)
        self._rarities = dict(sorted(zip(mistakes, rarities(mistakes)), key=lambda pair: pair[1]))
        self._rarest = max(self._rarities.values())
        self._pairs = _likeliest_pairs(self._rarities)
        self._chance = _CHOICES ** (1 / max(replay.sketcher.size - 1, 1))
        self._round_size = replay.allowance.planned_runs // _ROUNDS
        self._rankers: dict[tuple[ReadBack, Stack], Ranker] = {}

    def run(self) -> tuple[Trial, bool]:
        """The best trial, and whether it reproduces the output."""
        replay = self.replay
        with task("replaying", replay.allowance.planned_runs) as update:
            replay.run([(), *((mistake,) for mistake in self._rarities)])
            idle = 0
            for number in itertools.count():
                before = len(replay.trials)
                update(min(before, replay.allowance.planned_runs), "")
                if replay.allowance.spent or idle == _TURNS or self._is_settled():
                    break
                self._round(number)
                idle = idle + 1 if len(replay.trials) == before else 0
        best = self._simplest()
        return best, self._reproduces(best)

    def _best(self) -> Trial:
        """An input of zeros has to match exactly: a picture that is far too faint also comes near it."""
        ranked = sorted(self.replay.trials, key=self._weighed_distance)
        return next(trial for trial in ranked if can_stack(trial.stack) or self._reproduces(trial))

    def _weighed_distance(self, trial: Trial) -> float:
        rarity = sum(self._rarities.get(mistake, self._rarest) for mistake in trial.stack)
        penalty = math.exp(_RARITY_WEIGHT * rarity) * self._chance ** len(trial.stack)
        return (trial.distance + _EXACT) * penalty

    def _simplest(self) -> Trial:
        """The best trial, once it has been held against each stack that lacks one of its mistakes."""
        while True:
            best = self._best()
            self.replay.run((without(best.stack, mistake.family) for mistake in best.stack), always=True)
            if self._best() is best:
                return best

    def _is_settled(self) -> bool:
        """Whether the best trial reproduces the output, and holds against rivals and further mild faults."""
        best = self._best()
        exact = best.distance <= _STORED_AS_FP16
        if not self._reproduces(best) or (not exact and ties_of(self.replay, best, CLEAR)):
            return False
        if not exact or len(best.stack) > 1:
            anywhere, nearby = self._rankings(best, best.read_back)
            self.replay.run(anywhere, self._round_size)
            self.replay.run(() if exact else nearby)
        return self._best() is best

    def _round(self, number: int) -> None:
        replay = self.replay
        stackable = [trial for trial in replay.trials if can_stack(trial.stack)]
        way = min(stackable, key=lambda trial: trial.distance).read_back
        # An image-to-image net turns its output as its input is turned, which can pass for a read-back.
        if way.cause == "layout" and number % 2:
            way = replay.plain
        # Beside a gross fault, a mild one helps only a little until the rest is found too.
        nearest = min(stackable, key=lambda t: t.distances.get(way, np.inf) * 1.01 ** len(t.stack))
        replay.run(_other_shifts(nearest.stack))
        base = self._dominant(nearest, way) if number >= _FIRST_ROUNDS and number % _TURNS else ()
        anywhere, nearby = self._rankings(nearest, way, base)
        replay.run(anywhere, (1 - _NEARBY_SHARE) * self._round_size)
        # Some pairs give what neither mistake hints at, such as 0..255 in the bytes of another type.
        lost = nearest.distance > _NO_LEAD * self._start(way)
        replay.run(self._pairs if lost else nearby, _NEARBY_SHARE * self._round_size)

    def _start(self, way: ReadBack) -> float:
        """The right input's distance. An output of zeros would come as near as 1."""
        return min(self.replay.trials[0].distances.get(way, 1), 1)

    def _dominant(self, nearest: Trial, way: ReadBack) -> Stack:
        """The mistake, if the stack has one, that alone explains most of the distance."""
        trials = {(mistake,): self.replay.trial_of((mistake,)) for mistake in nearest.stack}
        distances: dict[Stack, float] = {
            alone: trial.distances.get(way, np.inf) for alone, trial in trials.items() if trial
        }
        distances[()] = _DOMINANT * self._start(way)
        return min(distances, key=distances.__getitem__)

    def _rankings(self, nearest: Trial, way: ReadBack, base: Stack = ()) -> Rankings:
        if (way, base) not in self._rankers:
            self._rankers[way, base] = Ranker(self.replay, self._rarities, way, base)
        return self._rankers[way, base].rankings(nearest)


def ties_of(replay: Replay, winner: Trial, margin: float) -> list[Stack]:
    """The stacks, no deeper than the winner's, that lack one of its causes and come within `margin` of it."""
    near = [trial for trial in replay.trials if trial.distance <= max(margin * winner.distance, _EXACT)]
    return [
        stack
        for trial in near
        for stack in (trial.stack, *trial.twins)
        if len(stack) <= len(winner.stack) and not causes_of(winner.stack) <= causes_of(stack)
    ]


def _likeliest_pairs(rarities: dict[Mistake, float]) -> Iterator[Stack]:
    pairs = itertools.combinations(rarities, 2)
    possible = [pair for pair in pairs if pair[0].family != pair[1].family and can_stack(pair)]
    return iter(sorted(possible, key=lambda pair: rarities[pair[0]] + rarities[pair[1]]))


def _other_shifts(stack: Stack) -> Iterator[Stack]:
    """The stack with its shift, if it has one, a pixel further in each direction."""
    for down, across in (mistake.shift for mistake in stack if mistake.family == "shift"):
        for step in _STEPS:
            yield (*without(stack, "shift"), shift_by(down + step[0], across + step[1]))
