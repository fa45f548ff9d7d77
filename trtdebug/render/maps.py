"""A tensor's channels as tiles, alone or beside another side's and their difference."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np
from PIL import Image

from trtdebug.preprocess.recipe import Size
from trtdebug.render.pictures import GAPS, VALUES, Span, gaps, heat, shared_span, span

_MOST_ASPECT = 3


class Tile(NamedTuple):
    image: Image.Image
    label: str


def tile_size(plane: Sequence[int], side: int) -> Size:
    """The plane's proportions, except that a long table is stretched enough to be seen."""
    height, width = (max(round(side * size / max(plane)), side // _MOST_ASPECT) for size in plane)
    return height, width


def _for_display(planes: np.ndarray) -> np.ndarray:
    """A vector is wrapped into rows, and a long table is laid on its side."""
    channels, height, width = planes.shape
    if height == 1 and width > 16:
        least = math.ceil(math.sqrt(width))
        columns = min(range(least, 2 * least), key=lambda size: -width % size)
        planes = np.pad(planes[:, 0], [(0, 0), (0, -width % columns)], "minimum")
        return planes.reshape(channels, -1, columns)
    return planes.transpose(0, 2, 1) if height > 8 * width else planes


def worst_channels(expected: np.ndarray, actual: np.ndarray, most: int) -> list[int]:
    """Those with the largest difference, NaN first, in the order of their numbers."""
    largest = gaps(expected, actual)[0].max(axis=(1, 2))
    return sorted(np.argsort(-np.where(np.isnan(largest), np.inf, largest), kind="stable")[:most].tolist())


def tiles(
    planes: np.ndarray, channels: Sequence[int], side: int, like: np.ndarray | None = None
) -> list[Tile]:
    """Each channel spans its own range, or that of the same channel in `like`."""
    limits = [span(planes[c]) if like is None else shared_span(like[c], planes[c]) for c in channels]
    return _drawn(planes, channels, side, limits, VALUES)


def gap_tiles(
    expected: np.ndarray, actual: np.ndarray, channels: Sequence[int], side: int
) -> tuple[list[Tile], str]:
    """All on one scale, with a caption that states it."""
    found, brightest = gaps(expected, actual)
    drawn = _drawn(found, channels, side, [(0, brightest)] * len(channels), GAPS)
    return drawn, gap_text(found, brightest)


def gap_text(found: np.ndarray, brightest: float = 0) -> str:
    if not np.isfinite(found).any():
        return "all NaN or inf"
    largest, rest = span(found)[1], "" if np.isfinite(found).all() else " where finite"
    scale = f"; white is {brightest:.3g}" if brightest > largest else ""
    return f"up to {largest:.3g}{rest}{scale}" if found.any() else "none"


def _drawn(
    planes: np.ndarray, channels: Sequence[int], side: int, limits: Sequence[Span], palette: bytes
) -> list[Tile]:
    planes = _for_display(planes)
    size = tile_size(planes.shape[1:], side)
    images = (heat(planes[c], limit, size, palette) for c, limit in zip(channels, limits))
    labels = [str(channel) if len(planes) > 1 else "" for channel in channels]
    return [
        Tile(image.resize(size[::-1], Image.Resampling.NEAREST), label)
        for image, label in zip(images, labels)
    ]
