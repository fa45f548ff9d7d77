"""Tells what kind of difference is left between a buffer and its rebuilt picture."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from trtdebug.causes.application.picture.tone import LUMA, Tone, regress
from trtdebug.preprocess.geometry import opencv

# In pixel levels.
ROUNDING_RMS = 1.0  # every value one level off
WORST_ROUNDING = 10  # JPEG decoders differ by up to 4
_RESAMPLED_LEVELS = 3
_LEAST_CONTRAST = 10
_KNOTS = np.arange(0, 255, 16)  # where a fitted curve may bend

MOST_SPOTS = 0.03  # of the picture
_LEAST_UNTOUCHED = 0.7  # of the picture
_CURVE_POINTS = 4000

# Shares of the picture's contrast. Once blurred, what another filter leaves stays under the first two.
_COARSE_RMS, _COARSE_PEAK = 0.06, 0.55
_PATTERN_RMS, _PATTERN_STEP = 0.7, 0.6


class Residual(IntEnum):
    """From least to most."""

    ROUNDING = 0
    SPOTS = 1  # a few wrong pixels among exact ones, as drawing on the frame leaves
    CHROMA = 2  # colour detail, with the brightness exact
    EDGES = 3  # fine detail, as an unknown filter leaves
    CURVE = 4  # a function of the pixel's level, as gamma leaves
    PATTERN = 5  # something smooth, as a mean image leaves
    NOISE = 6  # something small that we cannot name
    WRONG = 7


@dataclass
class Misfit:
    """`levels` holds, for each fitted plane, how many levels its values are off within its mask in `areas`.

    `pixels` is the RGB canvas that the planes were fitted to, and `content` where it shows the picture.
    """

    levels: dict[int, np.ndarray]
    areas: list[np.ndarray]
    pixels: np.ndarray
    content: np.ndarray
    tone: Tone

    @cached_property
    def rms(self) -> float:
        squares = sum(float((off**2).sum()) for off in self.levels.values())
        return float(np.sqrt(squares / sum(self.areas[c].sum() for c in self.levels)))

    def kind(self) -> Residual:
        worst = max(np.abs(off).max() for off in self.levels.values())
        if self.rms <= ROUNDING_RMS and worst < WORST_ROUNDING:
            return Residual.ROUNDING
        if not all(mask.any() for mask in self._inner.values()):
            return Residual.WRONG
        if worst >= WORST_ROUNDING and self._is_resampled() and not self._spares_brightness():
            return Residual.EDGES
        if self._is_spotted() and not self._spares_brightness():
            return Residual.SPOTS
        if self._follows_a_curve():
            return Residual.CURVE
        contrast = max(float(self.pixels[self.content][::7].std()), _LEAST_CONTRAST)
        blur = opencv().GaussianBlur
        coarse = np.concatenate([blur(off, (0, 0), 2.0)[self._inner[c]] for c, off in self.levels.items()])
        if coarse.std() > _COARSE_RMS * contrast or np.abs(coarse).max() > _COARSE_PEAK * contrast:
            return Residual.PATTERN if self._is_smooth(contrast) else Residual.WRONG
        if self._spares_brightness():
            return Residual.CHROMA
        if coarse.std() > 0.8 * self.rms:  # blurring takes little away
            return Residual.PATTERN
        return Residual.EDGES if self._lies_on_edges() else Residual.NOISE

    @cached_property
    def spots(self) -> np.ndarray:
        """The pixels that are far off in some plane."""
        return self._off_by(WORST_ROUNDING)

    @cached_property
    def _inner(self) -> dict[int, np.ndarray]:
        """The areas without their rims, where a filter mixes in whatever lies outside."""
        return {c: eroded(self.areas[c], 2) for c in self.levels}

    @cached_property
    def _first_plane(self) -> tuple[np.ndarray, np.ndarray]:
        """For its inner pixels: how steep the picture is there, and how many levels they are off."""
        c, cv2 = next(iter(self.levels)), opencv()
        slope = cv2.morphologyEx(
            self.tone.planes[c].linear.apply(self.pixels), cv2.MORPH_GRADIENT, np.ones((3, 3))
        )
        return slope[self._inner[c]], np.abs(self.levels[c][self._inner[c]])

    def _off_by(self, levels: float) -> np.ndarray:
        """Not at the rim of the canvas, where a warp mixes in its border colour."""
        inner = {c: eroded(self.areas[c], 2, keep_rim=False) for c in self.levels}
        return np.any([(np.abs(off) >= levels) & inner[c] for c, off in self.levels.items()], axis=0)

    def _is_spotted(self) -> bool:
        """Another filter may also spare most pixels, but it leaves errors of every size, on most edges."""
        spots = self.spots.sum()
        if (
            not 0 < spots < MOST_SPOTS * self.content.sum()
            or self._off_by(WORST_ROUNDING / 2).sum() > 1.5 * spots
        ):
            return False
        slope, off = self._first_plane
        return np.mean(off[slope >= 0.3 * slope.max()] < ROUNDING_RMS) > 0.8

    def _is_resampled(self) -> bool:
        """Whether most values are right, and each other lies between its neighbours.

        Filters put the sharp edges of a drawing up to a pixel apart, which leaves large errors.
        """
        cv2, around = opencv(), np.ones((3, 3), np.uint8)
        for c, off in self.levels.items():
            plane, inner = self.tone.planes[c], self._inner[c]
            if np.mean(np.abs(off[inner]) < _RESAMPLED_LEVELS) < _LEAST_UNTOUCHED:
                return False
            right = plane.apply(self.pixels) / np.float32(abs(plane.gain))
            below, above = cv2.erode(right, around) - right - off, right + off - cv2.dilate(right, around)
            if np.maximum(below, above)[inner].max() >= _RESAMPLED_LEVELS:
                return False
        return True

    def _follows_a_curve(self) -> bool:
        """Whether a bent line through each plane's main colour leaves far less than the straight one."""
        errors = []
        for c, off in self.levels.items():
            places = np.flatnonzero(self._inner[c])
            y, x = np.divmod(places[:: places.size // _CURVE_POINTS | 1], off.shape[1])
            plane, pixels = self.tone.planes[c], self.pixels[y, x]
            if y.size < 10 * _KNOTS.size:
                return False
            colour = pixels[:, np.argmax(plane.mix)] if max(plane.mix) > 0.7 else pixels @ plane.mix
            values = plane.apply(pixels) / abs(plane.gain) + off[y, x]
            errors.append((regress(np.maximum(colour[:, None] - _KNOTS, 0), values).error, off[y, x].std()))
        bent, straight = np.mean(errors, axis=0)
        return straight > ROUNDING_RMS and bent < 0.5 * straight

    def _is_smooth(self, contrast: float) -> bool:
        """Whether it has far less detail than the picture has."""
        steps = np.abs(
            np.concatenate([np.diff(off)[self._inner[c][:, 1:]] for c, off in self.levels.items()])
        )
        detail = np.abs(np.diff(self.pixels[..., 1])[self.content[:, 1:]]).mean()
        gentle = steps.mean() < 0.25 * detail + 0.3 and steps.max() < _PATTERN_STEP * contrast
        return gentle and self.rms < _PATTERN_RMS * contrast

    def _spares_brightness(self) -> bool:
        if len(self.levels) != 3:
            return False
        weights = [LUMA[int(np.argmax(plane.mix))] for plane in self.tone.planes]
        luma = np.sum([weight * self.levels[c] for c, weight in enumerate(weights)], axis=0)
        return luma[self._inner[2]].std() < min(ROUNDING_RMS, 0.45 * self.rms)

    def _lies_on_edges(self) -> bool:
        slope, off = self._first_plane
        flat, steep = np.percentile(slope, (30, 80))
        return off[slope >= steep].mean() > 1.6 * off[slope <= flat].mean()


def eroded(mask: np.ndarray, by: int, keep_rim: bool = True) -> np.ndarray:
    """The mask without its outer `by` pixels. Without `keep_rim`, those at the canvas's rim go too."""
    kernel = np.ones((2 * by + 1, 2 * by + 1), np.uint8)
    return opencv().erode(mask.astype(np.uint8), kernel, borderValue=int(keep_rim)) > 0
