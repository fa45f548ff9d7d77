"""Holds the fitted planes of a buffer beside the planes that the recipe asks for."""

from __future__ import annotations

from functools import cached_property
from typing import Callable, Sequence

import numpy as np

from trtdebug.causes.application.picture.reconstruction import Reconstruction
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.picture.tone import Plane, Tone

REVERSED = [2, 1, 0]
UNROUNDED_RMS = 0.1  # levels: with less left, the pixels were not even rounded differently
_LEAST_WEIGHT = 0.7  # of one colour in a plane, for the plane to count as that colour's


class ToneComparison:
    """`found` and `right` are the planes that could be fitted, and `shown` their numbers."""

    def __init__(self, scene: Scene, rebuilt: Reconstruction) -> None:
        self.scene, self.rebuilt, self.shown = scene, rebuilt, rebuilt.fitted
        self.found = [rebuilt.tone.planes[c] for c in self.shown]
        self.right = [scene.tone.planes[c] for c in self.shown]
        self.mixes = np.array([plane.mix for plane in self.found])

    @cached_property
    def mixed(self) -> bool:
        """Whether the planes hold other colours than the right ones in some order."""
        sources = [plane.source for plane in self.found]
        repeated = None not in sources and len(set(sources)) < len(sources)
        return repeated or any(
            found.mix != right.mix and None in (found.source, right.source)
            for found, right in zip(self.found, self.right)
        )

    @property
    def holds_chroma(self) -> bool:
        return bool((np.abs(self.mixes.sum(axis=1) - 1) > 1e-3).any())

    @property
    def hides_order(self) -> bool:
        return self.scene.gray and self.scene.channels == 3

    def channel_order(self) -> list[int] | None:
        """For each plane, the plane in which its colour belongs. None if each is in its place."""
        wanted = [plane.source for plane in self.scene.tone.planes]
        colours = self.mixes.argmax(axis=1).tolist()
        if None in wanted or len(set(colours)) < len(colours) or self.mixes.max(axis=1).min() < _LEAST_WEIGHT:
            return None
        order = {c: wanted.index(colour) for c, colour in zip(self.shown, colours)}
        if all(c == place for c, place in order.items()):
            return None
        return [order.get(c, REVERSED[c]) for c in range(3)]

    def swapped(self, order: Sequence[int]) -> list[Plane]:
        """The right planes, swapped after they were normalised."""
        return [self.scene.tone.planes[order[c]] for c in self.shown]

    def scaled_as(self, planes: Sequence[Plane], gain: float = 1, offset: float = 0) -> bool:
        """Whether the found planes scale pixels as these would scale `pixel * gain + offset`."""
        for found, ends, plane in zip(self.found, self._ends, planes):
            wanted = plane.gain * (gain * ends + offset) + plane.offset
            if not np.abs(found.gain * ends + found.offset - wanted).max() <= self._slack * abs(plane.gain):
                return False
        return True

    def alone(self, planes: Sequence[Plane]) -> Callable[[], np.ndarray]:
        """Makes the right tensor with these in place of the fitted planes."""
        changed = dict(zip(self.shown, planes))
        tone = Tone(tuple(changed.get(c, plane) for c, plane in enumerate(self.scene.tone.planes)))
        return lambda: self.scene.tensor(tone=tone)

    @cached_property
    def _ends(self) -> list[np.ndarray]:
        """For each plane, the dark and the bright level between which its fitted line can be trusted."""
        ends = []
        for plane in self.found:
            low, high = sorted([plane.level(plane.low), plane.level(plane.high)])
            ends.append(np.clip(np.percentile(self.scene.thumbnail @ plane.mix, (1, 99)), low, high))
        return ends

    @cached_property
    def _slack(self) -> float:
        """In levels. With whole-number means, or any rounding of pixels, one is lost for no fault."""
        loose = self.mixed or any(plane != plane.linear for plane in self.found)
        if self.rebuilt.error < UNROUNDED_RMS and not loose:
            return 0.25
        return 1.0 + 3 * loose + self.rebuilt.error * (1 if self.rebuilt.exact else 0.6)
