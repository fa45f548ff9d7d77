"""All the faults in a buffer that holds a picture, in the order bytes, axes, geometry, channels, values."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtdebug.causes.application.fault import Fault, merged
from trtdebug.causes.application.picture.alpha import alpha_fault, without_alpha
from trtdebug.causes.application.picture.buffer_faults import buffer_faults
from trtdebug.causes.application.picture.geometry_faults import geometry_faults
from trtdebug.causes.application.picture.inferred import inferred_scene
from trtdebug.causes.application.picture.reconstruction import Reconstruction
from trtdebug.causes.application.picture.residual import Residual
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.picture.search import reconstruct
from trtdebug.causes.application.picture.tone_faults import tone_faults
from trtdebug.causes.application.reading import Dump
from trtdebug.model.spec import TensorSpec
from trtdebug.preprocess.layout import image_input

_LEAST_SIDE = 16
_SLIGHT = 2  # levels: what compressing a picture again leaves
_MOST_INEXACT = 4  # three faults and a filter: enough free steps bring any picture near


def picture_faults(scene: Scene, dump: Dump, quick: bool = False) -> list[Fault] | None:
    """No faults if the dump is the scene's tensor within rounding, and None if the picture is not in it."""
    colours = without_alpha(scene, dump)
    found = None if colours is None else _faults(replace(scene, planar=False), colours, quick)
    if not found:
        return _faults(scene, dump, quick)
    # What the others do alone was worked out for interleaved pixels.
    others = [replace(fault, alone=None) for fault in found if fault.cause != "truncated"]
    alpha = replace(alpha_fault(), sure=all(fault.sure for fault in found))
    alpha.details["residual_levels"] = max(fault.details["residual_levels"] for fault in found)
    return merged([alpha, *others])


def named_faults(scene: Scene, dump: Dump, rebuilt: Reconstruction) -> list[Fault]:
    """Where the steps of a reconstruction depart from the recipe."""
    return [
        *buffer_faults(scene, dump, rebuilt),
        *geometry_faults(scene, rebuilt),
        *tone_faults(scene, rebuilt),
    ]


def _faults(scene: Scene, dump: Dump, quick: bool) -> list[Fault] | None:
    rebuilt = reconstruct(scene, dump, quick)
    if rebuilt is None or (rebuilt.loose_steps > 1 and not rebuilt.exact):
        return None
    faults = merged(named_faults(scene, dump, rebuilt))
    if (rebuilt.loose_steps or not rebuilt.exact) and len(faults) > _MOST_INEXACT:
        return None
    noisy, slight = rebuilt.residual == Residual.NOISE, rebuilt.error < _SLIGHT
    near = rebuilt.residual <= Residual.EDGES or (noisy and slight and bool(faults))
    for fault in faults:
        fault.sure &= near and not scene.featureless
        fault.details["residual_levels"] = round(rebuilt.error, 3)
    if noisy and not near:
        evidence = (
            f"it is the picture, but off by {rebuilt.error:.2g} levels in a way that no known step gives"
        )
        fix = "check that it is the same frame, with no noise or filter added"
        faults.append(Fault("unexplained", evidence, fix, step="filter" if slight else None, sure=False))
    return faults


def tensor_scene(tensor: np.ndarray, slot: int = 0) -> Scene | None:
    """The scene behind one slot of a tensor, if that is a picture."""
    tensor = tensor[None] if tensor.ndim == 2 else tensor
    target = image_input(TensorSpec("", tensor.dtype, tensor.shape))
    if target is None or target.flat or min(target.size or (0,)) < _LEAST_SIDE:
        return None
    values = target.to_images(tensor)[slot]
    if not 1e-6 < np.ptp(values.astype(np.float32)) < 1e6:
        return None
    return inferred_scene(values, not target.order.endswith("C"), tensor.dtype)


def tensor_picture_faults(expected: np.ndarray, dump: Dump) -> list[Fault] | None:
    """The same, for the first slot of a tensor that has no photo behind it."""
    scene = tensor_scene(expected)
    return None if scene is None else picture_faults(scene, dump.slot(0, expected.size // scene.values))
