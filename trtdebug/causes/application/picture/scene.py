"""A picture, and how it should have become a tensor."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trtdebug.causes.application.picture.geometry import UPRIGHT, Geometry, Painter, Turn, shifted
from trtdebug.causes.application.picture.tone import Tone, tone_of
from trtdebug.preprocess.geometry import place, size_of
from trtdebug.preprocess.recipe import Recipe, Size
from trtdebug.preprocess.values import normalise

# How a photo is stored, by its EXIF orientation.
_AS_STORED = {
    2: Turn(columns=True),
    3: Turn(rows=True, columns=True),
    4: Turn(rows=True),
    5: Turn(transposed=True),
    6: Turn(transposed=True, rows=True),
    7: Turn(transposed=True, rows=True, columns=True),
    8: Turn(transposed=True, columns=True),
}


@dataclass
class Scene:
    """`pixels` are upright RGB in 0..255. `planar` says that the tensor is CHW and not HWC.

    A scene that is `inferred` from a tensor has no photo behind it, and no recipe but a likely one.
    Unless its values are `whole_pixels` under a usual recipe, it may be no picture at all.
    """

    pixels: np.ndarray
    recipe: Recipe
    size: Size
    channels: int
    planar: bool
    dtype: np.dtype
    orientation: int = 1
    inferred: bool = False
    whole_pixels: bool = True

    @property
    def stored_turn(self) -> Turn | None:
        """The turn that a loader leaves in the picture by ignoring its EXIF tag."""
        return _AS_STORED.get(self.orientation)

    @property
    def size_of_source(self) -> Size:
        return size_of(self.pixels)

    def cuts_first(self, geometry: Geometry) -> bool:
        """Whether more than an odd last row and column is dropped before the resize."""
        whole = self.size_of_source if geometry.late else geometry.turn.size(self.size_of_source)
        return geometry.origin != (0, 0) or max(np.subtract(whole, geometry.placement.source)) > 1

    @cached_property
    def painter(self) -> Painter:
        return Painter(self.pixels)

    @cached_property
    def tone(self) -> Tone:
        return tone_of(self.recipe, self.channels)

    @cached_property
    def mean_field(self) -> np.ndarray | None:
        """What a mean image adds to each value, beyond its average."""
        if self.recipe.mean_image is None:
            return None
        return normalise(np.zeros((*self.size, self.channels)), self.recipe) - self.tone.offset.astype("f4")

    @cached_property
    def _right_tensor(self) -> np.ndarray:
        return self.tensor()

    @cached_property
    def thumbnail(self) -> np.ndarray:
        step = max(max(self.pixels.shape) // 256, 1)
        return self.pixels[::step, ::step].astype(np.float32)

    @cached_property
    def gray(self) -> bool:
        return float(np.ptp(self.thumbnail, axis=2).mean()) < 0.5

    @cached_property
    def flat(self) -> bool:
        return float(self.thumbnail.std(axis=(0, 1)).max()) < 2

    @cached_property
    def featureless(self) -> bool:
        """In a flat colour or an even gradient, another place looks like another offset."""
        if self.flat or min(self.thumbnail.shape[:2]) < 8:
            return True
        return max(np.abs(np.diff(self.thumbnail, 2, axis)).max() for axis in (0, 1)) < 4

    @property
    def values(self) -> int:
        """How many the tensor has."""
        return self.size[0] * self.size[1] * self.channels

    def geometry(
        self, turn: Turn = UPRIGHT, canvas: Size | None = None, recipe: Recipe | None = None
    ) -> Geometry:
        """What the recipe does to the picture after `turn`."""
        recipe = recipe or self.recipe
        placement = place(recipe, turn.size(self.size_of_source), canvas or self.size)
        return Geometry(placement, recipe.filter, turn)

    def render(
        self, geometry: Geometry | None = None, tone: Tone | None = None, pad: np.ndarray | None = None
    ) -> np.ndarray:
        """Height x width x channels. What is not given is as the recipe says; `pad` is in finished values."""
        geometry, tone = geometry or self.geometry(), tone or self.tone
        values = tone.apply(self.painter.canvas(geometry))
        if geometry.seen.padded:
            values[~geometry.content] = self.padding(tone) if pad is None else pad
        if self.mean_field is not None and values.shape == self.mean_field.shape:
            values += self.mean_field
        return shifted(values, geometry.shift)

    def tensor(
        self, geometry: Geometry | None = None, tone: Tone | None = None, pad: np.ndarray | None = None
    ) -> np.ndarray:
        """The same, flat and in the order that the model takes."""
        return self.flattened(self.render(geometry, tone, pad))

    def levels_from_right(self, tensor: np.ndarray) -> float:
        """RMS, for a flat tensor. Infinite if it has another size."""
        if tensor.size != self.values:
            return np.inf
        gap = tensor.astype(np.float64) - self._right_tensor
        return float(np.sqrt(np.mean(gap**2)) / np.abs(self.tone.gain).mean())

    def padding(self, tone: Tone) -> np.ndarray:
        """The finished values of the recipe's padding."""
        if self.recipe.pad is None:
            return np.zeros(self.channels, np.float32)
        return tone.apply(np.array([[(self.recipe.pad * 3)[:3]]]))[0, 0]

    def flattened(self, values: np.ndarray) -> np.ndarray:
        """Height x width x channels, in the order that the model takes."""
        return (values.transpose(2, 0, 1) if self.planar else values).reshape(-1)

    def hidden(self) -> list[str]:
        """What this picture cannot reveal, each with its reason."""
        if self.flat:
            return ["layout, flip, rotation, shift, crop or resize (it is one flat colour)"]
        small, (height, width) = self.thumbnail, size_of(self.pixels)
        same_shape = abs(height * self.size[1] / (width * self.size[0]) - 1) * max(self.size) < 1
        mirrored = [
            np.abs(Turn(rows=rows, columns=not rows).apply(small) - small).mean() < 1
            for rows in (False, True)
        ]
        applies = {
            "channel-order or color-space (it is gray)": self.gray and self.channels == 3,
            "letterbox (it has the model's aspect ratio)": same_shape,
            "resize (it needs no resizing)": self.geometry().placement.resized == (height, width),
            "flip (it is symmetric)": any(mirrored),
        }
        return [reason for reason, true in applies.items() if true]
