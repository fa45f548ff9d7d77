"""Finds the pictures in a tensor: which axes hold them, and whether the values really lie that way."""

from __future__ import annotations

import math
from typing import Iterator, NamedTuple

import numpy as np

LEAST_SIDE = 8
# The most common first.
_COLOR_CHANNELS = (3, 4, 1)
_PROBES = 1 << 14

# The most that neighbours differ in a picture, as a share of what distant values of one channel do.
_PICTURE = 0.6
# The share of the roughness that another reading must get under. Planes read as pixels are merely shrunk to
# a third, which is less than twice as rough; every other mistake breaks the rows.
_UNSHRUNK, _UNBROKEN = 0.8, 0.6


class Layout(NamedTuple):
    """How one picture lies in memory. `order` is "CHW" or "HWC"."""

    order: str
    channels: int
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = dict(zip("CHW", self[1:]))
        return tuple(sizes[axis] for axis in self.order)

    @property
    def is_picture(self) -> bool:
        """As opposed to a vector, or a table with a few values in each row."""
        return min(self.height, self.width) >= LEAST_SIDE

    @property
    def is_color(self) -> bool:
        return self.is_picture and self.channels in (3, 4)

    def planes(self, values: np.ndarray) -> np.ndarray:
        """Batch x channels x height x width."""
        batch = values.reshape(-1, *self.shape)
        return batch if self.order == "CHW" else batch.transpose(0, 3, 1, 2)


class Roughness(NamedTuple):
    """How much two values of a channel differ, on average: side by side, one above the other, far apart."""

    across: float
    down: float
    far: float

    @property
    def near(self) -> float:
        return (self.across + self.down) / 2

    @property
    def is_smooth(self) -> bool:
        return self.near < _PICTURE * self.far


def declared_layout(values: np.ndarray, order: str | None = None) -> Layout:
    """What the shape says. Leading axes are the batch, and a vector is one row."""
    sizes = [size for size in values.shape if size > 1]
    if len(sizes) < 2:
        return Layout("CHW", 1, 1, values.size)
    if values.ndim < 3:
        return Layout("CHW", 1, *sizes)
    first, middle, last = values.shape[-3:]
    planar, interleaved = Layout("CHW", first, middle, last), Layout("HWC", last, first, middle)
    if order:
        return planar if order == "CHW" else interleaved
    if len(sizes) == 2:
        return Layout("CHW", 1, *sizes)
    if middle == last == 1:
        return Layout("CHW", 1, 1, first)
    for channels in _COLOR_CHANNELS:
        for layout in (planar, interleaved):
            if layout.channels == channels and layout.is_picture:
                return layout
    if (middle == last) != (first == middle):  # the two equal axes are the sides
        return planar if middle == last else interleaved
    if values.ndim > 4 and planar.is_picture:  # the frames of a video or the slices of a volume
        return planar
    smoother = roughness(values, interleaved).near < _UNBROKEN * roughness(values, planar).near
    return interleaved if smoother else planar


def likelier_layout(values: np.ndarray, declared: Layout) -> Layout | None:
    """Another reading of the same values that makes a clearly smoother picture, if there is one."""
    if min(declared.height, declared.width) < 2 * LEAST_SIDE:
        return None
    orders = ("CHW", "HWC") if declared.channels > 1 else (declared.order,)
    sides = dict.fromkeys([(declared.height, declared.width), (declared.width, declared.height)])
    readings = [Layout(order, declared.channels, *size) for order in orders for size in sides]
    best, given = _smoothest(values, readings), roughness(values, declared)
    if best is None:
        return None
    found = roughness(values, best)
    if (declared.order, best.order) == ("HWC", "CHW") and best.width == declared.width:
        return best if found.near < _UNSHRUNK * given.near and found.down < given.down else None
    # Rows that already line up rule out a broken reading: the rest is a pattern, such as a Bayer mosaic's.
    broken = found.down < _UNBROKEN * given.down and not _rows_line_up(values, declared)
    return best if broken and found.near < _UNSHRUNK * given.near else None


def guessed_layout(values: np.ndarray) -> Layout | None:
    """The one picture that flat values make, if they make one."""
    readings = [
        Layout(order, channels, *size)
        for order, channels in (("HWC", 3), ("HWC", 4), ("CHW", 1), ("CHW", 3))
        for size in _factorings(values.size / channels)
    ]
    best = _smoothest(values, readings)
    if best is None or not _rows_line_up(values, best):
        return None
    if best.order == "HWC":
        return best
    # Three planes are as smooth as one that is three times as tall, but they have their edges in common.
    rows = values.size // best.width
    stacked = Layout("CHW", 3, rows // 3, best.width)
    return stacked if rows % 3 == 0 and _share_edges(values, stacked) else Layout("CHW", 1, rows, best.width)


def roughness(values: np.ndarray, layout: Layout) -> Roughness:
    planes, (channel, y, x) = layout.planes(values)[0], _probes(layout)
    here = planes[channel, y, x]
    right, below = np.minimum(x + 1, layout.width - 1), np.minimum(y + 1, layout.height - 1)
    others = planes[channel, y, right], planes[channel, below, x], planes[channel, y[::-1], x[::-1]]
    return Roughness(*(_mean_gap(here, other) for other in others))


def _smoothest(values: np.ndarray, readings: list[Layout]) -> Layout | None:
    interleaved = any(_in_groups(values, size) for size in {r.channels for r in readings if r.order == "HWC"})
    scores = {r: roughness(values, r) for r in readings if r.order == "HWC" or not interleaved}
    smooth = [reading for reading, score in scores.items() if score.is_smooth]
    return min(smooth, key=lambda reading: scores[reading].near, default=None)


def _in_groups(values: np.ndarray, size: int) -> bool:
    """Whether values come in runs of equal ones, as gray pixels do. Read as planes, those look smoother."""
    if size not in (3, 4):
        return False
    pixels = values.reshape(-1, size)
    first = np.random.default_rng(0).integers(len(pixels) - 1, size=_PROBES)
    within = _mean_gap(pixels[first, 0], pixels[first, 1])
    return within < _mean_gap(pixels[first, 2], pixels[first + 1, 0]) / 3


def _rows_line_up(values: np.ndarray, layout: Layout) -> bool:
    """Whether a row is more like the next one as it lies than moved an eighth of the width aside."""
    planes, (channel, y, x) = layout.planes(values)[0], _probes(layout)
    here, below = planes[channel, y, x], np.minimum(y + 1, layout.height - 1)

    def gap(aside: int) -> float:
        """At the best of a few steps, so that a fine pattern over the picture does not count."""
        steps = range(aside - 1, aside + 3)
        return min(_mean_gap(here, planes[channel, below, (x + step) % layout.width]) for step in steps)

    return gap(0) < _UNBROKEN * gap(max(layout.width // 8, 4))


def _share_edges(values: np.ndarray, layout: Layout) -> bool:
    planes, (_, y, x) = layout.planes(values)[0], _probes(layout)
    with np.errstate(all="ignore"):
        steps = planes[:2, y, x].astype(np.float64) - planes[:2, y, np.maximum(x - 1, 0)]
        return bool(np.corrcoef(np.abs(steps))[0, 1] > 0.5)


def _probes(layout: Layout) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    return [generator.integers(size, size=_PROBES) for size in layout[1:]]


def _mean_gap(first: np.ndarray, second: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        gaps = np.abs(first.astype(np.float64) - second)
        gaps = gaps[np.isfinite(gaps)]
        return float(gaps.mean()) if gaps.size else math.inf


def _factorings(area: float) -> Iterator[tuple[int, int]]:
    """Heights and widths, up to four to one."""
    for short in range(max(int(math.sqrt(area) / 2), 2 * LEAST_SIDE), int(math.sqrt(area)) + 1):
        if area % short == 0:
            yield from dict.fromkeys([(short, int(area) // short), (int(area) // short, short)])
