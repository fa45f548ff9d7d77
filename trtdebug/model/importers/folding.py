"""The ONNX operators that an importer works out at once when it knows their inputs."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np


def _slice(x: np.ndarray, *bounds: np.ndarray) -> np.ndarray:
    index = [slice(None)] * x.ndim
    for start, end, axis, step in zip(*bounds):
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _reshape(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])


# Each takes the node's inputs, then its attributes by name. The caller casts the result to its type.
FOLDS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Cast": lambda x, to: x,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda x, indices, axis: np.take(x, indices, axis),
    "ReduceProd": lambda x, axes, keepdims: x.prod(tuple(axes), keepdims=bool(keepdims)),
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes: np.squeeze(x, tuple(axes)),
    "Transpose": lambda x, perm: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}
