"""Searches the readings of a buffer and the places of the picture in it. Cheap, common guesses go first."""

from __future__ import annotations

import itertools
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from typing import Iterator, Sequence

import numpy as np

from trtdebug.causes.application.picture.axes import View, gather, likely_views
from trtdebug.causes.application.picture.candidate import WRAPPING_SHARE, Candidate, end_of_picture
from trtdebug.causes.application.picture.decoder import likely_decoders
from trtdebug.causes.application.picture.geometry import TURNS, UPRIGHT, Geometry, Turn, shifted
from trtdebug.causes.application.picture.placements import usual_placements
from trtdebug.causes.application.picture.rebuild import Rebuilder
from trtdebug.causes.application.picture.reconstruction import Reconstruction
from trtdebug.causes.application.picture.register import Registration, Source, Warp
from trtdebug.causes.application.picture.residual import ROUNDING_RMS, Residual
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.picture.snap import PERFECT_RMS, Snapper
from trtdebug.causes.application.picture.tone import unwrapped
from trtdebug.causes.application.reading import Dump, picture_readings
from trtdebug.preprocess.geometry import Placement
from trtdebug.preprocess.recipe import Size

_PROMISING = 0.25  # of the contrast, missed by a rough warp; unrelated pictures miss 0.3 to 0.8
_ZOOMS_OUT, _ZOOMS_IN = 1.07 ** np.arange(-5, 0), 1.07 ** np.arange(18)
_TOP_SHARES = (0.45, 0.22)  # of the rows: a truncated buffer is right only at its start
_MOST_REFINED = 6
_FEWEST_PIXELS = 64
_NEAR_LEVELS = 8


class _Scope(Enum):
    """Which geometries one round of the search tries."""

    USUAL = auto()
    TURNED = auto()
    ZOOMED = auto()
    ZOOMED_AND_TURNED = auto()
    SQUEEZED = auto()


def reconstruct(scene: Scene, dump: Dump, quick: bool = False) -> Reconstruction | None:
    """The best fit of how the dump was made from the scene. None if the picture is not in it.

    A `quick` search tries only the usual geometries, upright.
    """
    with np.errstate(all="ignore"):
        found = _Search(scene, dump).run(quick)
        if found and not found.tone.plain and scene.channels == 3 and scene.pixels.dtype == np.uint8:
            found = _after_a_decoder(scene, dump, found, quick) or found
    return found if found and found.residual < Residual.WRONG else None


def _after_a_decoder(scene: Scene, dump: Dump, found: Reconstruction, quick: bool) -> Reconstruction | None:
    """A fit that is as near, if a wrong decoder replaces the mixes and clamps that were found."""
    fits = []
    for decoder in likely_decoders(found.tone):
        fit = Rebuilder(decoder.decoded(scene), dump, found.reading, found.view, found.geometry).rebuild()
        fits.append((fit, decoder))
        if fit.exact and fit.tone.plain:
            break
    best, decoder = min(fits, key=lambda fit: (not fit[0].tone.plain, fit[0].error))
    if not best.exact and best.error < found.error:  # the clamp may have misled the geometry too
        best = _Search(decoder.decoded(scene), dump).run(quick) or best
    as_near = best.residual <= found.residual and best.error <= max(found.error, ROUNDING_RMS)
    return replace(best, tone=decoder.followed_by(best.tone)) if as_near and best.tone.plain else None


class _Search:
    def __init__(self, scene: Scene, dump: Dump) -> None:
        self.scene, self.dump = scene, dump
        self.best: Reconstruction | None = None
        self._refined = 0
        self._rebuilt: set[tuple] = set()

    @property
    def found_picture(self) -> bool:
        return self.best is not None and self.best.residual < Residual.WRONG

    @property
    def _settled(self) -> bool:
        return self.best is not None and self.best.exact and not self.best.loose_steps

    @cached_property
    def _source(self) -> Source:
        return Source(self.scene.pixels)

    def run(self, quick: bool) -> Reconstruction | None:
        """The best fit, however poor."""
        candidates = self._candidates()
        for candidate in candidates:
            self._try_as_stated(candidate, [UPRIGHT] if quick else TURNS)
            if candidate is candidates[0] and not self._settled:
                self._search(candidate, _Scope.USUAL)
            if self._settled:
                break
        for candidate, scope in _later_rounds(candidates) if candidates and not quick else ():
            # A near fit leaves only its look-alikes to rule out: a mirror image, or another view.
            look_alike = scope in (_Scope.USUAL, _Scope.TURNED) and candidate in candidates
            if self._settled or (self.found_picture and not look_alike):
                break
            self._search(candidate, scope)
        if self.best is not None and self.best.tone.mixes_freely and not quick:
            self._try_other_turns(candidates[0], self.best)
        return self.best

    def _try_other_turns(self, candidate: Candidate, found: Reconstruction) -> None:
        """Colours that lie symmetrically can pass for other weights, when the picture is only turned."""
        self._try_as_stated(candidate, TURNS, ROUNDING_RMS)
        if found.residual == Residual.WRONG or np.isnan(candidate.plane).all():
            return
        registration, seen = candidate.registrations(self._source)[-1], Warp.of(found.geometry)
        sizes = dict.fromkeys([(seen.height, seen.width), (seen.width, seen.height)])
        for turn in TURNS:
            if turn != seen.turn and not self._settled:
                seeds = registration.search(((turn, size) for size in sizes), most=1)
                for warp in _promising(registration, seeds):
                    self._refine(candidate, registration, warp)

    def _candidates(self) -> list[Candidate]:
        scene, shape = self.scene, self.dump.values.shape if self.dump.typed else ()
        readings = picture_readings(self.dump, scene.dtype)
        fields = [None] if scene.mean_field is None else [scene.mean_field, None]
        candidates = [
            Candidate(reading, view, scene.channels, mean_field)
            for reading in readings
            for view in likely_views(reading.values, scene, shape)
            for mean_field in fields
        ]
        # A pitch together with a less likely type goes last.
        return sorted(candidates, key=lambda c: bool(c.view.pitch) and c.reading is not readings[0])

    def _try_as_stated(
        self, candidate: Candidate, turns: Sequence[Turn], within: float = PERFECT_RMS
    ) -> None:
        """The recipe's own geometry, as it is or turned afterwards, which needs no search."""
        snapper = Snapper(self.scene, candidate.plane)
        for turn in turns:
            stated = self.scene.geometry(canvas=turn.size(candidate.view.size))
            geometry = replace(stated, turn=turn, late=turn != UPRIGHT)
            if self.scene.flat or snapper.error(geometry) < within:
                self._rebuild(candidate, geometry)
            if self._settled or self.scene.flat:
                return

    def _search(self, candidate: Candidate, scope: _Scope) -> None:
        if self._refined >= _MOST_REFINED or np.count_nonzero(~np.isnan(candidate.plane)) < _FEWEST_PIXELS:
            return
        for registration in candidate.registrations(self._source):
            for warp in _promising(registration, self._seeds(candidate, registration, scope)):
                if not candidate.has_tried(warp):
                    candidate.tried.append(warp)
                    self._refine(candidate, registration, warp)
                if self._settled:
                    return
        if scope is _Scope.USUAL and not (candidate.tried and self.found_picture):
            self._try_clamped(candidate)
        if scope is _Scope.USUAL and not self.found_picture:
            self._try_wrapped(candidate)

    def _try_clamped(self, candidate: Candidate) -> None:
        """Thumbnails show too little of a picture that is mostly clamped, so this works at full size."""
        snapper = Snapper(self.scene, candidate.plane)
        nearest = snapper.nearest(self._usual(candidate))
        if snapper.error(nearest) < _NEAR_LEVELS:
            self._rebuild(candidate, snapper.snap(Warp.of(nearest)))

    def _try_wrapped(self, candidate: Candidate) -> None:
        """Values that wrapped may hide the picture from a blind search, but not from the right pixels."""
        span = np.nanmax(candidate.plane) - np.nanmin(candidate.plane)
        if not np.mean(np.abs(np.diff(candidate.plane)) > 0.5 * span) > WRAPPING_SHARE:
            return
        for placement in self._usual(candidate):
            geometry, plane = Geometry(placement, self.scene.recipe.filter), candidate.plane.copy()
            known = geometry.content & ~np.isnan(plane)
            if np.count_nonzero(known) < _FEWEST_PIXELS:
                continue
            plane[known] = unwrapped(self.scene.painter.canvas(geometry)[known], plane[known])
            snapper, changed = Snapper(self.scene, plane), np.nanstd(plane - candidate.plane) > 0.1 * span
            if changed and snapper.error(geometry) < 2 * _NEAR_LEVELS:
                self._rebuild(candidate, snapper.snap(Warp.of(geometry)))
                return

    def _usual(self, candidate: Candidate) -> list[Placement]:
        return usual_placements(self.scene.recipe, self.scene.size_of_source, candidate.view.size)

    def _seeds(self, candidate: Candidate, registration: Registration, scope: _Scope) -> list[Warp]:
        """The warps from which a round starts."""
        if scope is _Scope.USUAL:
            usual = self._usual(candidate)
            placed = [Warp.of(Geometry(placement, "")) for placement in usual]
            moved = registration.search((UPRIGHT, placement.resized) for placement in usual)
            return [*placed, *candidate.between_bands(), *moved]
        turns = TURNS[1:] if scope in (_Scope.TURNED, _Scope.ZOOMED_AND_TURNED) else [UPRIGHT]
        sizes = [(turn, size) for turn in turns for size in self._sizes(turn, candidate.view.size, scope)]
        return registration.search(sizes, most=4)

    def _sizes(self, turn: Turn, canvas: Size, scope: _Scope) -> list[Sequence[float]]:
        """The sizes to which the turned picture may have been resized."""
        source, recipe = self.scene.size_of_source, self.scene.recipe
        turned = turn.size(source)
        if scope is _Scope.TURNED:
            early = [p.resized for p in usual_placements(recipe, turned, canvas)]
            late = [turn.size(p.resized) for p in usual_placements(recipe, source, turn.size(canvas))]
            return list(dict.fromkeys(early + late))
        if scope is _Scope.SQUEEZED:
            zooms_by_axis = itertools.product(_ZOOMS_IN[::2], repeat=2)
            return [(canvas[0] * down, canvas[1] * across) for down, across in zooms_by_axis]
        covering = np.multiply(turned, max(np.divide(canvas, turned)))
        zooms = [*_ZOOMS_OUT, *_ZOOMS_IN] if turn == UPRIGHT else list(_ZOOMS_IN[:9])
        zoomed = [tuple(zoom * np.array(size)) for size in (covering, canvas) for zoom in zooms]
        never_resized = [turned] if max(np.divide(turned, canvas)) < 8 else []
        return [*zoomed, *never_resized]

    def _refine(self, candidate: Candidate, registration: Registration, warp: Warp) -> None:
        self._refined += 1
        warp = registration.fine(warp)
        pixels, plane = registration.rendered(warp, candidate.view.size), candidate.plane.copy()
        known = ~np.isnan(plane) & ~np.isnan(pixels[..., 0])
        if known.sum() < _FEWEST_PIXELS:
            return
        if registration.plane is not candidate.plane:  # it was unwrapped blindly, and the pixels do better
            plane[known] = unwrapped(pixels[known], plane[known])
        end = end_of_picture(pixels, plane, known)
        if end < len(plane):
            plane[end:] = np.nan
            warp = Registration(self._source, plane).fine(warp)
        self._rebuild(candidate, Snapper(self.scene, plane).snap(warp))

    def _rebuild(self, candidate: Candidate, geometry: Geometry) -> None:
        reading, view = candidate.reading, candidate.view
        if (reading.written, view, geometry) in self._rebuilt:
            return
        self._rebuilt.add((reading.written, view, geometry))
        found = Rebuilder(self.scene, self.dump, reading, view, geometry).rebuild()
        if self.scene.mean_field is not None:
            without = Rebuilder(self.scene, self.dump, reading, view, geometry, mean_image=False).rebuild()
            found = without if without.beats(found) else found
        found = self._simplified(self._shifted_only(found))
        if found.beats(self.best):
            self.best = found

    def _shifted_only(self, found: Reconstruction) -> Reconstruction:
        """A shift between bands also moves the picture, so another anchor needs evidence of its own."""
        geometry, placement = found.geometry, found.geometry.placement
        stated = self.scene.geometry(UPRIGHT if geometry.late else geometry.turn, placement.canvas).placement
        anchored = replace(placement, top=stated.top, left=stated.left)
        only_elsewhere = placement.padded and placement.resized == stated.resized and placement != anchored
        if geometry.shift == (0, 0) or not only_elsewhere or _vacated_unlike_bands(found):
            return found
        moved = replace(geometry, placement=anchored)
        shift = geometry.edges[0] - moved.seen.top, geometry.edges[1] - moved.seen.left
        simpler = Rebuilder(
            self.scene, self.dump, found.reading, found.view, replace(moved, shift=shift)
        ).rebuild()
        return simpler if simpler.residual <= found.residual and simpler.padding is not None else found

    def _simplified(self, found: Reconstruction) -> Reconstruction:
        """With one offset in the buffer in place of several faults in the planes, if that fits as well."""
        for view, shift in _offset_views(found):
            geometry = replace(found.geometry, shift=shift)
            simpler = Rebuilder(self.scene, self.dump, found.reading, view, geometry).rebuild()
            if simpler.residual <= min(found.residual, Residual.EDGES) and len(set(simpler.shifts)) == 1:
                return simpler
        return found


def _later_rounds(candidates: list[Candidate]) -> Iterator[tuple[Candidate, _Scope]]:
    """What follows the usual geometries of the likeliest candidate, from common to rare."""
    first = candidates[0]
    tops = [replace(candidate, share=share) for candidate in candidates[:2] for share in _TOP_SHARES]
    rounds = [
        (_Scope.TURNED, [first]),
        (_Scope.USUAL, [*candidates[1:], *tops]),
        (_Scope.ZOOMED, [first]),
        (_Scope.TURNED, [*tops[:2], *candidates[1:3]]),
        (_Scope.ZOOMED, [*tops[:2], *candidates[1:2]]),
        (_Scope.ZOOMED_AND_TURNED, [first, tops[0]]),
        (_Scope.SQUEEZED, [first]),
    ]
    return ((candidate, scope) for scope, group in rounds for candidate in group)


def _promising(registration: Registration, seeds: list[Warp]) -> list[Warp]:
    """At most two warps, improved on thumbnails, that are worth refining."""
    rough = sorted(map(registration.rough, seeds), key=lambda pair: pair[1])
    return [warp for warp, missed in rough[:2] if missed < min(_PROMISING, 3 * rough[0][1] + 0.01)]


def _vacated_unlike_bands(found: Reconstruction) -> bool:
    """Whether what the shift uncovers has one value that the bands do not, which shows how far it went."""
    if found.padding is None:
        return False
    c = found.fitted[0]
    plane = gather(found.reading.values, found.view.index(len(found.shifts)))[..., c]
    vacated = plane[~shifted(np.ones(plane.shape, bool), found.shifts[c])]
    return np.unique(vacated).size == 1 and bool(vacated[0] != found.padding[c])


def _offset_views(found: Reconstruction) -> list[tuple[View, Size]]:
    """A gap between planes shifts each further than the last. An offset in pixels rotates the channels."""
    view, shifts = found.view, found.shifts
    if view.order == "CHW" and len(set(shifts)) > 1:
        first, second, third = (dy * (view.pitch or view.row) + dx for dy, dx in shifts)
        evenly_spaced = first == 0 < second and third == 2 * second
        return [(replace(view, gap=second), shifts[0])] if evenly_spaced else []
    sources = [plane.source for plane in found.tone.planes]
    if view.order == "HWC" and sources in ([1, 2, 0], [2, 0, 1], [0, 2, 1], [1, 0, 2]):
        return [(replace(view, start=start), shift) for start in (1, 2) for shift in dict.fromkeys(shifts)]
    return []
