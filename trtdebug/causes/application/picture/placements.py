"""The whole-pixel geometries that an application could have used to put a picture about where it lies."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from typing import Iterator

import numpy as np

from trtdebug.causes.application.picture.geometry import UPRIGHT, Edges, Geometry, Turn
from trtdebug.causes.application.picture.register import Warp
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.preprocess.geometry import Placement, place
from trtdebug.preprocess.recipe import Recipe, Size

_IMAGENET_CROP = 224 / 256
_VIDEO_SIZES = ((1080, 1920), (720, 1280), (480, 640))
_LARGEST_VIA = 4e6  # pixels
# Steps of the top, left, bottom and right edges: one edge alone, or two so that the size stays.
_MOVES = [move for move in itertools.product((0, -1, 1), repeat=4) if sum(map(abs, move)) == 1]
_MOVES += [(1, 0, 1, 0), (-1, 0, -1, 0), (0, 1, 0, 1), (0, -1, 0, -1)]


def usual_placements(recipe: Recipe, source: Size, canvas: Size) -> list[Placement]:
    """The recipe's own first."""
    box = round(canvas[0] / _IMAGENET_CROP), round(canvas[1] / _IMAGENET_CROP)
    others = [
        Recipe(),
        Recipe("crop"),
        Recipe("crop", resize=box),
        Recipe(resize=box),
        *(Recipe("letterbox", anchor=anchor) for anchor in ("center", "corner")),
    ]
    return list(dict.fromkeys(place(way, source, canvas) for way in (recipe, *others)))


def resized_twice(geometry: Geometry, stated_filter: str) -> Iterator[Geometry]:
    """Through the size of a video pipeline, or half or double the size."""
    scaled = [
        (max(int(height * by), 1), max(int(width * by), 1))
        for height, width in (geometry.placement.source, geometry.placement.resized)
        for by in (0.5, 2)
    ]
    for via in (*_VIDEO_SIZES, *(size for size in scaled if math.prod(size) < _LARGEST_VIA)):
        for filter in dict.fromkeys(("linear", "nearest", stated_filter)):
            yield replace(geometry, via=via, filter=filter)


@dataclass
class Placer:
    """Proposes geometries for a scene's picture on a canvas."""

    scene: Scene
    canvas: Size

    def oddness(self, geometry: Geometry) -> int:
        """How unlikely it is that an application does this. 0 for the recipe's own geometry."""
        found, usual = geometry.placement, self._usual_beside(geometry)
        odd = [found != usual[0], found not in usual, self.is_freely_sized(geometry)]
        return 2 * sum(odd) + 5 * (geometry.shift != (0, 0)) + (geometry.filter != self.scene.recipe.filter)

    def is_freely_sized(self, geometry: Geometry) -> bool:
        """Whether the picture is resized to a size that no usual fit gives."""
        return geometry.placement.resized not in [p.resized for p in self._usual_beside(geometry)]

    def near(self, warp: Warp) -> Iterator[Geometry]:
        """With the stated filter."""
        for height, width in self._sizes_near(warp):
            tops = _either_side(warp.top + (warp.height - height) / 2)
            lefts = _either_side(warp.left + (warp.width - width) / 2)
            for top, left in itertools.product(tops, lefts):
                edges = top, left, top + height, left + width
                yield from self.with_edges(warp.turn, edges, self.scene.recipe.filter)
        for turn, late in dict.fromkeys([(warp.turn, False), (UPRIGHT, warp.turn != UPRIGHT)]):
            stated = self.scene.geometry(turn, warp.turn.size(self.canvas) if late else self.canvas)
            stated = replace(stated, turn=warp.turn, late=late)
            if np.allclose(stated.edges, warp.edges, atol=3):
                yield stated
        yield from self._cropped_first(warp)

    def with_edges(self, turn: Turn, edges: Edges, filter: str) -> Iterator[Geometry]:
        """The ways to get the picture to these edges: turned early or late, placed there or shifted there."""
        top, left, bottom, right = edges
        whole = self._source(turn)
        even = max(whole[0] // 2 * 2, 1), max(whole[1] // 2 * 2, 1)  # DeepStream drops an odd row and column
        for source in dict.fromkeys([whole, even]):
            seen = Placement(source, (bottom - top, right - left), top, left, self.canvas)
            for late in dict.fromkeys([False, turn != UPRIGHT]):
                for placement in self._intended(turn.unmoved(seen) if late else seen):
                    geometry = Geometry(placement, filter, turn, late)
                    yield replace(geometry, shift=(top - geometry.seen.top, left - geometry.seen.left))

    def neighbours(self, geometry: Geometry) -> Iterator[Geometry]:
        """One pixel larger, smaller or further along."""
        for move in _MOVES:
            if self.scene.cuts_first(geometry):
                crop = _box(np.array(geometry.origin), np.array(geometry.placement.source))
                yield from self._cropped(geometry.turn, crop + move, geometry.filter)
                continue
            top, left, bottom, right = (edge + step for edge, step in zip(geometry.edges, move))
            if bottom > top and right > left:
                yield from self.with_edges(geometry.turn, (top, left, bottom, right), geometry.filter)

    def cropped_and_shifted(self, warp: Warp) -> Iterator[Geometry]:
        """A centre crop of the source, resized to the canvas with any filter, and then shifted."""
        source = np.array(self._source(warp.turn))
        zoom = (warp.height, warp.width) / source
        size = np.rint(self.canvas / zoom)
        corner = (source - size) // 2
        if corner.min() < 0:
            return
        dy, dx = np.rint((warp.top, warp.left) + corner * zoom)
        for filter in self.scene.painter.filters:
            for geometry in self._cropped(warp.turn, _box(corner, size), filter):
                yield replace(geometry, shift=(int(dy), int(dx)))

    def _source(self, turn: Turn) -> Size:
        return turn.size(self.scene.size_of_source)

    def _usual(self, turn: Turn, canvas: Size) -> list[Placement]:
        return usual_placements(self.scene.recipe, self._source(turn), canvas)

    def _usual_beside(self, geometry: Geometry) -> list[Placement]:
        return self._usual(UPRIGHT if geometry.late else geometry.turn, geometry.placement.canvas)

    def _sizes_near(self, warp: Warp) -> list[Size]:
        """The usual sizes that the warp may stand for, and then its own."""
        usual = [p.resized for p in self._usual(warp.turn, self.canvas)]
        usual += [warp.turn.size(p.resized) for p in self._usual(UPRIGHT, warp.turn.size(self.canvas))]
        near = [size for size in usual if np.allclose(size, (warp.height, warp.width), rtol=0.004, atol=1.6)]
        return list(dict.fromkeys([*near, (max(round(warp.height), 1), max(round(warp.width), 1))]))

    def _intended(self, placed: Placement) -> list[Placement]:
        """The placement itself if someone could have meant it, and the nearest anchored one."""
        recipe, spare = self.scene.recipe, np.subtract(placed.canvas, placed.resized)
        anchors = [recipe.anchor, *(["center", "corner"] if spare.max() > 0 else [])]
        ways = [replace(recipe, fit="stretch", resize=placed.resized, size=None, anchor=a) for a in anchors]
        anchored = [replace(place(way, placed.source, placed.canvas), source=placed.source) for way in ways]

        def distance(other: Placement) -> int:
            pixels = abs(other.top - placed.top) + abs(other.left - placed.left)
            return pixels if other == anchored[0] else 4 * pixels  # the recipe's own anchor is likelier

        nearest = min(anchored, key=distance)
        meant = all(map(_could_be_meant, (placed.top, placed.left), spare))
        return list(dict.fromkeys([placed, nearest] if meant else [nearest]))

    def _cropped_first(self, warp: Warp) -> Iterator[Geometry]:
        """A crop of the source, resized to the canvas."""
        source = np.array(self._source(warp.turn))
        whole = _box(np.zeros(2), source)
        zoom = np.tile((warp.height, warp.width) / source, 2)
        shown = ((0, 0, *self.canvas) - np.tile((warp.top, warp.left), 2)) / zoom  # in pixels of the source
        reach = 1 + 0.7 / zoom
        inside = (shown > -reach).all() and (shown < np.tile(source, 2) + reach).all()
        if not inside or np.abs(shown - whole).max() <= 2 * reach.max():
            return
        largest = min(source / self.canvas)
        sizes = [np.rint(shown[2:] - shown[:2])]
        sizes += [np.floor(np.multiply(self.canvas, share * largest) + 1e-6) for share in (1, _IMAGENET_CROP)]
        centred = [_box((source - size) // 2, size) for size in sizes]
        for crop in (*(box for box in centred if (np.abs(box - shown) < reach).all()), np.rint(shown)):
            yield from self._cropped(warp.turn, crop, self.scene.recipe.filter)

    def _cropped(self, turn: Turn, crop: np.ndarray, filter: str) -> Iterator[Geometry]:
        """One geometry, or none if the crop misses the picture."""
        top, left, bottom, right = (int(edge) for edge in np.clip(crop, 0, np.tile(self._source(turn), 2)))
        if bottom > top and right > left:
            placement = Placement((bottom - top, right - left), self.canvas, 0, 0, self.canvas)
            yield Geometry(placement, filter, turn, origin=(top, left))


def _box(corner: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.concatenate([corner, corner + size])


def _could_be_meant(offset: int, spare: int) -> bool:
    """A crop may lie anywhere. Padding is on one side, or split between both."""
    return spare <= offset <= 0 if spare <= 0 else offset in (0, spare // 2, (spare + 1) // 2, spare)


def _either_side(position: float) -> range:
    """Nearest-neighbour sampling moves a picture by up to half a pixel of the source."""
    return range(math.ceil(position - 0.95), math.floor(position + 0.95) + 1)
