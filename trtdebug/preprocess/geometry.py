"""Resizing, cropping and padding. Pixels are uint8, height x width x channels."""

from __future__ import annotations

from dataclasses import dataclass
from types import ModuleType
from typing import Sequence, Union

import numpy as np
from PIL import Image

from trtdebug.errors import InputError, SetupError
from trtdebug.preprocess.decode import MAX_PIXELS, to_array
from trtdebug.preprocess.recipe import PILLOW_FILTERS, Recipe, Size
from trtdebug.text import shape_text

Picture = Union[np.ndarray, Image.Image]


@dataclass(frozen=True)
class Placement:
    """The top left `source` of the image is resized to `resized` and laid at `top`, `left` on the `canvas`.

    A negative offset is a crop. `source` is the whole image, unless an odd last row or column is dropped.
    """

    source: Size
    resized: Size
    top: int
    left: int
    canvas: Size

    @property
    def content(self) -> tuple[slice, slice]:
        """The rows and columns of the canvas that show the image."""
        rows = _overlap(self.top, self.resized[0], self.canvas[0])
        columns = _overlap(self.left, self.resized[1], self.canvas[1])
        return rows, columns

    @property
    def kept(self) -> tuple[slice, slice]:
        """The same pixels, as rows and columns of the resized image."""
        rows = _overlap(-self.top, self.canvas[0], self.resized[0])
        columns = _overlap(-self.left, self.canvas[1], self.resized[1])
        return rows, columns

    @property
    def padded(self) -> bool:
        return self.content != (slice(0, self.canvas[0]), slice(0, self.canvas[1]))


def size_of(image: Picture) -> Size:
    if isinstance(image, Image.Image):
        return image.height, image.width
    return image.shape[0], image.shape[1]


def place(recipe: Recipe, source: Size, canvas: Size) -> Placement:
    """Where an image of size `source` lands. This is arithmetic alone."""
    if recipe.even_source:
        source = max(source[0] // 2 * 2, 1), max(source[1] // 2 * 2, 1)
    resized = _resized_size(recipe, source, recipe.box(canvas))
    top, left = (_offset(recipe, room - side) for room, side in zip(canvas, resized))
    return Placement(source, resized, top, left, canvas)


def resize(image: Picture, size: Size, filter: str) -> np.ndarray:
    if size_of(image) == size:
        return as_pixels(image)
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(
            f"an image of {shape_text(size_of(image))} would be resized to {shape_text(size)}, "
            f"over the limit of {MAX_PIXELS // 10**6} million pixels"
        )
    height, width = size
    if filter in PILLOW_FILTERS:
        resampling = Image.Resampling[filter[len("pil-") :].upper()]
        return as_pixels(as_image(image).resize((width, height), resampling))
    cv2 = opencv()
    interpolation = getattr(cv2, "INTER_LANCZOS4" if filter == "lanczos" else f"INTER_{filter.upper()}")
    return as_pixels(cv2.resize(as_pixels(image), (width, height), interpolation=interpolation))


def paste(resized: np.ndarray, placement: Placement, pad: Sequence[float]) -> np.ndarray:
    """Crop and pad an image that is already resized. Any dtype will do."""
    if not placement.padded:
        return resized[placement.kept]
    canvas = np.empty((*placement.canvas, resized.shape[2]), resized.dtype)
    canvas[0] = pad
    canvas[1:] = canvas[0]  # whole rows copy far faster than a colour broadcasts
    canvas[placement.content] = resized[placement.kept]
    return canvas


def as_pixels(image: Picture) -> np.ndarray:
    return to_array(image) if isinstance(image, Image.Image) else np.atleast_3d(image)


def as_image(image: Picture) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    return Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)


def opencv() -> ModuleType:
    """The cv2 module. It is slow to import, and Pillow's filters do without it."""
    try:
        import cv2
    except ImportError as error:
        raise SetupError(
            f"this resize filter needs OpenCV, which does not load: {error}",
            "run: trtdebug doctor, or use --filter pil-bilinear",
        ) from error
    return cv2


def _resized_size(recipe: Recipe, source: Size, box: Size) -> Size:
    if recipe.fit == "stretch":
        return box
    (height, width), (box_height, box_width) = source, box
    # The side that must shrink most meets the box in a letterbox, and the other side in a crop.
    height_shrinks_most = box_height * width <= box_width * height
    if height_shrinks_most == (recipe.fit == "letterbox"):
        return box_height, _scaled_side(recipe, width, box_height, height)
    return _scaled_side(recipe, height, box_width, width), box_width


def _scaled_side(recipe: Recipe, side: int, numerator: int, denominator: int) -> int:
    rounding = recipe.size_rounding or ("floor" if recipe.fit == "crop" else "round")
    if rounding == "floor":
        return max(side * numerator // denominator, 1)
    # In Ultralytics' order of operations, which settles the exact halves.
    return max(round(side * (numerator / denominator)), 1)


def _offset(recipe: Recipe, spare: int) -> int:
    """Where the image starts along an axis on which the canvas is `spare` pixels longer than it."""
    if recipe.anchor == "corner":
        return 0
    if spare >= 0:
        return spare // 2
    excess = -spare
    cropped = round(excess / 2) if recipe.crop_rounding == "round" else excess // 2
    return -cropped


def _overlap(start: int, length: int, room: int) -> slice:
    """The part of `start` to `start + length` that lies within 0 to `room`."""
    return slice(min(max(start, 0), room), max(min(start + length, room), 0))
