"""Applies a recipe to decoded images: geometry, then values, then the model's layout."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from trtdebug.preprocess.geometry import Picture, Placement, as_pixels, paste, place, resize, size_of
from trtdebug.preprocess.layout import ImageInput
from trtdebug.preprocess.recipe import Recipe, Size
from trtdebug.preprocess.values import normalise, order_channels, to_gray


def prepare(recipe: Recipe, image: Picture, size: Size, channels: int = 3) -> np.ndarray:
    """One RGB image as float32 height x width x channels."""
    placement = place(recipe, size_of(image), size)
    pixels = _fit(recipe, image, placement)
    values = normalise(order_channels(pixels, recipe.color, channels), recipe)
    if recipe.pad is None and placement.padded:  # the padding is zero after normalising, not before
        content = values[placement.content].copy()
        values[...] = 0
        values[placement.content] = content
    return values


def to_batch(prepared: Sequence[np.ndarray], target: ImageInput) -> np.ndarray:
    """The model's tensor for images from `prepare`. If it has no batch axis, several images get one."""
    tensors = [target.to_tensor(image[None]) for image in prepared]
    if len(tensors) == 1:
        return tensors[0]
    return np.concatenate(tensors) if "N" in target.order else np.stack(tensors)


def _fit(recipe: Recipe, image: Picture, placement: Placement) -> np.ndarray:
    """uint8 pixels on the canvas: still RGB, or one gray channel."""
    pad_pixel = np.full((1, 1, 3), recipe.pad or 0, np.uint8)
    if recipe.color == "gray":  # before the resize, as applications that load a gray image have it
        image, pad_pixel = to_gray(image, recipe.filter), to_gray(pad_pixel, recipe.filter)
    if size_of(image) != placement.source:
        height, width = placement.source
        image = as_pixels(image)[:height, :width]
    return paste(resize(image, placement.resized, recipe.filter), placement, pad_pixel[0, 0])
