"""Raw binary files, and how values that were saved without a shape get one from the model."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.model.spec import TensorSpec, check_size
from trtdebug.tensors.entries import Split, StoredValues
from trtdebug.text import shape_text

SIZE_FIX = "check the type and size of what was saved; `trtdebug diagnose` explains a wrong size"


class ShapeError(ValueError):
    """The values cannot be given the spec's shape. Its arguments are the problem and the fix."""


def fit_shape(count: int, spec: TensorSpec) -> tuple[int, tuple[int, ...]]:
    """How many frames `count` values make, and the shape of each."""
    if spec.shape is None:
        return 1, (count,)
    dynamic = [axis for axis, size in enumerate(spec.shape) if not isinstance(size, int)]
    shape = [size if isinstance(size, int) else 1 for size in spec.shape]
    known = math.prod(shape)
    if not known or not count or count % known:
        raise ShapeError(f"{spec} takes {'a multiple of ' if dynamic else ''}{known:,} values", SIZE_FIX)
    if not dynamic:
        return count // known, tuple(shape)
    if len(set(dynamic) - {0}) > 1:  # 224x224 or 112x448: a guess would invent a fault
        example = shape_text(size if isinstance(size, int) else "N" for size in spec.shape)
        fix = f"fill in the sizes: --shape {spec.name}:{example}"
        raise ShapeError(f"the size cannot settle {spec}", fix)
    shape[dynamic[-1]] = count // known  # beside another dynamic axis, the batch is taken to be 1
    return 1, tuple(shape)


def likeliest_dtype(size: int) -> np.dtype:
    """For `size` raw bytes that no model describes."""
    return np.dtype(np.uint8 if size % 4 else np.float32)


def read_raw(path: Path, dtype: np.dtype, shape: Sequence[int], offset: int = 0) -> np.ndarray:
    check_size(str(path), shape)
    count = math.prod(shape)
    if path.stat().st_size < offset + count * dtype.itemsize:
        raise InputError(
            f"{path}: is cut short: it ends before the {count:,} {dtype} values that it should hold"
        )
    return np.fromfile(path, dtype, count, offset=offset).reshape(shape)


@dataclass(frozen=True)
class RawValues(StoredValues):
    """Little-endian values in C order, for one frame or several."""

    path: Path

    def split(self, spec: TensorSpec | None) -> Split:
        size = self.path.stat().st_size
        if spec is None:
            flat = likeliest_dtype(size)
            return Split(1, lambda _: read_raw(self.path, flat, [size // flat.itemsize]))
        dtype = np.dtype(spec.dtype)
        count, spare = divmod(size, dtype.itemsize)
        try:
            frames, shape = fit_shape(0 if spare else count, spec)
        except ShapeError as error:
            problem, fix = error.args
            unit = f" of {dtype.itemsize} bytes" if fix == SIZE_FIX else ""
            return Split(1, lambda _: self.whole(), f"holds {size:,} bytes, but {problem}{unit}", fix)
        return Split(frames, lambda index: read_raw(self.path, dtype, shape, index * (size // frames)))

    def whole(self) -> np.ndarray:
        return read_raw(self.path, np.dtype(np.uint8), [self.path.stat().st_size])
