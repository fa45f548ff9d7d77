"""Colour order and normalisation, on arrays of height x width x channels."""

from __future__ import annotations

import numpy as np

from trtdebug.errors import InputError
from trtdebug.preprocess.geometry import Picture, as_image, as_pixels, opencv
from trtdebug.preprocess.recipe import PILLOW_FILTERS, MeanImage, Recipe, divisor
from trtdebug.text import shape_text


def to_gray(image: Picture, filter: str) -> np.ndarray:
    """BT.601 luma from the library that `filter` belongs to: the two round a few pixels differently."""
    if filter in PILLOW_FILTERS:
        return as_pixels(as_image(image).convert("L"))
    cv2, pixels = opencv(), as_pixels(image)
    return pixels if pixels.shape[2] == 1 else as_pixels(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))


def order_channels(pixels: np.ndarray, color: str, channels: int = 3) -> np.ndarray:
    """A view of RGB or gray pixels in the model's channel order."""
    if pixels.shape[2] == 1:
        return np.broadcast_to(pixels, (*pixels.shape[:2], channels))
    return pixels[..., ::-1] if color == "bgr" else pixels


def normalise(pixels: np.ndarray, recipe: Recipe) -> np.ndarray:
    """New float32 values, rounded as the libraries round them. `pixels` are in the model's channel order.

    The result is a view of whole planes: NumPy is fastest on those, and NCHW then needs no copy.
    """
    planes = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
    if recipe.mean_image is not None:
        planes -= _cropped_mean(recipe.mean_image, planes.shape).transpose(2, 0, 1)
    scale, mean, std = np.array(recipe.scale), np.array(recipe.mean), np.array(recipe.std)
    if recipe.mean_first:
        _update(planes, np.subtract, mean / scale)
        _update(planes, np.multiply, scale / std)
    else:
        by = divisor(recipe.scale)
        if by:  # x / 255 and x * (1 / 255) round differently
            _update(planes, np.divide, np.array(by))
        else:
            _update(planes, np.multiply, scale)
        _update(planes, np.subtract, mean)
        _update(planes, np.divide, std)
    return planes.transpose(1, 2, 0)


def _update(planes: np.ndarray, operation: np.ufunc, operand: np.ndarray) -> None:
    """In place, with one number or one for each plane. A step that would change nothing is skipped."""
    neutral = 0 if operation is np.subtract else 1
    if (operand != neutral).any():
        operation(planes, operand.astype(np.float32).reshape(-1, 1, 1), out=planes)


def gain_and_offset(recipe: Recipe, channels: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's values as `pixel * gain + offset`, with a mean image taken at its average."""
    gain = np.broadcast_to(np.divide(recipe.scale, recipe.std), channels)
    offset = np.broadcast_to(-np.divide(recipe.mean, recipe.std), channels)
    if recipe.mean_image is not None:
        offset = offset - gain * recipe.mean_image.values.mean(axis=(0, 1))
    return gain, offset


def _cropped_mean(mean: MeanImage, shape: tuple[int, ...]) -> np.ndarray:
    """Caffe keeps the mean of the whole training picture, and crops it with the image."""
    channels, height, width = shape
    top, left = (mean.shape[0] - height) // 2, (mean.shape[1] - width) // 2
    if min(top, left) < 0 or mean.shape[2] != channels:
        raise InputError(
            f"the mean image is {shape_text(mean.shape)}, but the model takes {height}x{width}x{channels}",
            "give a mean for each channel with --mean",
        )
    return mean.values[top : top + height, left : left + width]
