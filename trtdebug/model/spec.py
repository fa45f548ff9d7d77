"""What a model or an engine declares about one of its inputs or outputs."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Dict, Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.text import shape_text

Tensors = Dict[str, np.ndarray]

MAX_BITS = 31  # 2^31 values is TensorRT's own limit for one tensor
MAX_ELEMENTS = 1 << MAX_BITS
# For an input that we make ourselves, where a typing slip costs gigabytes. Ten 4K images fit.
MADE_BITS = 28

_SHAPE = re.compile(r"\d{1,18}([xX,]\d{1,18})*")


@dataclass(frozen=True)
class TensorSpec:
    """An axis is a size, the name of a dynamic axis, or None. `shape` is None if even the rank is unknown."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str | None, ...] | None

    @property
    def static(self) -> bool:
        return self.shape is not None and all(isinstance(axis, int) for axis in self.shape)

    def accepts(self, shape: Sequence[int]) -> bool:
        if self.shape is None:
            return True
        if len(shape) != len(self.shape):
            return False
        return all(axis == size for axis, size in zip(self.shape, shape) if isinstance(axis, int))

    def __str__(self) -> str:
        return f"{self.name} ({self.dtype}, {shape_text(self.shape)})"


def check_size(what: str, shape: Sequence[int], bits: int = MAX_BITS) -> None:
    """Refuse an absurd shape before any memory is taken for it."""
    if any(axis < 0 for axis in shape) or math.prod(max(axis, 1) for axis in shape) > 1 << bits:
        raise InputError(f"{what}: {shape_text(shape)} is outside the limit of 2^{bits} values for a tensor")


def split_shape(text: str) -> tuple[str, tuple[int, ...] | None]:
    """Read `NAME`, `NAME:1x3x224x224` or a bare `1x3x224x224`, whose name is empty.

    In `input:0` the number belongs to the name, as TensorFlow writes it. A number alone is a name too.
    """
    name, _, tail = text.rpartition(":")
    number_is_name = tail == "0" or (tail.isdigit() and not name)
    if number_is_name or not _SHAPE.fullmatch(tail):
        return text, None
    shape = tuple(int(axis) for axis in re.split("[xX,]", tail))
    check_size(text, shape)
    return name, shape
