"""Pixels that were misread before they were normalised or split into planes.

Those later steps hide the fault, so each is undone first.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.picture.axes import likely_views, right_view
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.reading import Dump, tamed


def without_alpha(scene: Scene, dump: Dump) -> Dump | None:
    """The interleaved pixels that the planes hold, three quarters of the picture. None if no alpha shows."""
    stream = _colours(scene, dump)
    if stream is None or not scene.planar:
        return None
    # Each value was normalised for the plane that it fell into, unless all planes were treated alike.
    for gain, offset in ((1, 0), (scene.tone.gain, scene.tone.offset)):
        levels = ((stream - offset) / gain).reshape(-1)
        pixels = levels[: levels.size // 4 * 4].reshape(-1, 4)
        if np.ptp(pixels[:, 3]) < 0.002 * np.ptp(pixels):
            return _flat_dump(dump, pixels[:, :3] * gain + offset)
    return None


def alpha_fault() -> Fault:
    evidence = "pixels of 4 channels (RGBA or BGRA) were split into planes as if they had 3"
    details = {"channels": 4, "code": fixes.drop_alpha()}
    return Fault("color-space", evidence, "drop the alpha channel first", details)


def pixel_buffers(scene: Scene, dump: Dump) -> Iterator[tuple[Scene, Dump]]:
    """Buffers that the application may have had at an earlier step, if they look pitched or reshaped.

    Each comes with the scene that says what it should have held then.
    """
    stream = _colours(scene, dump)
    if stream is None or scene.mean_field is not None:
        return
    uint8, gain, offset = np.dtype(np.uint8), scene.tone.gain, scene.tone.offset
    pitched = [(replace(scene, planar=False, dtype=uint8), stream)] if scene.planar else []
    if np.ptp(gain) or np.ptp(offset):
        raw = replace(scene, recipe=replace(scene.recipe, scale=(1,), mean=(0,), std=(1,)))
        levels = (stream - offset) / gain
        pitched.insert(0, (replace(raw, planar=False, dtype=uint8), levels))
        in_place = _flat_dump(dump, levels.T if scene.planar else levels)
        if likely_views(tamed(in_place.values), raw, ())[0].order != right_view(scene).order:
            yield raw, in_place
    for earlier, values in pitched:
        interleaved = _flat_dump(dump, values)
        if likely_views(tamed(interleaved.values), earlier, ())[0].pitch:
            yield earlier, interleaved


def in_the_pixels(fault: Fault, scene: Scene) -> Fault:
    """A fault of an earlier buffer, as one of the tensor. Its `alone` was made for that buffer."""
    fault = replace(fault, alone=None)
    if fault.cause == "row-pitch" and fault.details.get("pitch_bytes", 0) > fault.details.get("row_bytes", 0):
        fault.evidence = f"in the 8-bit image, {fault.evidence.replace('the engine reads them', 'are read')}"
        fault.details["code"] = fixes.unpitch_image(fault.details["pitch_bytes"], scene.size)
    return fault


def _colours(scene: Scene, dump: Dump) -> np.ndarray | None:
    """A row for each pixel, with the values that the model takes for its three colours."""
    values = dump.as_bound(scene.dtype)
    if scene.channels != 3 or values.size != scene.values:
        return None
    return (values.reshape(3, -1).T if scene.planar else values.reshape(-1, 3)).astype(np.float32)


def _flat_dump(dump: Dump, values: np.ndarray) -> Dump:
    return replace(dump, values=values.astype(np.float32).ravel(), typed=True)
