"""A model's outputs for one input under emulated rounding. Each run, or draw, rounds a little differently."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Collection, Iterator, Protocol, Sequence

import numpy as np

from trtdebug.judge.budget import envelope, harshest_level, noise_level, scatter
from trtdebug.judge.masks import with_every_class
from trtdebug.judge.selections import jittered
from trtdebug.model.floats import BITS
from trtdebug.model.spec import Tensors
from trtdebug.runners.emulated import Emulated

# One draw is too noisy for an output of few values: (at least this many values, draws).
_FIRST_DRAWS = ((4096, 1), (256, 2), (16, 4), (0, 8))
_WEIGHT_ROUNDINGS = 3
_DRAWS_PER_ROUNDING = 3
_HARSH_DRAWS = 4
_COARSE_DRAWS = 8
_COARSER = 6.0
# A detection on a threshold tips in about one draw of three, so that all of these miss it once in a million.
_WITNESSES = 36
# How much coarser they are. Several times BF16's or INT8's rounding would leave no detection standing.
_LADDER, _NARROW_LADDER = (2.0, 4.0, 6.0, 3.0, 8.0), (1.5, 2.0, 1.0, 3.0)

# The lists in `Draws`.
GROUPS = ("fine", "coarse", "harsh", "witnesses")


class Emulations(Protocol):
    def __call__(self, precision: str, weight_draw: int = 0, harsh: bool = False) -> Emulated: ...


@dataclass
class Draws:
    """The draws taken so far for one precision.

    The second opinion brings `coarse` draws, with several times the rounding, and `harsh` ones, with the
    least exact kernels. `witnesses` show which detections sit on a threshold. `noise` allows for harsh
    kernels, and for a recording's merged draws.
    """

    fine: list[Tensors] = field(default_factory=list)
    coarse: list[Tensors] = field(default_factory=list)
    harsh: list[Tensors] = field(default_factory=list)
    witnesses: list[Tensors] = field(default_factory=list)
    noise: dict[str, float] = field(default_factory=dict)

    def merged(self, expected: Tensors, whole: Collection[str], first: int) -> Draws:
        """Fewer draws that give the same verdicts: for each output but those in `whole`, one for each group.

        `first` is how many fine draws were taken before the second opinion.
        """
        kept = Draws(noise=dict(self.noise))
        for group in GROUPS:
            taken = getattr(self, group)[: None if whole else 1]
            setattr(kept, group, [{name: draw[name] for name in whole} for draw in taken])
        for name in expected.keys() - set(whole):
            values, fine, early = expected[name], each_of(name, self.fine), each_of(name, self.fine[:first])
            drawn, moved = noise_level(values, fine), envelope(values, fine)
            noise = self.noise.get(name, drawn)
            # What passes by the first draws alone never meets the others.
            lenient = noise_level(values, early) * scatter(envelope(values, early)) / scatter(moved)
            kept.noise[name] = max(noise, lenient)
            kept.fine[0][name] = values + moved * (noise / drawn if drawn else 1.0)
            kept.coarse[0][name] = values + envelope(values, each_of(name, self.coarse))
        return kept


@dataclass
class Drawer:
    """Takes further draws for `feeds`, whose exact outputs are `expected`."""

    emulation: Emulations
    feeds: Tensors
    expected: Tensors

    def take_first(self, draws: Draws, precision: str, fewest_values: int) -> None:
        number = next(number for least, number in _FIRST_DRAWS if fewest_values >= least)
        emulation = self.emulation(precision)
        draws.fine = [emulation.run(self.feeds, draw) for draw in range(number)]

    def take_second_opinion(self, draws: Draws, precision: str) -> None:
        for rounding in range(1, _WEIGHT_ROUNDINGS):
            emulation, taken = self.emulation(precision, _weight_draw(precision, rounding)), len(draws.fine)
            draws.fine += [emulation.run(self.feeds, taken + i) for i in range(_DRAWS_PER_ROUNDING)]
        if precision in ("tf32", "fp16"):
            emulation = self.emulation(precision, harsh=True)
            draws.harsh = [emulation.run(self.feeds, draw) for draw in range(_HARSH_DRAWS)]
            for name, values in self.expected.items():
                draws.noise[name] = harshest_level(
                    values, each_of(name, draws.fine), each_of(name, draws.harsh)
                )
        draws.coarse = [self._coarse(precision, draw) for draw in range(_COARSE_DRAWS)]

    def more_witnesses(self, draws: Draws, precision: str, jitter_inputs: bool) -> Iterator[Tensors]:
        """Each is taken only when it is asked for."""
        ladder = _NARROW_LADDER if precision in ("bf16", "int8") else _LADDER
        step = 2.0 ** -BITS[precision] if jitter_inputs and precision in BITS else 0
        while (taken := len(draws.witnesses)) < _WITNESSES:
            feeds, coarser = self.feeds, ladder[taken % len(ladder)]
            if step and taken % 2:  # coarse rounding ties close rivals, and lets neither win
                feeds, coarser = jittered(feeds, 2 * coarser * step, taken), 1.0
            elif step:
                feeds = jittered(feeds, coarser * step, taken)
            weights = _weight_draw(precision, taken * _WEIGHT_ROUNDINGS // _WITNESSES)
            draws.witnesses.append(self.emulation(precision, weights).run(feeds, taken + 1, coarser))
            yield draws.witnesses[-1]

    def _coarse(self, precision: str, draw: int) -> Tensors:
        outputs = self.emulation(precision).run(self.feeds, draw, _COARSER * (1 + draw / _COARSE_DRAWS))
        return {name: with_every_class(self.expected[name], values) for name, values in outputs.items()}


def each_of(name: str, draws: Sequence[Tensors]) -> list[np.ndarray]:
    """One output in each of `draws`."""
    return [draw[name] for draw in draws if name in draw]


def _weight_draw(precision: str, rounding: int) -> int:
    """FP32 and INT8 engines leave nothing to chance in how their weights are rounded."""
    return 0 if precision in ("fp32", "int8") else rounding
