"""Weights that stay in their file until someone needs them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Union

import numpy as np
import onnx
from onnx import TensorProto, helper

from trtdebug.errors import InputError

# Smaller constants stay in the graph, where shape inference can read them.
INLINE_BYTES = 1024

# The types that every supported NumPy can hold. Tensors of other types stay in the graph.
DTYPES: dict[int, np.dtype] = {
    helper.np_dtype_to_tensor_dtype(np.dtype(name)): np.dtype(name)
    for name in "float32 float64 float16 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
}


@dataclass(frozen=True)
class Stored:
    """A tensor's bytes at an offset in a file."""

    path: Path
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> np.ndarray:
        values = np.fromfile(self.path, self.dtype, math.prod(self.shape), offset=self.offset)
        if values.nbytes != self.nbytes:
            raise InputError(f"{self.path}: the file ends in the middle of a weight")
        return values.reshape(self.shape)


@dataclass(frozen=True)
class Derived:
    """Another weight after an elementwise `change`, worked out each time that it is read."""

    source: Weight
    change: Callable[[np.ndarray], np.ndarray]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> np.ndarray:
        return self.change(read(self.source)).astype(self.dtype, copy=False)


Weight = Union[np.ndarray, Stored, Derived]


def read(weight: Weight) -> np.ndarray:
    """The values, contiguous and aligned, so that their buffer can be hashed, written or lent."""
    values = weight if isinstance(weight, np.ndarray) else weight.read()
    return np.require(values, requirements=["C", "A"])


def placeholder(name: str, weight: Weight) -> onnx.TensorProto:
    """The initializer that stands in the graph for a weight kept outside it."""
    tensor = TensorProto(
        name=name, dims=weight.shape, data_type=helper.np_dtype_to_tensor_dtype(weight.dtype)
    )
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights")
    return tensor
