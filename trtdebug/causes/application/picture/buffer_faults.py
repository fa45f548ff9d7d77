"""Names the faults in how a buffer is stored: dtype, layout, row-pitch and truncated."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Iterator

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.picture.axes import View, right_view
from trtdebug.causes.application.picture.geometry import TRANSPOSED
from trtdebug.causes.application.picture.reconstruction import Reconstruction
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.reading import Dump, dtype_fault, reinterpreted, sized
from trtdebug.causes.application.tail import tail_fault
from trtdebug.preprocess.recipe import Size
from trtdebug.text import shape_text

_ORDERS = {"CHW": "in planes (CHW)", "HWC": "interleaved (HWC)", "HCW": "interleaved by rows (HCW)"}


def buffer_faults(scene: Scene, dump: Dump, rebuilt: Reconstruction) -> Iterator[Fault]:
    written = rebuilt.reading.written
    if written is not None:
        fault = dtype_fault(written, scene.dtype)
        yield replace(fault, alone=lambda: reinterpreted(scene.tensor().astype(written), scene.dtype))
    yield from _layout_faults(scene, rebuilt)
    yield from _shape_faults(scene, rebuilt)
    yield from _pitch_faults(scene, rebuilt.view, (written or scene.dtype).itemsize)
    yield from _tail_faults(scene, dump, rebuilt)


def _stored(scene: Scene, view: View) -> Callable[[], np.ndarray]:
    """Makes the right picture, stored in this view."""

    def alone() -> np.ndarray:
        index = view.index(scene.channels)
        buffer = np.zeros(index.max() + 2, np.float32)
        buffer[index] = scene.render(scene.geometry(canvas=view.size))
        return buffer

    return alone


def _stored_densely(scene: Scene, view: View) -> Callable[[], np.ndarray]:
    return _stored(scene, View(view.order, view.size, view.depth, again=view.again))


def _layout_faults(scene: Scene, rebuilt: Reconstruction) -> Iterator[Fault]:
    view, right = rebuilt.view, right_view(scene)
    transposed = rebuilt.geometry.turn == TRANSPOSED and scene.stored_turn != TRANSPOSED
    stored = view.order.translate(str.maketrans("HW", "WH")) if transposed else view.order
    details = {
        "layout": stored,
        "expected_layout": right.order,
        "code": fixes.layout(scene.planar, scene.dtype),
    }
    action = "transpose to planes" if scene.planar else "keep the pixels interleaved"
    fix = f"{action} and make the array contiguous; reshape moves nothing"
    if view.again:
        evidence = f"the values were already {right.order}, and were converted to it a second time"
        yield Fault(
            "layout", evidence, "convert the layout once", details, alone=_stored_densely(scene, view)
        )
    elif scene.channels > 1 and view.order != right.order:
        evidence = f"the values are {_ORDERS[view.order]}, and the model takes them {_ORDERS[right.order]}"
        yield Fault("layout", evidence, fix, details, alone=_stored_densely(scene, view))
    if transposed:
        evidence = f"rows and columns are swapped: the order is {stored}"
        yield Fault(
            "layout", evidence, fix, details, alone=lambda: scene.flattened(TRANSPOSED.apply(scene.render()))
        )


def _shape_faults(scene: Scene, rebuilt: Reconstruction) -> Iterator[Fault]:
    view, alone = rebuilt.view, _stored_densely(scene, rebuilt.view)
    if view.depth != scene.channels:
        yield replace(_extra_channels_fault(scene, rebuilt), alone=alone)
    only_turned = view.size == scene.size[::-1] and rebuilt.geometry.turn.transposed
    if view.size != scene.size and not only_turned:
        yield replace(_size_fault(scene, view.size), alone=alone)


def _extra_channels_fault(scene: Scene, rebuilt: Reconstruction) -> Fault:
    depth = rebuilt.view.depth
    evidence = f"each pixel has {depth} channels, and the model takes {scene.channels}"
    if scene.channels == 1:
        details = {"channels": depth, "code": fixes.color(scene.recipe)}
        return Fault("color-space", evidence, "convert to gray", details)
    details = {"channels": depth, "code": fixes.drop_alpha()}
    if rebuilt.reading.values[3 : rebuilt.view.row * 4 : 4].any():
        return Fault("color-space", f"{evidence}: it is RGBA or BGRA", "drop the alpha channel", details)
    return Fault("layout", f"{evidence}: they are padded with zeros", "drop the padding", details)


def _size_fault(scene: Scene, size: Size) -> Fault:
    if size == scene.size[::-1]:
        cause, fix = "layout", "cv2.resize and Pillow take (width, height)"
    elif scene.recipe.fit == "letterbox":
        cause, fix = "letterbox", "fit the picture to the whole input, not to a multiple of the stride"
    else:
        cause, fix = "resize", "resize to the model's size"
    evidence = f"the picture is {shape_text(size)}, and the model takes {shape_text(scene.size)}"
    return Fault(cause, evidence, fix, {"size": list(size), "code": fixes.fit(scene.recipe, scene.size)})


def _pitch_faults(scene: Scene, view: View, itemsize: int) -> Iterator[Fault]:
    alone, dense = _stored(scene, view), view.row * itemsize
    if view.pitch:
        pitch, rows = view.pitch * itemsize, view.size[0] * (view.depth if view.order == "CHW" else 1)
        details = {"pitch_bytes": pitch, "row_bytes": dense, "code": fixes.unpitch(pitch, dense, rows)}
        evidence = (
            f"rows lie {pitch} bytes apart, and the engine reads them {dense} apart, which shears the picture"
        )
        fix = "copy row by row with the true pitch, or make the image dense first"
        if view.skipping:
            evidence = f"dense rows of {dense} bytes were copied as if they lay {pitch} apart"
            fix, details["code"] = "copy it in one piece, or with the true pitch", fixes.upload()
        yield Fault("row-pitch", evidence, fix, details, alone=alone)
    if view.gap:
        details = {"plane_gap_bytes": view.gap * itemsize, "code": fixes.upload()}
        evidence = f"a gap of {view.gap * itemsize} bytes follows each plane, which shifts the later planes"
        yield Fault("row-pitch", evidence, "put the planes back to back", details, alone=alone)


def _tail_faults(scene: Scene, dump: Dump, rebuilt: Reconstruction) -> Iterator[Fault]:
    values, written = rebuilt.reading.values, rebuilt.reading.written
    binding_bytes = scene.values * scene.dtype.itemsize
    short = values.size < scene.values and (written is None or dump.values.nbytes < binding_bytes)
    if rebuilt.cut is None and not (short and rebuilt.view.size in (scene.size, scene.size[::-1])):
        return
    cut = values.size if rebuilt.cut is None else rebuilt.cut
    # Values of a wider type fill the binding early, which is no second fault.
    if written is None or cut * written.itemsize != binding_bytes:
        fault = tail_fault(values[cut : scene.values], cut, scene.values, "input")
        yield replace(fault, alone=lambda: sized(scene.tensor()[:cut], scene.values))
