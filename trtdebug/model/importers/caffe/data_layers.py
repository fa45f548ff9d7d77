"""What a training prototxt's data layer says about the input and its preprocessing."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from trtdebug.errors import InputError
from trtdebug.model.importers.builder import Shape
from trtdebug.model.importers.caffe.weights import read_mean


def transform_of(layer: Any, prototxt: Path) -> dict[str, Any]:
    """The stated `scale`, `mean_value`, `mean_file` and `crop_size`."""
    found: dict[str, Any] = {}
    old_places = (layer.data_param, layer.image_data_param, layer.window_data_param)
    for settings in (*old_places, layer.transform_param):
        for key in filter(settings.HasField, ("scale", "mean_file", "crop_size")):
            found[key] = getattr(settings, key)
    if layer.transform_param.mean_value:
        found["mean_value"] = list(layer.transform_param.mean_value)
    if "mean_file" in found:
        found["mean_file"] = _located(found["mean_file"], prototxt.parent)
    return found


def _located(mean_file: str, folder: Path) -> str:
    """The path is one on the training machine, and the file has usually moved along with the prototxt."""
    stated = Path(mean_file.replace("\\", "/"))
    for place in (folder / stated, stated, folder / stated.name):
        if os.path.isfile(place):  # noqa: PTH113  (Path.is_file raises on a name that is too long)
            return str(place.absolute())
    return mean_file


def fed_shape(layer: Any, transform: dict[str, Any]) -> Shape | None:
    """The shape of one sample, as far as the data layer states it."""
    memory, image = layer.memory_data_param, layer.image_data_param
    resize = layer.transform_param.resize_param
    channels, *mean_size = _mean_shape(transform)
    sizes = [
        [transform.get("crop_size")] * 2,
        [memory.height, memory.width],
        [image.new_height, image.new_width],
        [resize.height, resize.width],
        mean_size,
    ]
    size = next((pair for pair in sizes if all(pair)), None)
    return None if size is None else (1, memory.channels or channels or "channels", *size)


def _mean_shape(transform: dict[str, Any]) -> tuple[int, ...]:
    try:
        return read_mean(transform["mean_file"]).shape if "mean_file" in transform else (0, 0, 0)
    except (InputError, OSError, ValueError):  # it matters only to preprocessing, which then says why
        return (0, 0, 0)
