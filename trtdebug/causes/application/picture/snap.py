"""From a warp to whole pixels and a filter: the geometry that rebuilds the plane exactly, if one does."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Iterable, Iterator

import numpy as np

from trtdebug.causes.application.picture.geometry import Geometry
from trtdebug.causes.application.picture.placements import Placer, resized_twice
from trtdebug.causes.application.picture.register import Warp
from trtdebug.causes.application.picture.residual import ROUNDING_RMS
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.picture.tone import LEAST_MIDTONES, one_level, regress, unclamped
from trtdebug.preprocess.geometry import Placement, size_of

PERFECT_RMS = 0.12  # levels: FP16 stays under this

_POINTS = 8000
_COMMON_FILTERS = ("linear", "pil-bilinear", "nearest")
_WILD_LEVELS = 40  # no pixel counts for more, so that text on the frame does not choose the filter
_MOST_MOVES = 3  # a warp is within a pixel or two
_LEAST_FRACTION = 0.05  # of a pixel


class Snapper:
    """Tries geometries against one plane, which is NaN where nothing is known."""

    def __init__(self, scene: Scene, plane: np.ndarray) -> None:
        self.scene, self._placer = scene, Placer(scene, size_of(plane))
        known = np.flatnonzero(~np.isnan(plane))
        if known.size > _POINTS:
            known = known[np.sort(np.random.default_rng(0).integers(known.size, size=_POINTS))]
        self._y, self._x = np.divmod(known, plane.shape[1])
        self._values = plane[self._y, self._x]
        self._errors: dict[Geometry, float] = {}

    def error(self, geometry: Geometry) -> float:
        """What the best mix of colours leaves unexplained, in levels."""
        if geometry not in self._errors:
            self._errors[geometry] = self._measure(geometry)
        return self._errors[geometry]

    def nearest(self, placements: Iterable[Placement]) -> Geometry:
        """The one that fits best upright, with its best filter."""
        rough = min((Geometry(placement, "linear") for placement in placements), key=self.error)
        return min(
            (replace(rough, filter=name) for name in self._with_stated(*_COMMON_FILTERS)), key=self.error
        )

    def snap(self, warp: Warp) -> Geometry:
        near = sorted(dict.fromkeys(self._placer.near(warp)), key=self._placer.oddness)
        filters = self._with_stated(*_COMMON_FILTERS)
        best = self._best(replace(geometry, filter=filter) for filter in filters for geometry in near)
        best = self._descend(self._best([best], self._refiltered(best), self._refiltered(near[0])))
        if self.error(best) > ROUNDING_RMS:
            rare = self._best(
                resized_twice(near[0], self.scene.recipe.filter),
                self._placer.cropped_and_shifted(warp),
                self._between_pixels(near[0], warp),
                self._between_pixels(best, warp),
            )
            best = rare if self.error(rare) <= ROUNDING_RMS else self._plainest(near, best, warp)
        return self._with_stated_filter(self._unshifted(best))

    def _measure(self, geometry: Geometry) -> float:
        y, x, values = self._points(geometry)
        if values.size <= 20 or not values.std():
            return np.inf
        colours = self.scene.painter.canvas(geometry)[y, x].astype(np.float32)
        inner = unclamped(values)
        # Without its extremes, a drawing may have too few colours left to tell the channels apart.
        trusted = [inner] if inner.mean() > LEAST_MIDTONES else [inner, np.ones_like(inner)]
        return min(_levels_left(colours, values, mask) for mask in trusted)

    def _points(self, geometry: Geometry) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sampled values that show the picture, with their rows and columns before the shift."""
        rows, columns = geometry.seen.content
        y, x, rim = self._y - geometry.shift[0], self._x - geometry.shift[1], int(any(geometry.fraction))
        inside = (y >= rows.start + rim) & (y < rows.stop - rim)
        inside &= (x >= columns.start + rim) & (x < columns.stop - rim)
        return y[inside], x[inside], self._values[inside]

    def _best(self, *groups: Iterable[Geometry]) -> Geometry:
        """An odd geometry has to fit clearly better than a plain one."""
        tried = {}
        for geometry in itertools.chain(*groups):
            if self.error(geometry) < PERFECT_RMS:
                return geometry
            tried[geometry] = self.error(geometry) * (1 + 0.02 * self._placer.oddness(geometry))
        return min(tried, key=tried.__getitem__)

    def _descend(self, best: Geometry) -> Geometry:
        """Moves the edges a pixel at a time, while that helps."""
        for _ in range(_MOST_MOVES):
            if self.error(best) <= ROUNDING_RMS:
                break
            moved = self._best([best], self._placer.neighbours(best))
            if moved == best:
                break
            best = self._best([moved], self._refiltered(moved))
        return best

    def _plainest(self, near: list[Geometry], best: Geometry, warp: Warp) -> Geometry:
        """Under an unknown filter, a pixel more or less is no evidence of another size or place."""
        for geometry in near:
            close = np.abs(np.subtract(geometry.edges, warp.edges)).max() < 1.25
            if close and self._placer.oddness(geometry) < self._placer.oddness(best):
                plain = self._best(self._refiltered(geometry))
                if self.error(plain) < 2 * self.error(best):
                    return plain
        return best

    def _unshifted(self, geometry: Geometry) -> Geometry:
        """A shift leaves a strip unexplained. If the photo goes on there, it was cropped at another place."""
        if geometry.shift == (0, 0) or geometry.placement.padded:
            return geometry
        limit = min(1.2 * self.error(geometry), ROUNDING_RMS)
        others = self._placer.with_edges(geometry.turn, geometry.edges, geometry.filter)
        return next(
            (other for other in others if other.shift == (0, 0) and self.error(other) <= limit), geometry
        )

    def _with_stated_filter(self, geometry: Geometry) -> Geometry:
        """Filters that differ by no more than rounding are one filter."""
        stated = replace(geometry, filter=self.scene.recipe.filter, via=None)
        # A few wild pixels make both errors large, and a tenth of that would hide another filter.
        as_good = self.error(geometry) + 0.1 * min(self.error(geometry), ROUNDING_RMS)
        if stated == geometry or self.error(stated) <= as_good:
            return stated
        painter = self.scene.painter
        gap = np.abs(painter.canvas(stated).astype(np.float32) - painter.canvas(geometry))
        return stated if np.mean(gap > 1.5) < 1e-3 and self.error(stated) <= ROUNDING_RMS else geometry

    def _with_stated(self, *filters: str) -> list[str]:
        """The stated filter and then these, as far as the picture's type allows them."""
        wanted = dict.fromkeys((self.scene.recipe.filter, *filters))
        return [filter for filter in wanted if filter in self.scene.painter.filters]

    def _refiltered(self, geometry: Geometry) -> Iterator[Geometry]:
        return (replace(geometry, filter=filter) for filter in self.scene.painter.filters)

    def _between_pixels(self, geometry: Geometry, warp: Warp) -> Iterator[Geometry]:
        """Shifted by part of a pixel. Such a plane blends whole shifts, whose weights give the part."""
        apart = np.subtract(warp.edges, geometry.edges)
        y, x, values = self._points(replace(geometry, fraction=(0.5, 0.5)))
        if values.size < 50 or np.abs(apart[:2] + apart[2:]).max() / 2 > 1.5:
            return
        steps = np.array(list(itertools.product((-1, 0, 1), repeat=2)))
        for filter in self._with_stated("linear"):
            whole = replace(geometry, filter=filter)
            canvas = self.scene.painter.canvas(whole).astype(np.float32)
            plane = canvas @ regress(canvas[y, x], values).weights
            weights = regress(np.column_stack([plane[y - dy, x - dx] for dy, dx in steps]), values).weights
            down, across = np.round(weights @ steps / (weights.sum() or 1), 3)
            if max(abs(down), abs(across)) > _LEAST_FRACTION:
                yield replace(whole, fraction=(float(down), float(across)))


def _levels_left(colours: np.ndarray, values: np.ndarray, trusted: np.ndarray) -> float:
    """RMS over all values, of a mix that is fitted to the trusted ones and clamped to the values' range."""
    mix, offset, _ = regress(colours[trusted], values[trusted])
    off = np.clip(colours @ mix + offset, values.min(), values.max()) - values
    levels = np.minimum(np.abs(off) / one_level(colours[trusted], values[trusted]), _WILD_LEVELS)
    return float(np.sqrt(np.mean(levels**2)))
