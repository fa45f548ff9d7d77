"""All the faults in a buffer that holds a picture, in the order bytes, axes, geometry, channels, values."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtdebug.causes.application.fault import Fault, merged
from trtdebug.causes.application.picture.buffer_faults import buffer_faults
from trtdebug.causes.application.picture.early_faults import (
    alpha_fault,
    in_the_pixels,
    pixel_buffers,
    without_alpha,
)
from trtdebug.causes.application.picture.geometry import shifted
from trtdebug.causes.application.picture.geometry_faults import geometry_faults
from trtdebug.causes.application.picture.inferred import inferred_scene
from trtdebug.causes.application.picture.placements import Placer
from trtdebug.causes.application.picture.reconstruction import Reconstruction
from trtdebug.causes.application.picture.residual import Residual
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.picture.search import reconstruct
from trtdebug.causes.application.picture.snap import PERFECT_RMS
from trtdebug.causes.application.picture.tone_faults import tone_faults
from trtdebug.causes.application.reading import Dump
from trtdebug.causes.application.tensor.likeness import is_largely_infinite
from trtdebug.model.spec import TensorSpec
from trtdebug.preprocess.layout import image_input
from trtdebug.text import count

_LEAST_SIDE = 16
_LEAST_CONTRAST = 16  # levels: with less, a few peaks set the range and all else looks alike
_SLIGHT = 2  # levels: what compressing a picture again leaves
_FITTED_LINES = {"normalization", "color-space", "clipping"}  # a few wild pixels can bend these
_CORNER_LEVELS, _FEWEST_CORNERS = 4, 100
_CLEAR = 2  # times what is left unexplained
_MOST_INEXACT = 4  # three faults and a filter: enough free steps bring any picture near


def picture_faults(scene: Scene, dump: Dump, quick: bool = False) -> list[Fault] | None:
    """No faults if the dump is the scene's tensor within rounding, and None if the picture is not in it."""
    if is_largely_infinite(dump.as_bound(scene.dtype)):
        return None
    with_alpha = _alpha_faults(scene, dump, quick)
    if with_alpha:
        return with_alpha
    found = _faults(scene, dump, quick)
    if found is not None and all(fault.sure for fault in found):
        return found
    return _early_faults(scene, dump) or found


def named_faults(scene: Scene, dump: Dump, rebuilt: Reconstruction) -> list[Fault]:
    """Where the steps of a reconstruction depart from the recipe."""
    return [
        *buffer_faults(scene, dump, rebuilt),
        *geometry_faults(scene, rebuilt),
        *tone_faults(scene, rebuilt),
    ]


def _alpha_faults(scene: Scene, dump: Dump, quick: bool) -> list[Fault]:
    colours = without_alpha(scene, dump)
    found = None if colours is None else _faults(replace(scene, planar=False), colours, quick)
    if not found:
        return []
    alpha = replace(alpha_fault(), sure=all(fault.sure for fault in found))
    alpha.details["residual_levels"] = max(fault.details["residual_levels"] for fault in found)
    return merged([alpha, *(in_the_pixels(fault, scene) for fault in found if fault.cause != "truncated")])


def _early_faults(scene: Scene, dump: Dump) -> list[Fault]:
    """A pitch or a reshape that came before the normalisation or the split into planes."""
    for earlier, buffer in pixel_buffers(scene, dump):
        found = _faults(earlier, buffer, quick=True) or []
        confirmed = {fault.cause for fault in found if fault.sure}
        # Undoing the recipe's normalisation was a guess, which any fault in the values refutes.
        refuted = earlier.recipe != scene.recipe and any(fault.cause in _FITTED_LINES for fault in found)
        if confirmed & {"layout", "row-pitch"} and not refuted:
            return [in_the_pixels(fault, scene) for fault in found]
    return []


def _faults(scene: Scene, dump: Dump, quick: bool) -> list[Fault] | None:
    rebuilt = reconstruct(scene, dump, quick)
    if rebuilt is None or (rebuilt.loose_steps > 1 and not rebuilt.exact):
        return None
    if not scene.whole_pixels and not _explains_most(scene, dump, rebuilt):
        return None
    faults = merged(named_faults(scene, dump, rebuilt))
    if (rebuilt.loose_steps or not rebuilt.exact) and len(faults) > _MOST_INEXACT:
        return None
    residual, near = rebuilt.residual, _is_near(rebuilt, bool(faults))
    if residual == Residual.SPOTS or (residual in (Residual.CURVE, Residual.NOISE) and not near):
        faults.append(_unexplained_rest(rebuilt))
    located = not scene.featureless and not _may_be_misplaced(scene, rebuilt, faults)
    for fault in faults:
        bent = residual == Residual.SPOTS and fault.cause in _FITTED_LINES
        fault.sure &= near and not bent and located and _stands_out(fault, scene, rebuilt)
        fault.details["residual_levels"] = round(rebuilt.error, 3)
    return faults


def _may_be_misplaced(scene: Scene, rebuilt: Reconstruction, faults: list[Fault]) -> bool:
    """Where a picture is mostly smooth, other colours, gains or filters make up for a wrong place."""
    if rebuilt.error < PERFECT_RMS:
        return False
    if rebuilt.loose_steps > 1:
        return True
    geometry, named = rebuilt.geometry, {fault.cause for fault in faults if fault.sure}
    zoomed = scene.cuts_first(geometry) or Placer(scene, rebuilt.view.size).is_freely_sized(geometry)
    if not zoomed or not named & {*_FITTED_LINES, "resize"}:
        return False
    return not rebuilt.exact or _corners(scene, rebuilt) < _FEWEST_CORNERS


def _corners(scene: Scene, rebuilt: Reconstruction) -> int:
    """How many of the shown pixels change both down and across. An edge alone can slide along itself."""
    geometry, (dy, dx) = rebuilt.geometry, rebuilt.shifts[rebuilt.fitted[0]]
    canvas = scene.painter.canvas(geometry).astype(np.float32)
    bends = np.abs(np.diff(np.diff(canvas, axis=0), axis=1)).max(axis=2) > _CORNER_LEVELS
    shown = geometry.content & shifted(np.ones_like(geometry.content), (-dy, -dx))
    return int(np.count_nonzero(bends & shown[1:, 1:] & shown[:-1, :-1]))


def _explains_most(scene: Scene, dump: Dump, rebuilt: Reconstruction) -> bool:
    """In a feature map or a mask, noise looks like another filter, and one corner like any other."""
    difference = scene.levels_from_right(dump.as_bound(scene.dtype))
    return not (rebuilt.skips_tail or difference < _CLEAR * rebuilt.error)


def _is_near(rebuilt: Reconstruction, has_faults: bool) -> bool:
    """Whether it comes close enough to the buffer to confirm its faults."""
    if rebuilt.residual == Residual.NOISE:
        return has_faults and rebuilt.error < _SLIGHT
    return rebuilt.residual <= (Residual.CHROMA if rebuilt.skips_tail else Residual.EDGES)


def _stands_out(fault: Fault, scene: Scene, rebuilt: Reconstruction) -> bool:
    """A step that changes little more than the fit leaves unexplained may only be a part of that rest."""
    if fault.alone is None or (rebuilt.exact and not scene.inferred):
        return True
    return not scene.levels_from_right(fault.alone()) < _CLEAR * rebuilt.error


def _unexplained_rest(rebuilt: Reconstruction) -> Fault:
    step = None
    if rebuilt.spots is not None:
        rows, columns = np.nonzero(rebuilt.spots)
        place = f"rows {rows.min()} to {rows.max()} and columns {columns.min()} to {columns.max()}"
        rest = f"except for {count(rows.size, 'pixel')} within {place}"
        fix = "check that nothing draws on the frame or writes to the buffer"
    elif rebuilt.residual == Residual.CURVE:
        rest = "but its values follow the pixels along a curve, and not a line"
        fix = "remove any gamma, equalisation or other tone curve"
    else:
        rest = f"but off by {rebuilt.error:.2g} levels in a way that no known step gives"
        fix = "check that it is the same frame, with no noise or filter added"
        step = "filter" if rebuilt.error < _SLIGHT else None
    return Fault("unexplained", f"it is the picture, {rest}", fix, step=step, sure=False)


def tensor_scene(tensor: np.ndarray, slot: int = 0) -> Scene | None:
    """The scene behind one slot of a tensor, if that is a picture."""
    tensor = tensor[None] if tensor.ndim == 2 else tensor
    target = image_input(TensorSpec("", tensor.dtype, tensor.shape))
    if target is None or target.flat or min(target.size or (0,)) < _LEAST_SIDE:
        return None
    values = target.to_images(tensor)[slot]
    if not 1e-6 < np.ptp(values.astype(np.float32)) < 1e6:
        return None
    scene = inferred_scene(values, not target.order.endswith("C"), tensor.dtype)
    return scene if scene.whole_pixels or scene.pixels.std() >= _LEAST_CONTRAST else None


def tensor_picture_faults(expected: np.ndarray, dump: Dump) -> list[Fault] | None:
    """The same, for the first slot of a tensor that has no photo behind it."""
    scene = tensor_scene(expected)
    return None if scene is None else picture_faults(scene, dump.slot(0, expected.size // scene.values))
