"""Gives a guide the trials of a replay, and takes its rankings back as stacks to run."""

from __future__ import annotations

from typing import Iterator, Tuple

import numpy as np

from trtdebug.causes.application.guide import Guide
from trtdebug.causes.application.mistake import Mistake, Stack, can_stack
from trtdebug.causes.application.read_back import ReadBack
from trtdebug.causes.application.replay import Replay, Trial

Rankings = Tuple[Iterator[Stack], Iterator[Stack]]

_MOST_LEARNED = 400  # trials that the guide learns from, at a cost that grows with their square


class Ranker:
    """Ranks the stacks on top of `base`, under one read-back.

    A gross fault changes how much every other one matters, so each mistake is first run on top of it.
    """

    def __init__(self, replay: Replay, rarities: dict[Mistake, float], way: ReadBack, base: Stack) -> None:
        self._replay, self._way, self._base = replay, way, base
        stacks = {m: self._on_base((m,)) for m in rarities if m not in base and can_stack((m,))}
        if base:  # a shift is a poor guess until it is the main fault
            stacks = {mistake: stack for mistake, stack in stacks.items() if mistake.family != "shift"}
        replay.run(stacks.values())
        start = replay.trial_of(base)
        trials = {mistake: replay.trial_of(stack) for mistake, stack in stacks.items()}
        alone = {m: t.sketches[way] for m, t in trials.items() if t and t is not start and way in t.sketches}
        self._known = {*alone, *base}
        self._guide = None
        if alone and start and way in start.sketches:
            features = replay.sketcher.features([*alone.values(), start.sketches[way]])
            self._guide = Guide(
                list(alone), np.array([rarities[m] for m in alone]), features[:-1], features[-1]
            )

    def rankings(self, nearest: Trial) -> Rankings:
        """Of all new stacks, and of those one change away from `nearest`."""
        usable = [trial for trial in self._replay.trials if self._covers(trial)]
        if self._guide is None or not usable:
            return iter(()), iter(())
        usable.sort(key=lambda trial: (trial is not nearest, trial.distances[self._way]))
        learned = [t for place, t in enumerate(usable) if place < _MOST_LEARNED or len(t.stack) <= 1]
        stacks = [tuple(m for m in trial.stack if m not in self._base) for trial in learned]
        sketches = [*(trial.sketches[self._way] for trial in learned), self._replay.observed[self._way]]
        features = self._replay.sketcher.features(sketches)
        anywhere, nearby = self._guide.propose(stacks, features[:-1], features[-1])
        return map(self._on_base, anywhere), map(self._on_base, nearby)

    def _covers(self, trial: Trial) -> bool:
        on_base = len(self._on_base(trial.stack)) == len(trial.stack)
        return on_base and self._way in trial.sketches and self._known.issuperset(trial.stack)

    def _on_base(self, stack: Stack) -> Stack:
        families = {mistake.family for mistake in stack}
        return (*(mistake for mistake in self._base if mistake.family not in families), *stack)
