"""Converts tensors to and from TensorRT's formats, such as CHW4 and HWC8, which pad and move the channels.

The table of formats and their shapes in memory are in the recorder, which can import nothing of ours.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np

from trtdebug.tensors.recorder import CHANNEL_BLOCKS, channel_axis, shape_in_memory

__all__ = ["CHANNEL_BLOCKS", "pack", "shape_in_memory", "unpack"]


def pack(values: np.ndarray, format: str, block: int) -> np.ndarray:
    """The values as they lie in memory, flat. The channels are padded with zeros to a multiple of `block`."""
    if format != "LINEAR":
        axis, shape = channel_axis(format), values.shape
        padding = [(0, 0)] * values.ndim
        padding[axis] = (0, -shape[axis] % block)
        values = np.pad(values, padding)
        if "HWC" not in format:
            values = values.reshape(*shape[:axis], values.shape[axis] // block, block, *shape[axis + 1 :])
        values = np.moveaxis(values, axis, -1)
    return np.ascontiguousarray(values).reshape(-1)


def unpack(stored: np.ndarray, shape: Sequence[int], format: str, block: int) -> np.ndarray:
    """The tensor of `shape` that lies in memory as `stored`."""
    stored = stored.reshape(shape_in_memory(shape, format, block))
    if format == "LINEAR":
        return stored
    axis = channel_axis(format)
    padded_shape = list(shape)
    padded_shape[axis] += -shape[axis] % block
    padded = np.moveaxis(stored, -1, axis).reshape(padded_shape)
    return padded.take(np.arange(shape[axis]), axis)
