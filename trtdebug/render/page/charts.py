"""The geometry of the page's plots, in a box 100 high that the browser stretches to any width."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

from trtdebug.render.pictures import Span, extremes
from trtdebug.report import LayerResult

_MOST_BARS, _MOST_POINTS = 240, 256
_DECADES = 9  # at most, under the largest error
_HIGHEST = 1e3  # past this, an error says nothing more than that it is junk


class Bar(NamedTuple):
    """`top` and `limit` are measured down from the top of the box."""

    layer: LayerResult
    error: float
    budget: float
    top: float
    limit: float
    state: str


class Chart(NamedTuple):
    title: str
    bars: list[Bar]
    ticks: list[tuple[float, str]]


class Trace(NamedTuple):
    """A vector as upright strokes. `broken` marks where it is NaN or infinite."""

    width: int
    strokes: str
    broken: str


class _Point(NamedTuple):
    layer: LayerResult
    error: float
    budget: float
    state: str


def layer_charts(layers: Sequence[LayerResult]) -> list[Chart]:
    if not layers:
        return []
    own = [_Point(r, r.error, r.budget, "ok" if r.ok else "bad") for r in layers]
    carried = [
        _Point(r, r.inherited, r.inherited_budget, "ok" if r.inherited <= r.inherited_budget else "carried")
        for r in layers
    ]
    return [_chart("Born in each layer", own), _chart("Accumulated up to each layer", carried)]


def _chart(title: str, points: Sequence[_Point]) -> Chart:
    """A bar stands for the worst of several layers where there are more than a screen can show."""
    step = math.ceil(len(points) / _MOST_BARS)
    runs = (points[start : start + step] for start in range(0, len(points), step))
    shown = [max(run, key=lambda point: (point.state != "ok", point.error)) for run in runs]
    sizes = [size for point in shown for size in (point.error, point.budget)]
    sizes = [min(size, _HIGHEST) for size in sizes if 0 < size < math.inf] or [1.0]
    high = math.ceil(math.log10(max(sizes)) + 0.05)
    low = max(math.floor(math.log10(min(sizes)) - 0.05), high - _DECADES)

    def depth(size: float) -> float:
        if not math.isfinite(size):
            return 0
        return round(min(max(100 * (high - math.log10(size)) / (high - low), 0), 98), 2) if size > 0 else 100

    bars = [
        Bar(layer, error, budget, depth(error), depth(budget), state) for layer, error, budget, state in shown
    ]
    powers = range(high, low - 1, -math.ceil((high - low) / 5))
    ticks = [(round(100 * (high - n) / (high - low), 2), f"1e{n}" if n else "1") for n in powers]
    return Chart(title, bars, ticks)


def trace(values: np.ndarray, limits: Span) -> Trace:
    """Each stroke rises to the greatest of the values that it stands for."""
    width = min(values.size, _MOST_POINTS)
    low, high = extremes(values.reshape(-1), width)
    with np.errstate(all="ignore"):
        tops = np.clip(99 - 95 * (high - limits[0]) / (limits[1] - limits[0] or 1), 0, 99)
    finite, side = np.isfinite(low) & np.isfinite(high), 0.8 if width < 64 else 1
    strokes = "".join(f"M{x} {tops[x]:.1f}h{side}V100h-{side}z" for x in np.flatnonzero(finite))
    return Trace(width, strokes, "".join(f"M{x} 0h1V100h-1z" for x in np.flatnonzero(~finite)))
