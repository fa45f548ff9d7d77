"""Which axes of a model's input hold the batch, the channels, the rows and the columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Union

import numpy as np

from trtdebug.model.spec import TensorSpec
from trtdebug.preprocess.recipe import Recipe, Size

Axis = Union[int, str, None]  # a size, or a dynamic axis with or without a name

_CHANNEL_COUNTS = (3, 1)  # the likelier first
_LEAST_SIDE = 8  # of an image with three axes; anything smaller is a table of features
_MNIST_SIDE = 28  # the one image that models commonly take as a flat row

# For a model of any size. Strides of up to 32 divide such sides, and a 4K photo does not become 100 MB.
_MULTIPLE = 32
_LONGEST_SIDE = 1280


@dataclass(frozen=True)
class ImageInput:
    """An input that takes images. `order` names its axes; a `flat` one holds them as one row each."""

    spec: TensorSpec
    order: str
    sizes: tuple[Axis, ...]
    flat: bool = False

    def declared(self, axis: str) -> Axis:
        """What the model says of axis N, C, H or W. A missing axis has size 1."""
        return self.sizes[self.order.index(axis)] if axis in self.order else 1

    def fixed(self, axis: str) -> int | None:
        """The size of that axis, or None if it is dynamic."""
        size = self.declared(axis)
        return size if isinstance(size, int) else None

    @property
    def size(self) -> Size | None:
        height, width = self.fixed("H"), self.fixed("W")
        return (height, width) if height and width else None

    def channels(self, recipe: Recipe) -> int:
        return self.fixed("C") or (1 if recipe.color == "gray" else 3)

    def size_for(self, recipe: Recipe, source: Size) -> Size:
        """The model's size; failing that the recipe's; failing that one close to the image's."""
        if self.size:
            return self.size
        wanted = recipe.size or _size_by_short_side(recipe, source) or self._size_near(source)
        must_be_square = is_named(self.declared("H")) and self.declared("H") == self.declared("W")
        if must_be_square:
            return max(wanted), max(wanted)
        return self.fixed("H") or wanted[0], self.fixed("W") or wanted[1]

    def shape(self, batch: int, channels: int, size: Size) -> tuple[int, ...]:
        if self.flat:
            return batch, size[0] * size[1]
        sizes = dict(zip("NCHW", (batch, channels, *size)))
        return tuple(sizes[axis] for axis in self.order)

    def to_tensor(self, images: np.ndarray) -> np.ndarray:
        """Batch x height x width x channels, as a contiguous tensor of the model's layout and dtype."""
        batch, height, width, channels = images.shape
        dtype = self.spec.dtype
        if dtype.kind in "iu" and images.dtype.kind == "f":
            images = np.clip(np.rint(images), np.iinfo(dtype).min, np.iinfo(dtype).max)
        tensor = np.require(images.transpose(self._axes()), dtype, ["C", "W"])
        return tensor.reshape(self.shape(batch, channels, (height, width)))

    def to_images(self, tensor: np.ndarray) -> np.ndarray:
        """The reverse of `to_tensor`, as a view."""
        if self.flat:
            tensor = tensor.reshape(-1, *(self.size or ()))
        four_axes = tensor.reshape(tensor.shape + (1,) * (4 - tensor.ndim))
        return four_axes.transpose(np.argsort(self._axes()))

    def _size_near(self, source: Size) -> Size:
        """The image's aspect ratio, at the scale of the model's fixed side if it has one."""
        height, width = self.fixed("H"), self.fixed("W")
        if height:
            scale = height / source[0]
        elif width:
            scale = width / source[1]
        else:
            scale = min(_LONGEST_SIDE / max(source), 1)
        return _nearest_multiple(source[0] * scale), _nearest_multiple(source[1] * scale)

    def _axes(self) -> list[int]:
        """The transpose from NHWC to the model's order, with the axes that the model lacks last."""
        missing = [axis for axis in "NHWC" if axis not in self.order]
        return ["NHWC".index(axis) for axis in (*self.order, *missing)]


def image_input(spec: TensorSpec, channels_last: bool = False) -> ImageInput | None:
    """How `spec` takes an image, if it can. `channels_last` decides where the shape leaves it open."""
    shape = (None,) * 4 if spec.shape is None else spec.shape
    if spec.dtype.kind == "b" or 0 in shape:
        return None
    if len(shape) == 4:
        order = _order_by_channel_count(shape[1:], channels_last)
        order = order or _order_by_dynamic_axis(shape[1:], channels_last)
        return ImageInput(spec, "N" + order, shape) if order else None
    if len(shape) == 3:
        order = _order_by_channel_count(shape, channels_last) or "NHW"
        target = ImageInput(spec, order, shape)
        return target if _looks_like_image(target) else None
    if len(shape) == 2 and shape[1] == _MNIST_SIDE**2:
        return ImageInput(spec, "NHW", (shape[0], _MNIST_SIDE, _MNIST_SIDE), flat=True)
    return None


def is_named(axis: Axis) -> bool:
    """Whether axes that share this name are equal. Some exporters give every dynamic axis the same one."""
    return isinstance(axis, str) and axis.lower() not in ("", "?", "none", "-1", "unk", "dynamic")


def _channel_axes(shape: tuple[Axis, ...], channels_last: bool) -> dict[str, Axis]:
    """The orders that three axes can have, the likelier first, and which would be the channels in each."""
    if channels_last:
        return {"HWC": shape[2], "CHW": shape[0]}
    return {"CHW": shape[0], "HWC": shape[2]}


def _order_by_channel_count(shape: tuple[Axis, ...], channels_last: bool) -> str | None:
    for channels in _CHANNEL_COUNTS:
        for order, axis in _channel_axes(shape, channels_last).items():
            if axis == channels:
                return order
    return None


def _order_by_dynamic_axis(shape: tuple[Axis, ...], channels_last: bool) -> str | None:
    """For a shape that has no 1 or 3 at either end."""
    candidates = _channel_axes(shape, channels_last)
    dynamic = [order for order, axis in candidates.items() if not isinstance(axis, int)]
    for order in dynamic:
        name = str(candidates[order]).lower()
        if name == "c" or "chan" in name:
            return order
    # With one end fixed, a dynamic other end holds the channels only if the middle is fixed as well.
    if len(dynamic) == 2 or (dynamic and isinstance(shape[1], int)):
        return dynamic[0]
    return None


def _looks_like_image(target: ImageInput) -> bool:
    """Tells an image of three axes from a batch of sequences or of points."""
    if target.spec.dtype.kind != "f" and target.spec.dtype != np.uint8:
        return False
    if target.size:
        return min(target.size) >= _LEAST_SIDE
    starts_with_batch = "batch" in str(target.sizes[0]).lower() or target.fixed("H") == 1
    return target.fixed("C") == 3 and not starts_with_batch


def _size_by_short_side(recipe: Recipe, source: Size) -> Size | None:
    """DETR's rule, with its roundings: `short_side`, unless the long side would then pass `long_side`."""
    if recipe.short_side is None:
        return None
    short, long = sorted(source)
    wanted_short: float = recipe.short_side
    if recipe.long_side and long / short * wanted_short > recipe.long_side:
        wanted_short = recipe.long_side * short / long
    if round(wanted_short) != short:
        long = round(wanted_short) if short == long else int(wanted_short * long / short)
        short = round(wanted_short)
    short, long = (max(side // recipe.multiple, 1) * recipe.multiple for side in (short, long))
    return (short, long) if source[0] <= source[1] else (long, short)


def _nearest_multiple(side: float) -> int:
    return max(round(side / _MULTIPLE), 1) * _MULTIPLE
