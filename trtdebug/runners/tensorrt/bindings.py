"""An engine's inputs and outputs, and how their values lie in device memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Sequence

import numpy as np

from trtdebug.errors import InputError, SetupError
from trtdebug.model.floats import bfloat16_bits, from_bfloat16
from trtdebug.model.spec import TensorSpec
from trtdebug.runners.tensorrt.api import NUMPY_TYPES
from trtdebug.tensors import vectorised


@dataclass(frozen=True)
class Binding:
    """In `shape`, -1 is a dynamic axis. Each profile is a least, usual and greatest shape."""

    name: str
    is_input: bool
    dtype: str
    shape: tuple[int, ...]
    on_host: bool = False
    format: str = "LINEAR"
    block: int = 1  # channels are padded to a multiple of this
    profiles: tuple[tuple[tuple[int, ...], ...], ...] = ()

    @property
    def spec(self) -> TensorSpec:
        """An axis that every profile fixes to one size counts as static."""
        shape = tuple(size if size >= 0 else self._only_size(axis) for axis, size in enumerate(self.shape))
        return TensorSpec(self.name, np.dtype("float32" if self.dtype == "bfloat16" else self.dtype), shape)

    def _only_size(self, axis: int) -> int | None:
        sizes = {shape[axis] for profile in self.profiles for shape in profile}
        return sizes.pop() if len(sizes) == 1 else None

    def fits(self, shape: Sequence[int], profile: int) -> bool:
        low, _, high = self.profiles[profile] if self.profiles else (self.shape,) * 3
        return len(shape) == len(low) and all(a <= n <= b for a, n, b in zip(low, shape, high))

    def empty(self, shape: Sequence[int]) -> np.ndarray:
        """Room for a tensor of `shape`, as the device stores it."""
        dtype = "uint16" if self.dtype == "bfloat16" else self.dtype
        return np.empty(math.prod(vectorised.shape_in_memory(shape, self.format, self.block)), dtype)

    def pack(self, values: np.ndarray) -> np.ndarray:
        if self.dtype == "bfloat16":
            stored = bfloat16_bits(values)
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                stored = values.astype(self.dtype, copy=False)
            if stored.dtype.kind != "f" and stored is not values and not np.array_equal(stored, values):
                raise InputError(
                    f"the engine takes {self.name} as {self.dtype}, which cannot hold these values"
                )
        return vectorised.pack(stored, self.format, self.block)

    def unpack(self, stored: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        if self.dtype == "bfloat16":
            stored = from_bfloat16(stored)
        return vectorised.unpack(stored, shape, self.format, self.block)


def read_bindings(engine: Any, implicit_batch: bool) -> list[Binding]:
    """In binding order. An implicit-batch engine gets its batch as a first, dynamic axis."""
    if implicit_batch:
        return [_implicit(engine, index) for index in range(engine.num_bindings)]
    return [_explicit(engine, engine.get_tensor_name(index)) for index in range(engine.num_io_tensors)]


def _explicit(engine: Any, name: str) -> Binding:
    is_input = engine.get_tensor_mode(name).name == "INPUT"
    shape = tuple(engine.get_tensor_shape(name))
    profiles = range(engine.num_optimization_profiles) if is_input and -1 in shape else ()
    layout = _format(name, engine.get_tensor_format(name).name)
    return Binding(
        name,
        is_input,
        _dtype(name, engine.get_tensor_dtype(name).name),
        shape,
        on_host=engine.get_tensor_location(name).name == "HOST",
        format=layout,
        block=1 if layout == "LINEAR" else max(1, engine.get_tensor_components_per_element(name)),
        profiles=tuple(tuple(map(tuple, engine.get_tensor_profile_shape(name, p))) for p in profiles),
    )


def _implicit(engine: Any, index: int) -> Binding:
    name, shape = engine.get_binding_name(index), tuple(engine.get_binding_shape(index))
    layout = _format(name, engine.get_binding_format(index).name)
    return Binding(
        name,
        engine.binding_is_input(index),
        _dtype(name, engine.get_binding_dtype(index).name),
        (-1, *shape),
        format=layout,
        block=1 if layout == "LINEAR" else max(1, engine.get_binding_components_per_element(index)),
        profiles=(((1, *shape), (1, *shape), (engine.max_batch_size, *shape)),),
    )


def _dtype(name: str, dtype: str) -> str:
    if dtype not in NUMPY_TYPES:
        raise SetupError(f"the engine's tensor {name} is {dtype}", "rebuild it with FP32 I/O", "unsupported")
    return NUMPY_TYPES[dtype]


def _format(name: str, layout: str) -> str:
    if layout not in {"LINEAR", *vectorised.CHANNEL_BLOCKS}:
        raise SetupError(
            f"the engine's tensor {name} is stored as {layout}", "rebuild it with linear I/O", "unsupported"
        )
    return layout
