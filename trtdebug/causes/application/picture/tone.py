"""How pixels become values: which colours each plane holds, at what gain and offset, and how it saturates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trtdebug.preprocess.recipe import Recipe
from trtdebug.preprocess.values import gain_and_offset

LUMA = np.array([0.299, 0.587, 0.114])
_FEWEST_VALUES = 12
LEAST_MIDTONES = 0.7  # of the values; a photo has nearly all
# In pixel levels.
_LEAST_MIXING = 0.55  # a free mix has two more numbers, with which it can fit this much of the rounding
_LEAST_CLAMPING = 2.5
_LEAST_WRAPPING = 4


class Regression(NamedTuple):
    weights: np.ndarray
    offset: float
    error: float  # RMS


@dataclass(frozen=True)
class Plane:
    """`pixel @ mix * gain + offset`, clamped to `low` and `high` or wrapped to start at `wraps_from`."""

    mix: tuple[float, ...]
    gain: float
    offset: float
    low: float = -np.inf
    high: float = np.inf
    wraps_from: float | None = None

    @property
    def source(self) -> int | None:
        """The one colour that it holds."""
        return self.mix.index(1) if sorted(self.mix) == [0, 0, 1] else None

    @property
    def wraps(self) -> bool:
        return self.wraps_from is not None

    @property
    def linear(self) -> Plane:
        return Plane(self.mix, self.gain, self.offset)

    def level(self, value: float) -> float:
        """The pixel level that gives this value."""
        return (value - self.offset) / self.gain

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        levels = pixels[..., self.source] if self.source is not None else pixels @ np.array(self.mix, "f4")
        values = levels.astype(np.float32) * np.float32(self.gain) + np.float32(self.offset)
        if self.wraps_from is not None:
            half_level, period = abs(self.gain) / 2, 256 * abs(self.gain)
            return (values - self.wraps_from + half_level) % period + self.wraps_from - half_level
        return values if self == self.linear else np.clip(values, self.low, self.high)


@dataclass(frozen=True)
class Tone:
    """The colour and the normalisation of every plane of a tensor."""

    planes: tuple[Plane, ...]

    @property
    def gain(self) -> np.ndarray:
        return np.array([plane.gain for plane in self.planes])

    @property
    def offset(self) -> np.ndarray:
        return np.array([plane.offset for plane in self.planes])

    @property
    def mixes_freely(self) -> bool:
        return any(plane.source is None and plane.mix != tuple(LUMA) for plane in self.planes)

    @property
    def plain(self) -> bool:
        """Whether each plane is a line through one colour, or through gray."""
        return not self.mixes_freely and all(plane == plane.linear for plane in self.planes)

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        return np.stack([plane.apply(pixels) for plane in self.planes]).transpose(1, 2, 0)


def tone_of(recipe: Recipe, channels: int) -> Tone:
    gain, offset = gain_and_offset(recipe, channels)
    colours = np.eye(3)[:: -1 if recipe.color == "bgr" else 1]
    mixes = [LUMA] * channels if recipe.color == "gray" else colours
    return Tone(
        tuple(Plane(tuple(map(float, m)), float(g), float(o)) for m, g, o in zip(mixes, gain, offset))
    )


def fit_plane(pixels: np.ndarray, values: np.ndarray, expected: Plane) -> Plane | None:
    """The plane that turns these pixels (n x RGB) into these values. None if the values ignore the pixels."""
    if len(values) < _FEWEST_VALUES:
        return None
    if pixels.std(axis=0).max() < 1:  # one colour shows no gain
        return replace(expected, offset=expected.offset + float(np.median(values - expected.apply(pixels))))
    plane = _clamped(pixels, values, expected)
    error = np.inf if plane is None else _error(plane, pixels, values)
    wrapped = _wrapped(pixels, values, expected) if error > _LEAST_WRAPPING else None
    return wrapped if wrapped and _error(wrapped, pixels, values) < 0.5 * error else plane


def unclamped(values: np.ndarray) -> np.ndarray:
    """Which values cannot have been clamped. All, if that would leave too few."""
    inner = (values > values.min()) & (values < values.max())
    enough = (
        inner.sum() > max(4 * _FEWEST_VALUES, 0.01 * len(values))
        and values[inner].std() > 0.05 * values.std()
    )
    return inner if enough else np.ones_like(inner)


def unwrapped(pixels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Values that wrapped around as uint8 does, lifted back onto a line.

    Taken as angles, such values and their pixels are a fixed phase apart.
    """
    period = float(np.ptp(values)) * 256 / 255 or 1.0
    turns = values[:, None] / period - pixels / 256
    phases = np.exp(2j * np.pi * turns[:: len(turns) // 2000 + 1]).mean(axis=0)
    colour = int(np.abs(phases).argmax())
    laps = np.rint(turns[:, colour] - np.angle(phases[colour]) / (2 * np.pi))
    return values - (laps * period).astype(np.float32)


def regress(columns: np.ndarray, values: np.ndarray) -> Regression:
    """A least-squares fit. Columns that repeat each other share a weight."""
    centre, mean = columns.mean(axis=0, dtype=np.float64), float(values.mean(dtype=np.float64))
    x, y = columns - centre, values - np.float64(mean)
    weights = np.linalg.lstsq(x.T @ x, x.T @ y, rcond=1e-9)[0]
    return Regression(
        weights, mean - float(centre @ weights), float(np.sqrt(np.mean((y - x @ weights) ** 2)))
    )


def one_level(pixels: np.ndarray, values: np.ndarray) -> float:
    """About how much one pixel level changes the values, before any gain is fitted."""
    return float(values.std()) / max(float(pixels.std(axis=0).mean()), 1e-3)


def levels_off(plane: Plane, pixels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many levels each value is off. One level across the point where values wrap is still one."""
    levels = (values - plane.apply(pixels)) / np.float32(abs(plane.gain))
    return (levels + 128) % 256 - 128 if plane.wraps else levels


def _error(plane: Plane, pixels: np.ndarray, values: np.ndarray) -> float:
    """RMS, in levels."""
    return float(np.sqrt(np.mean(levels_off(plane, pixels, values) ** 2)))


def _clamped(pixels: np.ndarray, values: np.ndarray, expected: Plane) -> Plane | None:
    """A line, with a limit at each end where values pile up that should lie well beyond it."""
    inner = unclamped(values)
    plane = _linear(pixels[inner], values[inner], expected)
    if plane is None:
        return None
    wanted = plane.apply(pixels)
    margin = abs(plane.gain) * (_LEAST_CLAMPING + 3 * _error(plane, pixels[inner], values[inner]))
    low, high = float(values.min()), float(values.max())
    if np.count_nonzero((values == low) & (wanted < low - margin)) >= 3:
        plane = replace(plane, low=low)
    if np.count_nonzero((values == high) & (wanted > high + margin)) >= 3:
        plane = replace(plane, high=high)
    # Without its black and white, a drawing has only edges left, whose gain depends on the filter.
    if plane == plane.linear and inner.mean() < LEAST_MIDTONES:
        return _linear(pixels, values, expected) or plane
    return plane


def _wrapped(pixels: np.ndarray, values: np.ndarray, expected: Plane) -> Plane | None:
    plane = _linear(pixels, unwrapped(pixels, values), expected)
    # A wrap at either end of the pixels' range merely takes white for black.
    if plane is None or not _LEAST_WRAPPING < plane.level(values.min()) % 256 < 256 - _LEAST_WRAPPING:
        return None
    # Half a lap fits both ways. A subtracted mean is then likelier than an added one, or one over 255.
    likely_mean = expected.level(0) + np.clip(64 - expected.level(0), -8, 8)
    laps = round((plane.level(0) - likely_mean) / 256)
    return replace(plane, offset=plane.offset + laps * 256 * plane.gain, wraps_from=float(values.min()))


def _linear(pixels: np.ndarray, values: np.ndarray, expected: Plane) -> Plane | None:
    """The simplest mix that fits: the expected one, another single colour, gray, or any."""
    if not values.std():
        return None
    level = one_level(pixels, values)
    error, plane = _usual_mix(pixels, values, expected, level)
    free = regress(pixels, values)
    free_error = free.error / level
    if error**2 - free_error**2 > _LEAST_MIXING**2 and free_error < 0.9 * error:
        # A matrix that keeps gray has rows that sum to 1. One that makes chroma has rows that sum to 0.
        total, size = float(free.weights.sum()), float(np.abs(free.weights).sum())
        gain = total if abs(total) > 0.3 * size else size
        error, plane = free_error, Plane(tuple(map(float, free.weights / gain)), gain, free.offset)
    follows_pixels = plane.gain and error * level < 0.7 * values.std()
    return plane if follows_pixels else None


def _usual_mix(pixels: np.ndarray, values: np.ndarray, expected: Plane, level: float) -> tuple[float, Plane]:
    """The first usual mix that fits about as well as any of them, after its error in levels."""
    fits = []
    for mix in (np.array(expected.mix), *np.eye(3), LUMA):
        (gain,), offset, error = regress(pixels @ mix[:, None], values)
        fits.append((error / level, Plane(tuple(map(float, mix)), float(gain), offset)))
    least = min(error for error, _ in fits)
    as_good = max(
        1.05 * least + 0.02, min(0.5, 4 * least + 0.45)
    )  # rounding to uint8 alone leaves 0.3 to 0.5
    return next(fit for fit in fits if fit[0] <= as_good)
