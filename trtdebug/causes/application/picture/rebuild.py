"""Given where the picture lies, fits the rest and rebuilds the buffer to see how well that explains it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtdebug.causes.application.picture.axes import View, gather
from trtdebug.causes.application.picture.geometry import Geometry, Painter, shifted
from trtdebug.causes.application.picture.reconstruction import Reconstruction
from trtdebug.causes.application.picture.residual import (
    MOST_SPOTS,
    ROUNDING_RMS,
    WORST_ROUNDING,
    Misfit,
    Residual,
    eroded,
)
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.picture.snap import PERFECT_RMS
from trtdebug.causes.application.picture.tone import (
    Plane,
    Tone,
    fit_plane,
    levels_off,
    regress,
    unclamped,
    unwrapped,
)
from trtdebug.causes.application.reading import Dump, Reading
from trtdebug.preprocess.geometry import opencv
from trtdebug.preprocess.recipe import Size

_FIT_POINTS = 12000
_IN_PLACE = 0.03  # of a plane's contrast: with less than this unexplained, it has no shift of its own
_UNRELATED = 0.3  # and with more than this, it is not all the picture's
_LEAST_SHARE = 0.03  # of a plane, to show its tone
_FEWEST_MARKS = 24  # pixels that stand out from the background
_LEAST_MARK = 4  # levels by which they do
_CLAMPED_EARLY = 12  # levels that a clamp before the resize can leave
_MOST_FOR_CLAMPS = 1 << 25  # values of the photo, each of which costs a float
_LONGEST_NEAR_FIT = 0.97  # of the buffer
_BLOCK_SIDES, _FEWEST_BLOCKS = (8, 4), 150
_USUAL_CUTS = (3 / 4, 2 / 3, 1 / 2, 1 / 3, 1 / 4, 1 / 8, 1 / 12)  # what a wrong byte count copies


class Rebuilder:
    """`values` and `index` hold each plane and its places in the buffer, with the shifts undone."""

    def __init__(
        self,
        scene: Scene,
        dump: Dump,
        reading: Reading,
        view: View,
        geometry: Geometry,
        *,
        mean_image: bool = True,
    ) -> None:
        self.scene, self.dump = scene, dump
        self.pixels = scene.painter.canvas(geometry).astype(np.float32)
        self.content, self.band = geometry.content, ~geometry.content
        if any(geometry.fraction):
            self.content, self.band = eroded(self.content, 1, keep_rim=False), eroded(self.band, 1)
        index = view.index(scene.channels)
        values = gather(reading.values, index)
        if mean_image and scene.mean_field is not None and values.shape == scene.mean_field.shape:
            values -= scene.mean_field
        self.end = min(int(index.max()) + 1, reading.values.size)
        live = np.where(index < reading.live, values, np.nan)
        shifts = [self._own_shift(live[..., c], geometry.shift) for c in range(scene.channels)]
        self.values = [shifted(values[..., c], (-dy, -dx), np.nan) for c, (dy, dx) in enumerate(shifts)]
        self.index = [shifted(index[..., c], (-dy, -dx), -1) for c, (dy, dx) in enumerate(shifts)]
        self.unfitted = Reconstruction(reading, view, geometry, shifts, scene.tone, [], mean_image=mean_image)

    def rebuild(self) -> Reconstruction:
        """The whole buffer, or else the longest start of it that fits."""
        best, live = self._up_to(self.end), self.unfitted.reading.live
        limits = {limit for limit in (live, *self._usual_cuts()) if 0 < limit < self.end}
        for limit in sorted(limits, reverse=True):
            if best.exact or (best.residual < Residual.WRONG and limit != live):
                continue
            part = self._up_to(limit)
            better = part.residual < min(best.residual, Residual.CURVE)
            cut = self._cut(part, limit) if better else None
            if cut is None:
                continue
            whole = self._up_to(cut)
            if limit == live and whole.residual > part.residual:  # the zeros passed for a dark stretch
                usual = (place for place in self._usual_cuts() if live <= place < live + part.view.row)
                whole, cut = part, min(usual, default=live)
            if whole.residual == Residual.WRONG and any(limit < other < cut for other in limits):
                continue  # a short start cannot vouch for a longer one that was tried and does not fit
            start, length = (whole, cut) if whole.residual <= part.residual else (part, limit)
            if (whole.exact or self._loses_picture(cut)) and (cut >= live or self._is_telling(start, length)):
                best = self._ended_in_band(replace(start, cut=cut), cut)
        return best

    def _ended_in_band(self, found: Reconstruction, cut: int) -> Reconstruction:
        """Bands do not vote on the cut. If they are uneven only at their end, the copy stopped there."""
        if found.padding is not None or not self.band.any():
            return found
        last_pixel = max(index[self.content & (index < cut)].max(initial=-1) for index in self.index)
        for place in (*self._usual_cuts(), found.reading.live):
            shorter = self._up_to(place) if last_pixel < place < cut else found
            if shorter.padding is not None and shorter.residual <= found.residual:
                return replace(shorter, cut=place)
        return found

    def _is_telling(self, start: Reconstruction, length: int) -> bool:
        """A smooth sky fits at any place and zoom, given a gain of its own. So it has to fit without one."""
        c = start.fitted[0]
        area = self.content & (self.index[c] >= 0) & (self.index[c] < length)
        off_as_stated = self._levels_off(self.scene.tone.planes[c], c)[area]
        as_stated = start.geometry.placement == self.scene.geometry().placement
        if start.error < PERFECT_RMS or (as_stated and np.sqrt(np.mean(off_as_stated**2)) <= ROUNDING_RMS):
            return True
        detail = np.abs(self.pixels - opencv().blur(self.pixels, (5, 5))).max(axis=2)
        return int((detail[eroded(area, 2)] > _LEAST_MARK).sum()) >= _FEWEST_MARKS

    def _loses_picture(self, cut: int) -> bool:
        """What a start that is only near needs: more than a sliver follows, and it shows something else."""
        return cut < _LONGEST_NEAR_FIT * self.end and self._unexplained(self.values[-1], (0, 0)) > _UNRELATED

    def _usual_cuts(self) -> list[int]:
        return [int(share * self.scene.values) for share in _USUAL_CUTS]

    def _own_shift(self, plane: np.ndarray, common: Size) -> Size:
        """Planes that are uploaded one by one can each be moved differently."""
        if np.isnan(plane).all():
            return common
        unexplained = self._unexplained(plane, common)
        if unexplained < _IN_PLACE:
            return common
        filled = np.where(np.isnan(plane), np.nanmean(plane), plane)
        green = np.where(self.content, self.pixels[..., 1], self.pixels[self.content, 1].mean())
        own = _phase_shift(filled, green)
        return own if self._unexplained(plane, own) < 0.5 * unexplained else common

    def _unexplained(self, plane: np.ndarray, shift: Size) -> float:
        """The share of the plane's contrast that no mix of colours gives, with this shift undone."""
        values = shifted(plane, (-shift[0], -shift[1]), np.nan)
        pixels, values = self._sample(values, self.content & ~np.isnan(values))
        if values.size <= 20 or not values.std():
            return 1.0
        inner = unclamped(values)
        ways = (values[inner], unwrapped(pixels, values)[inner])
        return min(regress(pixels[inner], way).error for way in ways) / values[inner].std()

    def _sample(self, values: np.ndarray, area: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = np.flatnonzero(area)
        places = places[:: places.size // _FIT_POINTS | 1]  # an odd step does not keep to a few columns
        y, x = np.divmod(places, area.shape[1])
        return self.pixels[y, x], values[y, x]

    def _up_to(self, limit: int) -> Reconstruction:
        """From the first `limit` values of the buffer."""
        first = self._fitted(limit, [self.content] * len(self.index))
        areas = None if first.exact or first.error >= _CLAMPED_EARLY else self._never_clamped(first)
        second = self._fitted(limit, areas) if areas else first
        if second.residual >= first.residual:
            return first
        pairs = zip(second.tone.planes, first.tone.planes)
        planes = tuple(replace(new, low=old.low, high=old.high) for new, old in pairs)
        return replace(second, tone=Tone(planes))

    def _never_clamped(self, found: Reconstruction) -> list[np.ndarray] | None:
        """For each plane, the area that no clamped pixel of the photo reaches.

        A decoder clamps before the resize, which spreads the loss to values that are well within range.
        """
        photo = self.scene.pixels
        if photo.size > _MOST_FOR_CLAMPS or any(plane.wraps for plane in found.tone.planes):
            return None
        lost = np.zeros(photo.shape, np.float32)
        for c in found.fitted:
            plane, values = found.tone.planes[c], self.values[c][self.content]
            wanted = plane.linear.apply(photo)
            clamped = np.clip(wanted, np.nanmin(values), np.nanmax(values))
            lost[..., c] = np.abs(wanted - clamped) / abs(plane.gain)
        spread = Painter(lost).canvas(replace(found.geometry, filter="area"))
        areas = [self.content & eroded(spread[..., c] < 0.2, 1) for c in range(len(self.index))]
        enough = min(area.sum() for area in areas) > 0.15 * self.content.sum()
        return areas if lost.any() and enough else None

    def _fitted(self, limit: int, areas: list[np.ndarray]) -> Reconstruction:
        known = [(index >= 0) & (index < limit) for index in self.index]
        areas = [area & mask for area, mask in zip(areas, known)]
        planes, fitted = list(self.scene.tone.planes), []
        for c, area in enumerate(areas):
            if not area.any() or (limit < self.end and self._shows_too_little(area)):
                continue
            plane = self._fit_plane(c, area)
            if plane is None:
                return self.unfitted
            planes[c] = plane
            fitted.append(c)
        if not fitted or (not self.scene.flat and self._is_blank(areas[fitted[0]])):
            return self.unfitted
        tone = Tone(tuple(planes))
        levels = {c: np.where(areas[c], self._levels_off(planes[c], c), np.float32(0)) for c in fitted}
        misfit = Misfit(levels, areas, self.pixels, self.content, tone)
        found = replace(self.unfitted, tone=tone, fitted=fitted, error=misfit.rms, residual=misfit.kind())
        found.spots = misfit.spots if found.residual == Residual.SPOTS else None
        found.padding = self._padding(found, known)
        return found

    def _shows_too_little(self, area: np.ndarray) -> bool:
        return area.sum() < _LEAST_SHARE * self.content.sum() or self._is_blank(area)

    def _is_blank(self, area: np.ndarray) -> bool:
        """A stretch of background fits any reading of any buffer."""
        pixels = self._sample(self.values[0], area)[0]
        marks = np.abs(pixels - np.median(pixels, axis=0)).max(axis=1) > _LEAST_MARK
        return int(marks.sum()) < _FEWEST_MARKS

    def _fit_plane(self, c: int, area: np.ndarray) -> Plane | None:
        values, expected = self.values[c], self.scene.tone.planes[c]
        if np.isnan(values[area]).any():
            return None
        pixels, sample = self._sample(values, area)
        plane = fit_plane(pixels, sample, expected)
        if plane is None or plane != plane.linear:
            return plane
        off = levels_off(plane, pixels, sample)
        if off.std() <= ROUNDING_RMS:
            return plane
        near = np.abs(off) < WORST_ROUNDING
        trimmed = (
            fit_plane(pixels[near], sample[near], expected) if 1 - MOST_SPOTS < near.mean() < 1 else None
        )
        if trimmed and levels_off(trimmed, pixels[near], sample[near]).std() <= ROUNDING_RMS:
            return trimmed
        return self._fit_blocks(values, area, expected) or plane

    def _fit_blocks(self, values: np.ndarray, area: np.ndarray, expected: Plane) -> Plane | None:
        """Another filter lowers the fitted gain. Averages of blocks hardly feel it."""
        inner = np.where(eroded(area, 1), values, np.nan)
        for side in _BLOCK_SIDES:
            means = _block_means(inner, side)
            whole = ~np.isnan(means)
            if whole.sum() > _FEWEST_BLOCKS:
                return fit_plane(_block_means(self.pixels, side)[whole], means[whole], expected)
        return None

    def _levels_off(self, plane: Plane, c: int) -> np.ndarray:
        """Less what FP16 or printed digits explain."""
        off = levels_off(plane, self.pixels, self.values[c])
        storage = self.dump.slack(self.values[c]) / abs(plane.gain)
        return np.copysign(np.maximum(np.abs(off) - storage, 0), off)

    def _padding(self, found: Reconstruction, known: list[np.ndarray]) -> np.ndarray | None:
        """NaN for a plane that shows none of its bands."""
        if not self.band.any():
            return None
        padding = np.full(len(known), np.nan)
        band = self.band if found.exact else eroded(self.band, 2)
        for c in found.fitted:
            values = self.values[c][band & known[c]]
            if values.size:
                padding[c] = np.median(values)
                off = np.abs(values - padding[c]) / abs(found.tone.gain[c])
                # Beside a picture that is not exact, its filter may have reached into the bands.
                if (found.exact and off.max() >= WORST_ROUNDING) or not np.mean(off <= 1.5) > 0.97:
                    return None
        return padding

    def _cut(self, found: Reconstruction, limit: int) -> int | None:
        """Where the picture ends after `limit`, if most of what follows is something else."""
        votes = self._votes(found)
        tail = votes[limit:]
        # A wrong value weighs 3 and a right one -2, since junk is sometimes right by chance.
        cut = limit + int(np.argmin(np.concatenate([[0], np.cumsum(2 * tail + (tail > 0))])))
        rest = votes[cut:]
        halves = [half[half != 0] > 0 for half in np.array_split(rest, 2)]
        if not rest.any() or min(half.mean() for half in halves if half.size) < 0.3:
            return None
        # Bands and chance agreement hide the exact place, so a round one is preferred.
        live = found.reading.live
        earliest, latest = min(cut - found.view.row, live), cut + int(np.argmax(rest > 0))
        return next((place for place in (*self._usual_cuts(), live) if earliest <= place <= latest), cut)

    def _votes(self, found: Reconstruction) -> np.ndarray:
        """For each value of the buffer: 1 if it is wrong, -1 if it is right, and 0 if it shows no pixel."""
        votes = np.zeros(self.end, np.int8)
        last = found.tone.planes[found.fitted[-1]]
        as_expected = np.isclose(last.gain, self.scene.tone.gain[found.fitted[-1]], rtol=0.005)
        for c, plane in enumerate(found.tone.planes):
            if c not in found.fitted and not as_expected:  # it is likely scaled as the plane before it
                plane = replace(last, mix=plane.mix)
            area = self.content & (self.index[c] >= 0) & (self.index[c] < self.end)
            right = np.abs(self._levels_off(plane, c)[area]) <= 2.5 + 4 * found.error
            votes[self.index[c][area]] = np.where(right, -1, 1)
        return votes


def _phase_shift(moved: np.ndarray, still: np.ndarray) -> Size:
    """By phase correlation. Either image may be the negative of the other."""
    product = np.fft.rfft2(moved) * np.fft.rfft2(still).conj()
    correlation = np.fft.irfft2(product / (np.abs(product) + 1e-9), moved.shape)
    peak = np.unravel_index(np.abs(correlation).argmax(), moved.shape)
    dy, dx = (int((place + side // 2) % side - side // 2) for place, side in zip(peak, moved.shape))
    return dy, dx


def _block_means(image: np.ndarray, side: int) -> np.ndarray:
    height, width = (max(length // side, 1) for length in image.shape[:2])
    whole = np.ascontiguousarray(image[: height * side, : width * side], np.float32)
    return opencv().resize(whole, (width, height), interpolation=opencv().INTER_AREA)
