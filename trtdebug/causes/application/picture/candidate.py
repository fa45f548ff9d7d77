"""One way to read a buffer as a picture, and the clean-up that its plane needs before it is located."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from trtdebug.causes.application.picture.axes import View, gather
from trtdebug.causes.application.picture.geometry import UPRIGHT
from trtdebug.causes.application.picture.register import Registration, Source, Warp
from trtdebug.causes.application.picture.tone import regress
from trtdebug.causes.application.reading import Reading

WRAPPING_SHARE = 0.002  # of neighbours that lie half the range apart, which is rare in a photo


@dataclass(eq=False)
class Candidate:
    """`mean_field` is what a mean image is thought to have added, and `share` how many rows are trusted.

    `tried` holds the warps that were already refined for it.
    """

    reading: Reading
    view: View
    channels: int
    mean_field: np.ndarray | None
    share: float = 1.0
    tried: list[Warp] = field(default_factory=list, init=False)
    _registrations: list[Registration] = field(default_factory=list, init=False)

    @cached_property
    def plane(self) -> np.ndarray:
        """The first plane that varies, which the geometry is fitted to. NaN where it is not trusted."""
        planes = gather(self.reading.values[: max(self.reading.live, 1)], self.view.index(self.channels))
        if self.mean_field is not None and self.mean_field.shape == planes.shape:
            planes -= self.mean_field
        planes[round(self.share * len(planes)) :] = np.nan
        first = next((c for c in range(self.channels) if _varies(planes[..., c])), 0)
        plane = np.ascontiguousarray(planes[..., first])
        plane[_start_of_noise(plane) :] = np.nan
        return plane

    def registrations(self, source: Source) -> list[Registration]:
        """The last is of the plane as it is. If its values seem to wrap, one of it unwrapped comes first."""
        if not self._registrations:
            planes = (_unwrapped_blindly(self.plane), self.plane)
            self._registrations = [Registration(source, plane) for plane in planes if plane is not None]
        return self._registrations

    def has_tried(self, warp: Warp) -> bool:
        reach = 0.006 * max(warp.height, warp.width)
        return any(
            warp.turn == other.turn and np.allclose(warp.edges, other.edges, atol=reach)
            for other in self.tried
        )

    def between_bands(self) -> list[Warp]:
        """The picture, if it is whatever lies between flat bands."""
        rows, columns = (
            np.flatnonzero((np.abs(np.diff(self.plane, axis=axis)) > 0).mean(axis=axis) > 0.1)
            for axis in (1, 0)
        )
        if min(rows.size, columns.size) < 8:
            return []
        return [Warp(UPRIGHT, rows[0], columns[0], rows[-1] + 1 - rows[0], columns[-1] + 1 - columns[0])]


def end_of_picture(pixels: np.ndarray, plane: np.ndarray, known: np.ndarray) -> int:
    """The row from which the plane no longer follows the pixels as it does at the top."""
    y, x = (places[:: places.size // 30000 | 1] for places in np.nonzero(known))
    colours, values = pixels[y, x], plane[y, x]
    top = max(y.size // 5, 20)
    mix, offset, error = regress(colours[:top], values[:top])
    level = np.abs(mix).sum() or 1.0
    wrong = np.abs(values - colours @ mix - offset) > 4 * error + 12 * level
    cut = int(np.argmin(np.cumsum(np.where(wrong, 2, -1))))
    mostly_wrong = y.size - cut > 20 and wrong[cut:].mean() > 0.4
    return max(int(y[cut]) - 1, 8) if mostly_wrong else len(plane)


def _varies(plane: np.ndarray) -> bool:
    return np.nanmax(plane, initial=-np.inf) > np.nanmin(plane, initial=np.inf)


def _start_of_noise(plane: np.ndarray) -> int:
    """The row from which there is only noise, in which neighbours differ as much as any two values."""
    steps, spread = np.abs(np.diff(plane)).mean(axis=1), plane.std(axis=1)
    usual_step = np.median(np.nan_to_num(steps[: len(steps) // 4 + 1]))
    noisy = (steps > 0.9 * spread) & (steps > 1.5 * usual_step)
    cut = int(np.argmin(np.concatenate([[0], np.cumsum(np.where(noisy, 1, -2))])))
    return max(cut - 1, 1) if len(plane) // 8 < cut < len(plane) - 2 else len(plane)


def _unwrapped_blindly(plane: np.ndarray) -> np.ndarray | None:
    """If values jump between both ends of their range, the plane with the range cut where it jumps least."""
    low, span = np.nanmin(plane), np.nanmax(plane) - np.nanmin(plane)
    period = span * 256 / 255
    phases = (plane[:: len(plane) // 64 + 1] - low) / period
    cuts = np.arange(64) / 64
    jumps = [np.nanmean(np.abs(np.diff((phases - cut) % 1)) > 0.5) for cut in cuts]
    if not jumps[0] > 3 * min(jumps) + WRAPPING_SHARE:
        return None
    return np.where(plane < low + span * cuts[np.argmin(jumps)], plane + np.float32(period), plane)
