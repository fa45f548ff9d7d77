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
        # A shift is a poor guess unless it is the main fault.
        mistakes = [m for m in rarities if can_stack((m,)) and not (base and m.family == "shift")]
        replay.run(self._on_base((mistake,)) for mistake in mistakes)
        start = replay.trial_of(base)
        alone = {}
        for mistake in mistakes:
            trial = replay.trial_of(self._on_base((mistake,)))
            if trial and trial is not start and way in trial.sketches:
                alone[mistake] = trial.sketches[way]
        self._known = {*alone, *base}
        self._guide = None
        if alone and start and way in start.sketches:
            features = replay.sketcher.features([*alone.values(), start.sketches[way]])
            priors = np.array([rarities[mistake] for mistake in alone])
            self._guide = Guide(list(alone), priors, features[:-1], features[-1])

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
