"""Values that were clamped, cast to whole numbers, or given another gain and offset."""

from __future__ import annotations

import itertools

import numpy as np

from trtdebug.causes.application.fault import Fault, numbers, rounded
from trtdebug.causes.application.tensor.likeness import Likeness

_CAST_ALIKE = 0.9  # of the values: rounding before a cast takes some across a whole number
_FOLLOWING = 0.7  # of the values that differ
_MOST_CHANNELS = 4
_FEWEST_FOR_A_LINE, _FEWEST_FOR_CHANNELS = 6, 64


def clamp_fault(want: np.ndarray, got: np.ndarray, likeness: Likeness) -> Fault | None:
    low, high = float(got.min()), float(got.max())
    clamped = np.clip(want, low, high)
    piled_up = max(np.count_nonzero(got == low), np.count_nonzero(got == high)) > 1
    if not piled_up or not likeness.matches(clamped, got):
        return None
    if likeness.error(clamped, got) > 0.5 * likeness.error(want, got):
        return None
    evidence = (
        f"the values are cut to {low:.4g}..{high:.4g}, and should span {want.min():.4g}..{want.max():.4g}"
    )
    fix = "keep the values as floats, and do not clamp them"
    details = {"mode": "clamp", "low": low, "high": high}
    return Fault("clipping", evidence, fix, details, sure=likeness.proves(clamped, got))


def cast_fault(want: np.ndarray, got: np.ndarray) -> Fault | None:
    if (got != np.rint(got)).any() or (want == np.rint(want)).all():
        return None
    for wraps, cast in itertools.product((False, True), (np.trunc, np.rint)):
        whole = cast(want) % 256 if wraps else cast(want)
        if np.mean(whole == got) > _CAST_ALIKE:
            evidence = (
                f"the right values were cast to {'uint8, which wraps around' if wraps else 'whole numbers'}"
            )
            cause = "clipping" if wraps and np.ptp(want) > 64 else "dtype"
            return Fault(
                cause, evidence, "keep the values as floats", sure=want.size >= 16 and np.ptp(got) > 1
            )
    return None


def gain_fault(want: np.ndarray, got: np.ndarray, likeness: Likeness, least_gain: float) -> Fault | None:
    """One gain and offset for all, or one for each channel. A change under `least_gain` is not named."""
    for axes in _shared_axes(want):
        x, y = (values - values.mean(axis=axes, keepdims=True) for values in (want, got))
        variance = np.maximum((x * x).mean(axis=axes, keepdims=True), 1e-30)
        gain = (x * y).mean(axis=axes, keepdims=True) / variance
        offset = (got - gain * want).mean(axis=axes, keepdims=True)
        change = max(np.abs(gain - 1).max(), np.abs(offset).max() / want.std())
        unexplained = float((y - gain * x).std() / y.std())
        stands_out = change >= least_gain and unexplained < min(0.05, 0.1 * change)
        if (
            stands_out
            and likeness.matches(gain * want, got - offset)
            and _helps_most(want, gain * want + offset, got)
        ):
            offset = np.where(np.abs(offset) < 1e-3 * y.std(), 0, offset)
            evidence = f"it is the right tensor times {numbers(gain.flat)}"
            evidence += f", plus {numbers(offset.flat)}" if offset.any() else ""
            details = {"gain": rounded(gain.flat), "offset": rounded(offset.flat)}
            sure = likeness.proves(gain * want + offset, got)
            return Fault("normalization", evidence, "remove that scaling", details, sure=sure)
    return None


def _helps_most(want: np.ndarray, fitted: np.ndarray, got: np.ndarray) -> bool:
    """A line fits any one or two values that dwarf the others, so most of the rest must follow it too."""
    wrong = got != want
    return bool(np.mean(np.abs(got - fitted)[wrong] < 0.5 * np.abs(got - want)[wrong]) > _FOLLOWING)


def _shared_axes(values: np.ndarray) -> list[tuple[int, ...]]:
    """The axes along which one line may hold: all of them, or all but a short one."""
    axes = tuple(range(values.ndim))
    if values.size < _FEWEST_FOR_CHANNELS:
        return [axes] if values.size >= _FEWEST_FOR_A_LINE else []
    short = [axis for axis in axes if 1 < values.shape[axis] <= _MOST_CHANNELS]
    return [axes, *(axes[:axis] + axes[axis + 1 :] for axis in short)]
