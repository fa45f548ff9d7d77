"""Names the faults in where a picture lies: rotation, flip, letterbox, crop, resize and shift."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, Iterator

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault, numbers
from trtdebug.causes.application.picture.geometry import GRID_FILTERS, UPRIGHT, Geometry, Turn, shifted
from trtdebug.causes.application.picture.reconstruction import Reconstruction
from trtdebug.causes.application.picture.residual import Residual
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.picture.tone import Tone
from trtdebug.preprocess.geometry import Placement
from trtdebug.text import shape_text

_CLOCKWISE = {
    90: Turn(transposed=True, columns=True),
    180: Turn(rows=True, columns=True),
    270: Turn(transposed=True, rows=True),
}
_PAD_LEVELS = 1.5  # bands that are nearer than this to the right colour were only rounded
_SAME_FILTER_RMS = 0.45  # levels: more is left by a filter that is only like the named one


def geometry_faults(scene: Scene, rebuilt: Reconstruction) -> Iterator[Fault]:
    geometry = rebuilt.geometry
    right = scene.geometry(UPRIGHT if geometry.late else geometry.turn, geometry.placement.canvas)
    yield from _turn_faults(scene, geometry.turn)
    # A tensor that stands in for the photo may itself be a crop, around which the other shows more.
    banded = geometry.placement.padded and not (scene.inferred and rebuilt.padding is None)
    yield from _fit_faults(scene, geometry, right.placement, banded)
    if banded:
        yield from _pad_faults(scene, rebuilt, right.placement)
    # A tensor is too coarse a stand-in for the photo to tell the filter of a resize to another size.
    if not scene.inferred or geometry.placement.resized == geometry.placement.source:
        yield from _filter_faults(scene, rebuilt, right.placement)
    yield from _shift_faults(scene, rebuilt)


def _turn_faults(scene: Scene, turn: Turn) -> Iterator[Fault]:
    """A plain transpose is a fault of the layout."""
    degrees = next((degrees for degrees, pure in _CLOCKWISE.items() if pure == turn), None)
    if turn == scene.stored_turn:
        evidence = (
            f"the picture lies as the file stores it: its EXIF orientation ({scene.orientation}) was ignored"
        )
        details = {"degrees": degrees, "exif": scene.orientation, "code": fixes.orientation()}
        yield Fault(
            "rotation", evidence, "turn the picture upright first", details, alone=_turned(scene, turn)
        )
    elif degrees:
        yield _rotation_fault(scene, degrees)
    elif all(turn):
        yield _rotation_fault(scene, 90)
        yield _flip_fault(scene, rows=True)
    elif turn.rows or turn.columns:
        yield _flip_fault(scene, turn.rows)


def _turned(scene: Scene, turn: Turn) -> Callable[[], np.ndarray]:
    return lambda: scene.tensor(scene.geometry(turn))


def _rotation_fault(scene: Scene, degrees: int) -> Fault:
    evidence = f"the picture is turned by {degrees} degrees"
    evidence += ", which is also a flip of both axes" if degrees == 180 else " clockwise"
    details = {"degrees": degrees, "code": fixes.turn_back(degrees)}
    alone = _turned(scene, _CLOCKWISE[degrees])
    return Fault("rotation", evidence, "turn it back before resizing", details, alone=alone)


def _flip_fault(scene: Scene, rows: bool) -> Fault:
    fix = "remove the flip, or flip it back"
    if rows:
        evidence = "the picture is upside down, as bottom-up rows make it"
    else:
        evidence = "the picture is mirrored left to right"
        fix += "; to swap channels write [:, :, ::-1], not [:, ::-1]"
    details = {"axis": "vertical" if rows else "horizontal", "code": fixes.flip_back(rows)}
    return Fault("flip", evidence, fix, details, alone=_turned(scene, Turn(rows=rows, columns=not rows)))


def _fit_faults(scene: Scene, geometry: Geometry, right: Placement, banded: bool) -> Iterator[Fault]:
    found, cut_first = geometry.placement, scene.cuts_first(geometry)
    if not cut_first and replace(found, source=right.source) == right:
        return
    cause = "letterbox" if right.padded or banded else "crop"
    only_place = found.resized == right.resized and not cut_first
    done = _placement_text(found)
    if cut_first:
        top, left = geometry.origin
        done = f"cropped to {shape_text(found.source)} at top {top}, left {left}, and only then resized"
    details = {
        "resized": list(found.resized),
        "top": found.top,
        "left": found.left,
        "expected_resized": list(right.resized),
        "expected_top": right.top,
        "expected_left": right.left,
        **({"source_crop": [*geometry.origin, *found.source]} if cut_first else {}),
        "code": fixes.fit(scene.recipe, scene.size),
    }
    evidence = f"the picture was {done}; it should be {_placement_text(right)}"
    step = "pad" if only_place and right.padded else "fit"
    fault = Fault(cause, evidence, "fit the picture as in training", details, step=step)
    if geometry.late or not geometry.turn.transposed:  # or else the placement is for another shape
        fault.alone = lambda: scene.tensor(Geometry(found, scene.recipe.filter, origin=geometry.origin))
    yield fault


def _placement_text(placement: Placement) -> str:
    size, place = shape_text(placement.resized), f"top {abs(placement.top)}, left {abs(placement.left)}"
    if placement.resized == placement.canvas:
        return f"stretched to {size}"
    return f"resized to {size} and {'padded' if placement.padded else 'cropped'} at {place}"


def _pad_faults(scene: Scene, rebuilt: Reconstruction, right: Placement) -> Iterator[Fault]:
    tone, padding = rebuilt.tone, rebuilt.padding
    fix, code = "pad as in training", fixes.fit(scene.recipe, scene.size)
    step = "pad" if right.padded else "fit"
    if padding is None:
        yield Fault("letterbox", "the bands are not one colour", fix, {"code": code}, step=step)
        return
    shown = ~np.isnan(padding)
    if not shown.any():
        return

    def levels_off(tone: Tone) -> float:
        return float(np.abs((padding - scene.padding(tone)) / tone.gain)[shown].max())

    # Bands that are added after a decoder do not share its wrong colours or range.
    as_stated = levels_off(tone) <= _PAD_LEVELS + rebuilt.error or levels_off(scene.tone) <= _PAD_LEVELS
    if right.padded and as_stated:
        return
    levels = np.rint((padding - tone.offset) / tone.gain)[shown] + 0.0
    zeros = " (zeros in the finished tensor)" if not padding[shown].any() and levels.any() else ""
    wanted = "zeros in the finished tensor" if scene.recipe.pad is None else numbers(scene.recipe.pad)
    evidence = f"the bands are {numbers(levels)}{zeros}" + (f", not {wanted}" if right.padded else "")
    colour = np.resize(levels, scene.channels)
    details = {"pad": [int(level) for level in colour], "code": code}
    pad = scene.tone.offset + scene.tone.gain * colour
    yield Fault("letterbox", evidence, fix, details, step=step, alone=lambda: scene.tensor(pad=pad))


def _filter_faults(scene: Scene, rebuilt: Reconstruction, right: Placement) -> Iterator[Fault]:
    geometry, stated = rebuilt.geometry, scene.recipe.filter
    details: dict[str, Any] = {"expected_filter": stated, "code": fixes.resize(scene.recipe, scene.size)}
    fix = f"resize once, with {stated}"
    if rebuilt.residual == Residual.EDGES:
        evidence = (
            f"fine detail is off by {rebuilt.error:.2g} levels, mostly on edges, "
            "and no known filter gives it: "
            "it may be resized twice, after padding or by a hardware scaler, or compressed again"
        )
        yield Fault("resize", evidence, fix, details, step="filter", sure=False)
        return
    dropped = not scene.cuts_first(geometry) and geometry.placement.source != right.source
    if geometry.filter == stated and not geometry.via and not dropped:
        return
    evidence = f"it was resized with {GRID_FILTERS.get(geometry.filter, geometry.filter)}"
    evidence += " or one like it" if rebuilt.error > _SAME_FILTER_RMS else ""
    evidence += f", not {stated}" if geometry.filter != stated else ""
    evidence += f", after a first resize to {shape_text(geometry.via)}" if geometry.via else ""
    evidence += f", from {shape_text(geometry.placement.source)} of its pixels" if dropped else ""
    details.update(filter=geometry.filter, **({"via": list(geometry.via)} if geometry.via else {}))
    other = replace(scene.geometry(), filter=geometry.filter, via=geometry.via)
    yield Fault("resize", evidence, fix, details, step="filter", alone=lambda: scene.tensor(other))


def _shift_faults(scene: Scene, rebuilt: Reconstruction) -> Iterator[Fault]:
    view, fraction = rebuilt.view, rebuilt.geometry.fraction
    shifts = [rebuilt.shifts[c] for c in rebuilt.fitted]
    if not any(map(any, shifts)) and not any(fraction) and not view.start:
        return
    moves = [(_with_fraction(dy, fraction[0]), _with_fraction(dx, fraction[1])) for dy, dx in shifts]
    dy, dx = next((move for move in moves if any(move)), moves[0])
    details: dict[str, Any] = {"dx": dx, "dy": dy, "code": fixes.upload()}
    evidence = f"the picture is moved {_move_text(dy, dx)}"
    if len(set(moves)) > 1:
        each = (f"plane {c} {_move_text(*move)}" for c, move in enumerate(moves))
        evidence = f"its planes are moved apart: {'; '.join(each)}"
        details["planes"] = [{"dx": dx, "dy": dy} for dy, dx in moves]
    elif view.start:
        details["offset"] = dy * view.row + dx * view.depth + view.start
        evidence = (
            f"everything lies {details['offset']} values later in the buffer, which also rotates the channels"
        )
    fix = "upload the whole tensor in one dense copy, to the start of the buffer"
    if any(fraction):
        fix = "resize and place the picture on whole pixels"
        details["code"] = fixes.fit(scene.recipe, scene.size)

    def alone() -> np.ndarray:
        right = scene.render(replace(scene.geometry(), fraction=fraction))
        planes = [shifted(right[..., c], shift) for c, shift in enumerate(rebuilt.shifts)]
        return scene.flattened(np.dstack(planes))

    yield Fault("shift", evidence, fix, details, alone=alone)


def _with_fraction(pixels: int, fraction: float) -> float:
    return round(pixels + fraction, 2) if fraction else pixels


def _move_text(dy: float, dx: float) -> str:
    across = f"{abs(dx):g} px {'right' if dx > 0 else 'left'}" if dx else ""
    down = f"{abs(dy):g} px {'down' if dy > 0 else 'up'}" if dy else ""
    return " and ".join(filter(None, [across, down])) or "not at all"
