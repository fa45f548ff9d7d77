"""Values as pixels: photos, feature maps, differences and masks."""

from __future__ import annotations

import colorsys
import io
import math
from typing import Any, NamedTuple, Sequence, Tuple

import numpy as np
from PIL import Image

from trtdebug.judge.metrics import difference
from trtdebug.preprocess.presets import PRESETS
from trtdebug.preprocess.recipe import Recipe, Size
from trtdebug.preprocess.values import gain_and_offset

Span = Tuple[float, float]

_NOT_FINITE = (214, 60, 178)  # magenta, which neither ramp holds
_LEVELS = 255  # the palette's last entry is for NaN and infinity
# A difference is drawn against at least this share of the expected range or constant, so that rounding stays
# dark.
_FAINT = 0.05
# How far FP16 storage can move a pixel from a whole number.
_WHOLE = 0.13
_ENCODING: dict[str, dict[str, Any]] = {
    "jpeg": {"quality": 90, "subsampling": 0},
    "png": {"compress_level": 3},
}
_NORMALISATIONS = ("unit", "raw", "keras-tf", "imagenet", "keras-caffe", "clip")


def _ramp(*colors: tuple[int, int, int]) -> bytes:
    places = np.linspace(0, len(colors) - 1, _LEVELS)
    table = np.stack([np.interp(places, range(len(colors)), part) for part in zip(*colors)], axis=1)
    return table.round().astype(np.uint8).tobytes() + bytes(_NOT_FINITE)


VALUES = _ramp((13, 20, 38), (31, 68, 120), (36, 134, 150), (122, 200, 140), (246, 245, 190))
GAPS = _ramp((8, 8, 10), (140, 40, 16), (232, 120, 24), (255, 214, 110), (255, 255, 255))


class Photo(NamedTuple):
    """`recipe` is the normalisation that was undone; with None the values were stretched to fit."""

    image: Image.Image
    recipe: Recipe | None


def span(values: np.ndarray) -> Span:
    """The range of the finite values."""
    usable = np.isfinite(values)
    finite = values if usable.all() else values[usable]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def range_text(values: np.ndarray) -> str:
    broken = values.size - np.count_nonzero(np.isfinite(values))
    if broken == values.size:
        return "all NaN or inf"
    low, high = span(values)
    text = f"all {low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"
    return f"{text}; {broken:,} NaN or inf" if broken else text


def shared_span(expected: np.ndarray, actual: np.ndarray) -> Span:
    """One scale for both sides. It is the expected one, which junk on the other side cannot flatten."""
    low, high = span(expected)
    return (low, high) if low < high else span(np.array([low, *span(actual)]))


def gaps(expected: np.ndarray, actual: np.ndarray) -> tuple[np.ndarray, float]:
    """The absolute differences, and the one to draw brightest."""
    found, (low, high) = difference(expected, actual), span(expected)
    return found, max(span(found)[1], _FAINT * (high - low or abs(high)))


def heat(plane: np.ndarray, limits: Span, most: Size, palette: bytes) -> Image.Image:
    """One plane, shrunk to at most `most` rows and columns."""
    plane, (low, high) = peaks(plane, most).astype(np.float64), limits
    with np.errstate(all="ignore"):
        levels = np.clip((plane - low) / (high - low or 1), 0, 1) * (_LEVELS - 1)
    levels = np.where(np.isfinite(plane), np.rint(np.nan_to_num(levels)), _LEVELS)
    image = Image.fromarray(levels.astype(np.uint8))
    image.putpalette(palette)
    return image


def peaks(plane: np.ndarray, most: Size) -> np.ndarray:
    """Each block becomes its value of the largest size, so that one outlier or NaN survives shrinking."""
    for axis, room in enumerate(most):
        if plane.shape[axis] > room:
            low, high = extremes(plane, room, axis)
            plane = np.where(high >= -low, high, low)
    return plane


def extremes(values: np.ndarray, blocks: int, axis: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value in each of `blocks` stretches. NaN wins both."""
    starts = np.arange(blocks) * values.shape[axis] // blocks
    with np.errstate(invalid="ignore"):
        low, high = np.minimum.reduceat(values, starts, axis), np.maximum.reduceat(values, starts, axis)
    return low.astype(np.float64), high.astype(np.float64)


def photo(planes: np.ndarray, recipe: Recipe | None, side: int) -> Photo:
    """Channels x height x width as the picture that they were made from, at most `side` pixels long."""
    step = max(max(planes.shape[1:]) // (2 * side), 1)
    planes = planes[:3, ::step, ::step]
    recipe = recipe if recipe is not None and suits(planes, recipe) else recognised(planes)
    if recipe is not None:
        pixels = _undone(planes, recipe)[:: -1 if recipe.color == "bgr" else 1]
    else:
        low, high = span(planes)
        with np.errstate(all="ignore"):
            pixels = (planes.astype(np.float64) - low) * (255 / (high - low or 1))
    rgb = np.empty((*planes.shape[1:], 3), np.uint8)
    rgb[...] = np.rint(np.clip(np.nan_to_num(pixels), 0, 255)).transpose(1, 2, 0)
    rgb[~np.isfinite(planes).all(axis=0)] = _NOT_FINITE
    image = Image.fromarray(rgb)
    image.thumbnail((side, side), Image.Resampling.BOX, reducing_gap=None)
    return Photo(image, recipe)


def recognised(planes: np.ndarray) -> Recipe | None:
    """The common normalisation whose undoing gives whole numbers from 0 to 255."""
    probe = _probe(planes[:3])
    for recipe in (PRESETS[name] for name in _NORMALISATIONS):
        if len(recipe.mean) <= len(probe):
            pixels = _undone(probe, recipe)
            with np.errstate(invalid="ignore"):
                whole = np.abs(pixels - np.clip(np.rint(pixels), 0, 255)) < _WHOLE
            low, high = span(pixels)
            if whole.mean() > 0.98 and high - low > 2:  # 0..1 is nearly whole too, if it is dark or a mask
                return recipe
    return None


def suits(planes: np.ndarray, recipe: Recipe) -> bool:
    """Under the wrong normalisation a picture would be all white, all black or all one gray."""
    if max(map(len, (recipe.scale, recipe.mean, recipe.std))) > len(planes):
        return False
    pixels = _undone(_probe(planes), recipe)
    with np.errstate(invalid="ignore"):
        inside = (pixels > -16) & (pixels < 271)
    low, high = span(pixels)
    return bool(inside.mean() > 0.5) and not 0 < high - low < 4


def _probe(planes: np.ndarray) -> np.ndarray:
    return planes[:, :: math.ceil(planes.shape[1] / 64), :: math.ceil(planes.shape[2] / 64)]


def _undone(planes: np.ndarray, recipe: Recipe) -> np.ndarray:
    gain, offset = (part.astype(np.float32)[:, None, None] for part in gain_and_offset(recipe, len(planes)))
    with np.errstate(all="ignore"):
        return (planes.astype(np.float32) - offset) / gain


def class_color(index: int) -> tuple[int, ...]:
    """Hues a golden angle apart, so that neighbouring classes differ. Class 0 is the dark background."""
    color = colorsys.hsv_to_rgb((0.1 + index * 0.381966) % 1, 0.5, 0.84 - 0.2 * (index // 8 % 2))
    return tuple(round(255 * part) for part in color) if index else (24, 28, 38)


def mask(classes: np.ndarray, side: int) -> Image.Image:
    image = Image.fromarray((classes.astype(np.int64) % 256).astype(np.uint8))
    image.putpalette([part for index in range(256) for part in class_color(index)])
    image.thumbnail((side, side), Image.Resampling.NEAREST, reducing_gap=None)
    return image


def mosaic(tiles: Sequence[Image.Image]) -> Image.Image:
    """Pictures of one size in a square, with clear lines between them."""
    if len(tiles) == 1:
        return tiles[0]
    columns, (width, height) = math.ceil(math.sqrt(len(tiles))), tiles[0].size
    whole = Image.new("RGBA", (columns * (width + 2) - 2, math.ceil(len(tiles) / columns) * (height + 2) - 2))
    for place, tile in enumerate(tiles):
        whole.paste(tile.convert("RGB"), (place % columns * (width + 2), place // columns * (height + 2)))
    return whole


def encoded(image: Image.Image, format: str = "png") -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **_ENCODING[format])
    return buffer.getvalue()
