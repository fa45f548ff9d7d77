"""Names the faults in a buffer's values: clipping and normalization."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault, numbers, rounded
from trtdebug.causes.application.picture.residual import Residual
from trtdebug.causes.application.picture.tone import Plane
from trtdebug.causes.application.picture.tone_comparison import UNROUNDED_RMS, ToneComparison
from trtdebug.preprocess.presets import usual_recipes
from trtdebug.preprocess.recipe import minus
from trtdebug.preprocess.values import gain_and_offset

_DECODER_LIMITS = (20, 230)  # pixel levels: a clamp outside these is a video decoder's own
_SLIGHT_CHANGE = 0.15  # of the range


def clipping_faults(tone: ToneComparison, decoded: bool) -> Iterator[Fault]:
    """`decoded` says that a video decoder went wrong, and so clamped what its matrix pushed out of range."""
    wraps = [plane.level(plane.wraps_from) for plane in tone.found if plane.wraps_from is not None]
    low = [plane.level(plane.low) for plane in tone.found if np.isfinite(plane.low)]
    high = [plane.level(plane.high) for plane in tone.found if np.isfinite(plane.high)]
    if decoded:
        low = [level for level in low if level > _DECODER_LIMITS[0]]
        high = [level for level in high if level < _DECODER_LIMITS[1]]
    if not (wraps or low or high):
        return
    parts = [_clamp_text(tone, side, levels) for side, levels in (("below", low), ("above", high)) if levels]
    if wraps:
        parts.insert(
            0, f"pixels below {numbers(np.rint(wraps) % 256, 3)} wrap around, as in uint8 arithmetic"
        )
    details = {
        "mode": "wrap" if wraps else "clamp",
        "low": rounded(np.rint(wraps or low), 3),
        "high": rounded(np.rint(high), 3),
        "code": fixes.values(tone.scene.recipe, tone.scene.channels),
    }
    planes = [_with_limits(right, found) for found, right in zip(tone.found, tone.right)]
    fix = "convert to float before subtracting or scaling, and do not clamp"
    yield Fault("clipping", "; ".join(parts), fix, details, alone=tone.alone(planes))


def normalization_fault(tone: ToneComparison) -> Fault:
    recipe, rebuilt = tone.scene.recipe, tone.rebuilt
    gain, offset = rebuilt.tone.gain[tone.shown], rebuilt.tone.offset[tone.shown]
    remark, scale, mean, std = _constants(tone, gain, offset)
    used = f"{_formula(scale, mean, std)} ({_range_text(gain, offset)}{remark})"
    evidence = f"the values are {used}; the model takes {recipe.formula}"
    if not rebuilt.mean_image:
        evidence += "; the mean image is not subtracted"
    if rebuilt.residual == Residual.PATTERN:
        pattern = f"a smooth pattern of {rebuilt.error:.2g} levels"
        evidence = f"{pattern} is added to the picture, as a mean image would be"
    details = {
        "scale": scale,
        "mean": mean,
        "std": std,
        "gain": rounded(gain),
        "offset": rounded(offset),
        "code": fixes.values(recipe, tone.scene.channels),
    }
    planes = [Plane(right.mix, found.gain, found.offset) for found, right in zip(tone.found, tone.right)]
    fix = f"normalise once, as {recipe.formula}"
    return Fault(
        "normalization",
        evidence,
        fix,
        details,
        step="values",
        sure=_is_certain(tone),
        alone=tone.alone(planes),
    )


def _clamp_text(tone: ToneComparison, side: str, levels: list[float]) -> str:
    """A tensor with no photo behind it has no pixel levels that its owner would know."""
    if not tone.scene.inferred or len(levels) != len(tone.right):
        return f"pixels {side} {numbers(np.rint(levels), 3)} all give one value"
    values = [round(level * plane.gain + plane.offset, 2) for level, plane in zip(levels, tone.right)]
    return f"right values {side} {numbers(values, 3)} all give one value"


def _with_limits(right: Plane, found: Plane) -> Plane:
    """The right plane, saturating at the pixel levels at which the found one does."""

    def rescaled(value: float) -> float:
        return found.level(value) * right.gain + right.offset

    low, high = sorted([rescaled(found.low), rescaled(found.high)])
    wraps_from = None if found.wraps_from is None else rescaled(found.wraps_from)
    return replace(right, low=low, high=high, wraps_from=wraps_from)


def _is_certain(tone: ToneComparison) -> bool:
    if any(plane.wraps for plane in tone.found):  # a wrap hides how large the mean was
        return False
    change = max(
        abs(found.gain / right.gain - 1) + abs(found.offset - right.offset) / (255 * abs(right.gain))
        for found, right in zip(tone.found, tone.right)
    )
    # One plane cannot tell a slight gain from a slight mix of colours.
    return (
        change >= _SLIGHT_CHANGE
        or len(tone.shown) == tone.scene.channels
        or tone.rebuilt.error < UNROUNDED_RMS
    )


def _constants(
    tone: ToneComparison, gain: np.ndarray, offset: np.ndarray
) -> tuple[str, float, list[float], list[float]]:
    """A remark, and the scale, mean and std as people write them, with a scale of 1 or 1/255."""
    remark = ""
    for usual in usual_recipes(tone.scene.channels):
        gains, offsets = (values[tone.shown] for values in gain_and_offset(usual, tone.scene.channels))
        if tone.scaled_as([Plane((), *line) for line in zip(gains, offsets)]):
            gain, offset = gains, offsets
            remark = "" if usual.name in ("raw", "unit") else f", as in {usual.name}"
            break
    if tone.scaled_as([Plane((), p.gain**2, p.offset * p.gain + p.offset) for p in tone.right]):
        remark = ": it was normalised twice"
    scale = 1 / 255 if np.abs(gain).max() < 0.1 else 1.0
    means = np.where(np.abs(offset / gain) < 0.05, 0, -offset / gain) * scale
    return remark, scale, rounded(means, 4 if scale < 1 else 5), rounded(scale / gain, 4)


def _formula(scale: float, mean: list[float], std: list[float]) -> str:
    text = "pixel" if scale == 1 else "pixel / 255"
    if any(mean):
        text = f"{text} {minus(mean, numbers)}"
    if set(std) != {1}:
        text = f"({text}) / {numbers(std)}" if any(mean) else f"{text} / {numbers(std)}"
    return "raw pixels" if text == "pixel" else text


def _range_text(gain: np.ndarray, offset: np.ndarray) -> str:
    ends = np.concatenate([offset, offset + 255 * gain])
    low = round(ends.min(), 2 if np.ptp(ends) > 1 else 6) + 0.0  # a fitted zero is never quite 0
    return f"{low:.3g} to {ends.max():.3g}"
