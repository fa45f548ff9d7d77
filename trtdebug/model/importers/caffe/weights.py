"""Reads .caffemodel and .binaryproto files, leaving their numbers where they lie."""

from __future__ import annotations

import math
import mmap
from pathlib import Path
from typing import Any, Dict, List

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import PathLike, existing_file
from trtdebug.model import weights as store
from trtdebug.model.importers.schema import mapped, messages
from trtdebug.model.weights import Stored, Weight
from trtdebug.model.wire import Field, fields
from trtdebug.text import shape_text

Blobs = Dict[str, List[Weight]]

_Blob = messages(
    {
        "Blob": """1 num int32, 2 channels int32, 3 height int32, 4 width int32, 5 data float[],
            7 shape Shape, 8 double_data double[], 10 raw_data_type int32""",
        "Shape": "1 dim int64[]",
    }
)["Blob"]
_DATA, _DOUBLE_DATA, _RAW_DATA, _GRADIENTS = 5, 8, 12, (6, 9, 13)
# By NetParameter's field for new and for old layers: the layer's fields for its name and its blobs.
_LAYERS = {100: (1, 7), 2: (4, 6)}
_FLOAT = np.dtype("<f4")
# The types of raw_data, which NVIDIA's fork writes.
_RAW_TYPES: dict[int, np.dtype] = {0: np.dtype("<f8"), 1: _FLOAT, 2: np.dtype("<f2")}
_MAX_AXES = 32  # Caffe's own limit


def read_blobs(path: Path) -> Blobs:
    """The weights of each layer that the file lists, by layer name."""
    found: Blobs = {}
    with mapped(path, "a .caffemodel") as data:
        for layer in fields(data, 0, len(data)):
            if layer.number not in _LAYERS:
                continue
            name, blobs = _layer(path, data, layer)
            if blobs and found.get(name):
                raise InputError(
                    f"{path}: holds weights for two layers called {name}, which Caffe cannot load either",
                    "give each layer a name of its own, in this file and in the prototxt",
                )
            found[name] = blobs or found.get(name, [])
        if not found:
            raise ValueError("it holds no layers")
    return found


def read_mean(path: PathLike) -> np.ndarray:
    """The mean picture in a .binaryproto: float32, channels x height x width, in pixel units."""
    file = existing_file(path)
    with mapped(file, "a Caffe mean file") as data:
        mean = store.read(_blob(file, data, 0, len(data)))
    if mean.ndim not in (3, 4) or mean.size != math.prod(mean.shape[-3:]) or not mean.size:
        raise InputError(f"{file}: holds a blob of {shape_text(mean.shape)}, which is not one picture")
    return mean.reshape(mean.shape[-3:])


def _layer(path: Path, data: mmap.mmap, layer: Field) -> tuple[str, list[Weight]]:
    name_field, blob_field = _LAYERS[layer.number]
    parts = list(fields(data, layer.body, layer.end))
    name = b"".join(data[part.body : part.end] for part in parts if part.number == name_field)
    return name.decode(), [_blob(path, data, p.body, p.end) for p in parts if p.number == blob_field]


def _blob(path: Path, data: mmap.mmap, start: int, end: int) -> Weight:
    blob, numbers = _Blob(), None
    for part in fields(data, start, end):
        if part.number in (_DATA, _RAW_DATA) and part.is_bytes and numbers is None:
            numbers = part
        elif part.number in (_DATA, _DOUBLE_DATA):  # unpacked or double: only the library reads these quickly
            blob, numbers = _Blob.FromString(data[start:end]), None
            break
        elif part.number not in _GRADIENTS:
            blob.MergeFromString(data[part.start : part.end])
    if numbers is None:
        values = blob.data or blob.double_data
        return np.fromiter(values, _FLOAT, len(values)).reshape(_checked_shape(blob, len(values)))
    dtype = _FLOAT if numbers.number == _DATA else _RAW_TYPES.get(blob.raw_data_type)
    if dtype is None:
        raise ValueError("a blob holds no floating-point numbers")
    shape = _checked_shape(blob, (numbers.end - numbers.body) / dtype.itemsize)
    stored = Stored(path, numbers.body, dtype, shape)
    return stored if dtype == _FLOAT else stored.read().astype(_FLOAT)


def _checked_shape(blob: Any, size: float) -> tuple[int, ...]:
    old_style = (blob.num, blob.channels, blob.height, blob.width)
    shape = old_style if any(old_style) else tuple(blob.shape.dim)
    if len(shape) > _MAX_AXES or min(shape, default=0) < 0 or math.prod(shape) != size:
        raise ValueError(f"a blob declares {shape_text(shape[:_MAX_AXES])} and holds {size:g} values")
    return shape
