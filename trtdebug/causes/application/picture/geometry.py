"""Every way to get a picture onto the canvas that we can name, right or wrong."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple, Tuple

import numpy as np

from trtdebug.preprocess.geometry import Picture, Placement, as_image, as_pixels, opencv, paste, resize
from trtdebug.preprocess.recipe import FILTERS, OPENCV_FILTERS, PILLOW_FILTERS, Size

Edges = Tuple[int, int, int, int]  # top, left, bottom, right

# Bilinear on other sampling grids: PyTorch's align_corners, and that of TensorFlow 1 and many CUDA kernels.
GRID_FILTERS = {
    "linear-corners": "bilinear with aligned corners",
    "linear-asymmetric": "bilinear without half-pixel centres",
}
_CACHED_BYTES = 96 << 20


class Turn(NamedTuple):
    """One of the eight ways to lay a picture down: transposed first, then mirrored."""

    transposed: bool = False
    rows: bool = False
    columns: bool = False

    def apply(self, image: np.ndarray) -> np.ndarray:
        image = image.swapaxes(0, 1) if self.transposed else image
        return image[:: -1 if self.rows else 1, :: -1 if self.columns else 1]

    def undo(self, image: np.ndarray) -> np.ndarray:
        image = image[:: -1 if self.rows else 1, :: -1 if self.columns else 1]
        return image.swapaxes(0, 1) if self.transposed else image

    def size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transposed else size

    def moved(self, placement: Placement) -> Placement:
        """Where the picture lies once its canvas is turned."""
        return self._mirrored(self._swapped(placement))

    def unmoved(self, placement: Placement) -> Placement:
        return self._swapped(self._mirrored(placement))

    def _swapped(self, p: Placement) -> Placement:
        if not self.transposed:
            return p
        return Placement(self.size(p.source), self.size(p.resized), p.left, p.top, self.size(p.canvas))

    def _mirrored(self, p: Placement) -> Placement:
        top = p.canvas[0] - p.resized[0] - p.top if self.rows else p.top
        return replace(p, top=top, left=p.canvas[1] - p.resized[1] - p.left if self.columns else p.left)


UPRIGHT = Turn()
TRANSPOSED = Turn(transposed=True)
TURNS = [Turn(*switches) for switches in itertools.product((False, True), repeat=3)]


@dataclass(frozen=True)
class Geometry:
    """The source is turned, cut to `placement.source` from `origin`, resized, placed and shifted.

    A `late` turn is made on the finished canvas instead. `via` is a size that the picture had on the way,
    and `fraction` the part of the shift that is less than a pixel.
    """

    placement: Placement
    filter: str
    turn: Turn = UPRIGHT
    late: bool = False
    origin: Size = (0, 0)
    shift: Size = (0, 0)
    fraction: tuple[float, float] = (0.0, 0.0)
    via: Size | None = None

    @property
    def seen(self) -> Placement:
        """The placement on the canvas as it is observed, before the shift."""
        return self.turn.moved(self.placement) if self.late else self.placement

    @property
    def edges(self) -> Edges:
        """Of the whole resized picture on the observed canvas, with the shift."""
        top, left = self.seen.top + self.shift[0], self.seen.left + self.shift[1]
        return top, left, top + self.seen.resized[0], left + self.seen.resized[1]

    @property
    def content(self) -> np.ndarray:
        """Which pixels of the unshifted canvas show the picture."""
        mask = np.zeros(self.seen.canvas, bool)
        mask[self.seen.content] = True
        return mask


class Painter:
    """Renders geometries of one picture. Resizes are kept, since a search asks for each many times."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        self.filters = (*(FILTERS if pixels.dtype == np.uint8 else OPENCV_FILTERS), *GRID_FILTERS)
        self._sources: dict[tuple, Picture] = {}
        self._resized: dict[tuple, np.ndarray] = {}

    def canvas(self, geometry: Geometry) -> np.ndarray:
        """Height x width x RGB, padded with 0, and not yet shifted by whole pixels."""
        canvas = paste(self._resize(geometry), geometry.placement, (0, 0, 0))
        canvas = geometry.turn.apply(canvas) if geometry.late else canvas
        for axis, fraction in enumerate(geometry.fraction):
            if fraction:
                canvas = _interpolated(canvas, np.arange(canvas.shape[axis]) - fraction, axis)
        return canvas

    def _resize(self, geometry: Geometry) -> np.ndarray:
        size, filter = geometry.placement.resized, geometry.filter
        turn = UPRIGHT if geometry.late else geometry.turn
        part = turn, geometry.origin, geometry.placement.source, geometry.via
        if (part, size, filter) not in self._resized:
            if sum(image.nbytes for image in self._resized.values()) > _CACHED_BYTES:
                self._resized.clear()
            source = self._source(part, filter in PILLOW_FILTERS)
            scaled = (
                _on_grid(source, size, filter) if filter in GRID_FILTERS else resize(source, size, filter)
            )
            self._resized[part, size, filter] = scaled
        return self._resized[part, size, filter]

    def _source(self, part: tuple, for_pillow: bool) -> Picture:
        if (part, for_pillow) not in self._sources:
            turn, (top, left), (height, width), via = part
            if len(self._sources) * self.pixels.nbytes > _CACHED_BYTES:
                self._sources.clear()
            pixels = np.ascontiguousarray(_turned(self.pixels, turn)[top : top + height, left : left + width])
            pixels = resize(pixels, via, "linear") if via else pixels
            self._sources[part, for_pillow] = as_image(pixels) if for_pillow else pixels
        return self._sources[part, for_pillow]


def shifted(image: np.ndarray, shift: Size, fill: float = 0) -> np.ndarray:
    """The first two axes moved by `shift`."""
    if shift == (0, 0):
        return image
    size = image.shape[0], image.shape[1]
    placement = Placement(size, size, *shift, size)
    moved = np.full(image.shape, fill, image.dtype)
    moved[placement.content] = image[placement.kept]
    return moved


def _turned(pixels: np.ndarray, turn: Turn) -> np.ndarray:
    """OpenCV turns a large photo many times faster than NumPy copies a view of it."""
    cv2 = opencv()
    pixels = cv2.transpose(pixels) if turn.transposed else pixels
    if turn.rows or turn.columns:
        pixels = cv2.flip(pixels, -1 if turn.rows and turn.columns else int(turn.columns))
    return pixels


def _on_grid(source: Picture, size: Size, filter: str) -> np.ndarray:
    image = as_pixels(source)
    for axis, length in enumerate(size):
        old = image.shape[axis]
        step = (old - 1) / max(length - 1, 1) if filter == "linear-corners" else old / length
        image = _interpolated(image, np.arange(length) * step, axis)
    return image


def _interpolated(image: np.ndarray, places: np.ndarray, axis: int) -> np.ndarray:
    places = np.clip(places, 0, image.shape[axis] - 1)
    before = places.astype(int)
    weight = (places - before).astype(np.float32).reshape([-1 if i == axis else 1 for i in range(3)])
    after = np.minimum(before + 1, image.shape[axis] - 1)
    return image.take(before, axis) * (1 - weight) + image.take(after, axis) * weight
