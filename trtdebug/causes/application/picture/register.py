"""Finds where the picture lies in one observed plane, whatever its colour and range.

Correlation of thumbnails proposes a place, and Gauss-Newton steps refine it to a fraction of a pixel.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Iterable, Sequence

import numpy as np

from trtdebug.causes.application.picture.geometry import Geometry, Turn
from trtdebug.causes.application.picture.tone import Regression, regress
from trtdebug.preprocess.geometry import opencv, size_of
from trtdebug.preprocess.recipe import Size

_SEARCH_SIDE = 48
# Each stage: the side of a square with the scaled plane's area, and the most steps taken there.
_ROUGH_STAGE = (48, 10)
_FINE_STAGES = ((112, 4), (288, 3))
_POINTS = 6000
_HOPELESS = 0.35  # of the contrast, if it is not falling either
_LEAST_FOLLOWING = 0.3  # of the contrast: a fit with less has only found an even background
_ALIKE = 0.8  # the correlation of two colours' detail
_LARGEST_SOURCE = 1024


@dataclass(frozen=True)
class Warp:
    """The turned picture, `height` by `width`, with its corner at `top`, `left` of the plane."""

    turn: Turn
    top: float
    left: float
    height: float
    width: float

    @classmethod
    def of(cls, geometry: Geometry) -> Warp:
        top, left, bottom, right = geometry.edges
        return cls(geometry.turn, top, left, bottom - top, right - left)

    @property
    def edges(self) -> tuple[float, float, float, float]:
        return self.top, self.left, self.top + self.height, self.left + self.width


class Source:
    """The picture at whatever scale a search asks for."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.size = size_of(pixels)
        ratio = min(_LARGEST_SOURCE / max(self.size), 1)
        self._pyramid = [_scaled(pixels, _size_times(self.size, ratio)).astype(np.float32)]
        while min(size_of(self._pyramid[-1])) > 32:
            self._pyramid.append(_scaled(self._pyramid[-1], _size_times(size_of(self._pyramid[-1]), 0.5)))
        self._features: dict[Size, list[np.ndarray]] = {}
        self.at = lru_cache(16)(self._at)

    def _at(self, size: Size) -> np.ndarray:
        larger = [level for level in self._pyramid if min(np.divide(size_of(level), size)) >= 1.5]
        return _scaled(larger[-1] if larger else self._pyramid[0], size)

    def features(self, size: Size) -> list[np.ndarray]:
        """Of red and of blue: a first plane holds one of them, or a mix. Mostly one serves for both."""
        if size not in self._features:
            small = self.at(size)
            red, blue = (_detail(small[..., colour]) for colour in (0, 2))
            alike = np.vdot(red, blue) >= _ALIKE * np.linalg.norm(red) * np.linalg.norm(blue) > 0
            self._features[size] = [(red + blue) / 2] if alike else [red, blue]
        return self._features[size]


class Registration:
    """Locates the source in one plane, which is NaN where nothing is known."""

    def __init__(self, source: Source, plane: np.ndarray) -> None:
        self.source, self.plane = source, plane
        known = plane[~np.isnan(plane)]
        self._side = np.sqrt(max(known.size, 1))
        low, high = np.percentile(known[:: known.size // 5000 + 1], (0.2, 99.8)) if known.size else (0, 0)
        self._clipped = (np.clip(plane, low, high) - np.float32(low)) / np.float32(high - low or 1)
        # Where values pile up at an end of their range they were clamped, and no longer follow the picture.
        self._clamped_ends = [end for end in (0, 1) if np.sum(self._clipped == end) > 0.1 * known.size]
        self._thumbnails: dict[int, np.ndarray] = {}

    def search(self, sizes: Iterable[tuple[Turn, Sequence[float]]], most: int = 3) -> list[Warp]:
        """The likeliest places for the picture, at each of these turns and sizes."""
        small = self._thumbnail(_SEARCH_SIDE)
        ratio = np.divide(size_of(small), size_of(self.plane))
        template, found = _detail(small), []
        for turn, size in sizes:
            scaled = _size_times(size, ratio)
            for features in self.source.features(turn.size(scaled)):
                score, peak = _best_match(features, template, turn)
                top, left = (np.divide(scaled, 2) - peak) / ratio - np.divide(size, 2)
                found.append((score, Warp(turn, top, left, *size)))
        found.sort(key=lambda pair: -pair[0])
        return list(dict.fromkeys(warp for _, warp in found))[:most]

    def rough(self, warp: Warp) -> tuple[Warp, float]:
        """The nearest better warp on thumbnails, and the share of their typical contrast that it misses."""
        return self._descend(warp, *_ROUGH_STAGE)

    def fine(self, warp: Warp) -> Warp:
        for side, steps in _FINE_STAGES:
            warp = self._descend(warp, side, steps)[0]
        return warp

    def rendered(self, warp: Warp, size: Size) -> np.ndarray:
        """The plane's area at `size`, as the warp fills it. NaN outside the picture."""
        cv2, ratio = opencv(), np.divide(size, size_of(self.plane))
        wanted = np.multiply((warp.height, warp.width), ratio)
        image = np.ascontiguousarray(warp.turn.apply(self.source.at(warp.turn.size(_size_times(wanted, 1)))))
        zoom = wanted / size_of(image)
        top, left = np.multiply((warp.top, warp.left), ratio) + (zoom - 1) / 2
        matrix = np.array([[zoom[1], 0, left], [0, zoom[0], top]])
        canvas = cv2.warpAffine(image, matrix, size[::-1], borderMode=cv2.BORDER_REPLICATE)
        edges = np.rint(np.multiply(warp.edges, np.tile(ratio, 2)))
        top, left, bottom, right = np.maximum(edges, 0).astype(int)
        canvas[:top] = canvas[bottom:] = canvas[:, :left] = canvas[:, right:] = np.nan
        return canvas

    def _thumbnail(self, side: int) -> np.ndarray:
        if side not in self._thumbnails:
            size = _size_times(size_of(self.plane), min(side / self._side, 1))
            self._thumbnails[side] = _scaled(self._clipped, size)
        return self._thumbnails[side]

    def _descend(self, warp: Warp, side: int, steps: int) -> tuple[Warp, float]:
        observed = _blurred(self._thumbnail(side))
        if len(self._clamped_ends) == 1:
            observed[np.abs(observed - self._clamped_ends[0]) < 0.03] = np.nan
        ratio, missed = np.divide(size_of(observed), size_of(self.plane)), 1.0
        for done in range(steps):
            before = missed
            change, missed = _step(observed, _blurred(self.rendered(warp, size_of(observed))))
            stuck = done > 1 and missed > max(_HOPELESS, 0.93 * before)
            if change is None or stuck or np.abs(change[2:]).max() > 0.3:
                return warp, 1.0
            move, grow = change[:2] / ratio, 1 + change[2:]
            centre = np.divide(size_of(self.plane), 2)
            top, left = centre + ((warp.top, warp.left) - centre) * grow + move
            warp = replace(warp, top=top, left=left, height=warp.height * grow[0], width=warp.width * grow[1])
            if np.abs(change * (1, 1, side / 2, side / 2)).max() < 0.02:
                break
        return warp, missed


def _best_match(features: np.ndarray, template: np.ndarray, turn: Turn) -> tuple[float, np.ndarray]:
    """The best correlation, and where the template's corner then lies on the turned features."""
    cv2, upright = opencv(), np.ascontiguousarray(turn.undo(template))
    dy, dx = (max(side // 2, side - room + 1) for side, room in zip(upright.shape, features.shape))
    padded = cv2.copyMakeBorder(features, dy, dy, dx, dx, cv2.BORDER_CONSTANT)
    scores = turn.apply(np.abs(cv2.matchTemplate(padded, upright, cv2.TM_CCORR)))
    peak = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores.max()), np.subtract(peak, turn.size((dy, dx)))


def _step(observed: np.ndarray, rendered: np.ndarray) -> tuple[np.ndarray | None, float]:
    """The move and growth, down and across, that bring `rendered` closer. Outliers count for little."""
    valid = np.zeros(observed.shape, bool)
    shown = ~np.isnan(rendered[..., 0])
    valid[1:-1, 1:-1] = shown[2:, 1:-1] & shown[:-2, 1:-1] & shown[1:-1, 2:] & shown[1:-1, :-2]
    y, x = (places[:: places.size // _POINTS + 1] for places in np.nonzero(valid & ~np.isnan(observed)))
    values, colours = observed[y, x], rendered[y, x]
    if y.size < 40 or not values.std():
        return None, 1.0
    mix, offset, _ = _robust_mix(colours, values)
    down = (rendered[y + 1, x] - rendered[y - 1, x]) @ mix / 2
    across = (rendered[y, x + 1] - rendered[y, x - 1]) @ mix / 2
    off = values - colours @ mix - offset
    spread = float(values.std())
    slope = np.hypot(down, across)
    weight = 1 / np.sqrt(1 + (off / (3 * _quantile(np.abs(off), 0.5) + slope + 0.01 * spread)) ** 4)
    dy, dx = y + 0.5 - observed.shape[0] / 2, x + 0.5 - observed.shape[1] / 2
    columns = np.column_stack([-down, -across, -down * dy, -across * dx, colours / 255, np.ones(y.size)])
    columns *= weight[:, None]
    change = np.linalg.lstsq(columns.T @ columns, columns.T @ (off * weight), rcond=1e-10)[0]
    # Flat areas fit under any warp, so the measure is taken where the plane has edges.
    busy = slope >= _quantile(slope, 0.6)
    contrast = float(values[busy].std()) or spread
    if (colours[busy] @ mix).std() < _LEAST_FOLLOWING * contrast:
        return change[:4], 1.0
    return change[:4], _quantile(np.abs(off[busy]), 0.6) / contrast


def _robust_mix(colours: np.ndarray, values: np.ndarray) -> Regression:
    """Fitted again, twice, to the values that lie closest."""
    fit = regress(colours, values)
    for _ in range(2):
        off = np.abs(values - colours @ fit.weights - fit.offset)
        close = off <= 2 * _quantile(off, 0.5)
        fit = regress(colours[close], values[close])
    return fit


def _quantile(values: np.ndarray, share: float) -> float:
    """Ten times faster than np.quantile, which would take most of a search's time."""
    place = int(share * values.size)
    return float(np.partition(values, place)[place])


def _size_times(size: Sequence[float] | np.ndarray, ratio: float | np.ndarray) -> Size:
    height, width = np.maximum(np.rint(np.multiply(size, ratio)), 1)
    return int(height), int(width)


def _scaled(image: np.ndarray, size: Size) -> np.ndarray:
    cv2 = opencv()
    shrinks = size[0] < image.shape[0] or size[1] < image.shape[1]
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def _blurred(image: np.ndarray) -> np.ndarray:
    return opencv().GaussianBlur(image, (3, 3), 0)


def _detail(plane: np.ndarray) -> np.ndarray:
    """Detail of even strength, so that no one bright edge decides a correlation. 0 where nothing is known."""
    blur = opencv().GaussianBlur
    plane = plane.astype(np.float32, copy=False)
    detail = np.nan_to_num(_blurred(plane) - blur(plane, (7, 7), 2.0))
    energy = blur(detail**2, (11, 11), 3.0)
    return detail / np.sqrt(energy + np.float32(0.2 * energy.mean() + 1e-12))
