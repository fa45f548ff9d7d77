"""One mistake that an application can make with its input, and the tensors that a stack of them gives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Callable, Mapping, Tuple

import numpy as np

from trtdebug.causes.application.inputs import RightInput
from trtdebug.causes.application.picture.axes import View, right_view
from trtdebug.causes.application.picture.geometry import UPRIGHT, Painter, Turn, shifted
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.picture.tone import Plane, Tone, tone_of
from trtdebug.causes.application.reading import sized
from trtdebug.model.spec import Tensors
from trtdebug.preprocess.geometry import opencv, size_of
from trtdebug.preprocess.values import to_gray

# In the order in which an application makes them.
_FAMILIES = "range matrix turn fit filter order values clip noise shift view buffer binding".split()
_STRIP_ROWS = 32
_KEPT_PHOTO_BYTES = 16 << 20  # each also keeps its turns and resizes


@dataclass(frozen=True, eq=False)
class Mistake:
    """Two of one `family` exclude each other. `step` is the step of the recipe that it departs from.

    A `common` one is among the usual forms of its cause. The fields after that say what it does, each at
    its own stage between the photo and the binding.
    """

    cause: str
    label: str
    family: str
    step: str | None = None
    common: bool = False
    decoder: np.ndarray | None = (
        None  # a matrix for the photo's RGB pixels, with an optional column of offsets
    )
    recipe: dict[str, Any] | None = None
    turn: Turn = UPRIGHT
    plane: Callable[[Plane], Plane] | None = None
    picture: Callable[[np.ndarray], np.ndarray] | None = None
    shift: tuple[int, int] = (0, 0)
    view: View | None = None
    buffer: Callable[[np.ndarray], np.ndarray] | None = None
    swap: tuple[str, str] | None = None


Stack = Tuple[Mistake, ...]


def causes_of(stack: Stack) -> set[str]:
    return {mistake.cause for mistake in stack}


def can_stack(stack: Stack) -> bool:
    """An input that was never written hides every other mistake."""
    return "stale-buffer" not in causes_of(stack)


def without(stack: Stack, family: str) -> Stack:
    return tuple(mistake for mistake in stack if mistake.family != family)


class FaultyInputs:
    """Makes mistakes in the input called `name`."""

    def __init__(self, inputs: Mapping[str, RightInput], name: str) -> None:
        self._inputs, self._name = inputs, name
        self._scenes = list(filter(None, map(inputs[name].scene, range(inputs[name].slots))))
        photo_bytes = sum(scene.pixels.nbytes for scene in self._scenes)
        self._painters = lru_cache(2 + _KEPT_PHOTO_BYTES // max(photo_bytes, 1))(self._decoded)

    @np.errstate(all="ignore")
    def feeds(self, stack: Stack) -> Tensors:
        """Every input of the model."""
        right = self._inputs[self._name].tensor
        stack = tuple(sorted(stack, key=lambda mistake: _FAMILIES.index(mistake.family)))
        values = right.reshape(-1)
        if any(not (mistake.buffer or mistake.swap) for mistake in stack):
            painters = self._painters(tuple(mistake for mistake in stack if mistake.decoder is not None))
            values = np.concatenate([_faulty_slot(*slot, stack) for slot in zip(self._scenes, painters)])
            values = (values if right.dtype.kind == "f" else np.rint(values)).astype(right.dtype, copy=False)
        for mistake in stack:
            values = mistake.buffer(values) if mistake.buffer else values
        feeds = {name: other.tensor for name, other in self._inputs.items()}
        feeds[self._name] = sized(values, right.size).reshape(right.shape)
        for first, second in (mistake.swap for mistake in stack if mistake.swap):
            one, other = feeds[first], feeds[second]
            feeds[first], feeds[second] = other.reshape(one.shape), one.reshape(other.shape)
        return feeds

    def _decoded(self, mistakes: Stack) -> list[Painter]:
        """For each slot, the photo as it is before the resize."""
        painters = []
        for scene in self._scenes:
            pixels = scene.pixels
            for matrix in (mistake.decoder for mistake in mistakes if mistake.decoder is not None):
                pixels = _transformed(pixels, matrix)
            if scene.recipe.color == "gray" and not scene.inferred:
                pixels = np.repeat(to_gray(pixels, scene.recipe.filter), 3, axis=2)
            painters.append(scene.painter if pixels is scene.pixels else Painter(pixels))
        return painters


def _transformed(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """In floats, since OpenCV's 8-bit path rounds the matrix; in strips, since a photo can be large."""
    result = np.empty_like(pixels)
    for top in range(0, len(pixels), _STRIP_ROWS):
        strip = opencv().transform(pixels[top : top + _STRIP_ROWS].astype(np.float32), matrix)
        result[top : top + _STRIP_ROWS] = np.rint(strip.clip(0, 255))
    return result


def _faulty_slot(scene: Scene, painter: Painter, stack: Stack) -> np.ndarray:
    """The flat values of one picture of the batch."""
    changes = {key: value for mistake in stack for key, value in (mistake.recipe or {}).items()}
    changed = replace(scene, recipe=replace(scene.recipe, **changes) if changes else scene.recipe)
    changed.painter = painter
    view = next((mistake.view for mistake in stack if mistake.view), right_view(scene))
    turn = next((mistake.turn for mistake in stack if mistake.turn != UPRIGHT), UPRIGHT)
    tone = tone_of(changed.recipe, scene.channels)
    for mistake in stack:
        tone = Tone(tuple(map(mistake.plane, tone.planes))) if mistake.plane else tone
    values = changed.render(changed.geometry(turn, view.size), tone)
    for mistake in stack:
        values = shifted(mistake.picture(values) if mistake.picture else values, mistake.shift)
    if view == right_view(scene):
        return scene.flattened(values)
    index = replace(view, size=size_of(values)).index(scene.channels)
    opaque = float(tone.planes[0].apply(np.full(3, 255)))
    buffer = np.full(max(index.max() + 2, scene.values), opaque if view.depth == 4 else 0, np.float32)
    buffer[index] = values
    return buffer[: scene.values]
