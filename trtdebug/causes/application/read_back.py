"""What an application may have done to the outputs, on top of a fault in its input."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Callable, Iterator, Mapping

import numpy as np

from trtdebug.causes.application.reading import Reading, reinterpreted
from trtdebug.causes.application.tensor.likeness import is_dead
from trtdebug.causes.application.tensor.values import sigmoid, softmax, softmax_axis
from trtdebug.model.spec import Tensors

Change = Callable[[np.ndarray], np.ndarray]

_MOST_OUTPUTS = 16
_LEAST_LOST = 8  # a flat tail shorter than this many values, or than an eighth, may be chance


@dataclass(frozen=True, eq=False)
class ReadBack:
    """The model's outputs, after `changes`, should equal `observed`. `cause` is empty for a right read-back.

    A fault that loses nothing is undone once, in `observed`. One that loses values is made in each replay.
    """

    observed: Tensors
    cause: str = ""
    where: str = ""
    changes: Mapping[str, Change] | None = None

    def changed(self, name: str, values: np.ndarray) -> np.ndarray:
        return self.changes[name](values) if self.changes and name in self.changes else values


def read_backs(expected: Tensors, actual: Tensors) -> list[ReadBack]:
    """The right one, and then each fault that the look of `actual` allows."""
    names = list(actual)[:_MOST_OUTPUTS]
    found = [ReadBack(actual)]
    for cause, changes in _lossy(expected, actual, names):
        if changes:
            found.append(ReadBack(actual, cause, next(iter(changes)), changes))
    for cause, undone in _undone(expected, actual, names):
        if undone:
            found.append(ReadBack({**actual, **undone}, cause, next(iter(undone))))
    return found


def _lossy(expected: Tensors, actual: Tensors, names: list[str]) -> Iterator[tuple[str, dict[str, Change]]]:
    """A cause, and what it does to each output that shows it."""
    scores = {name: _activation_of(actual[name]) for name in names if _is_probability(actual[name])}
    added = {name: change for name, change in scores.items() if not _is_probability(expected[name])}
    doubled = {name: change for name, change in scores.items() if _is_squashed(actual[name])}
    yield "activation", added
    if doubled.keys() - added.keys():
        yield "activation", {**added, **doubled}
    cuts = {name: _lost_tail(expected[name], actual[name]) for name in names}
    yield "truncated", {name: cut for name, cut in cuts.items() if cut}


def _undone(expected: Tensors, actual: Tensors, names: list[str]) -> Iterator[tuple[str, Tensors]]:
    """A cause, and the outputs that undoing it changes."""
    yield "dtype", {name: _from_halves(actual[name]) for name in names if _holds_halves(actual[name])}
    bare = [name for name in names if _is_probability(expected[name]) and not _is_probability(actual[name])]
    yield "activation", {name: _activation_of(expected[name])(actual[name]) for name in bare}
    with_axes = [name for name in names if sum(side > 1 for side in actual[name].shape[1:]) > 1]
    groups = dict.fromkeys([tuple(with_axes), *((name,) for name in with_axes)])
    for undo, group in itertools.product((_from_channels_last, _to_channels_last, _from_transposed), groups):
        yield "layout", {name: undo(actual[name]).reshape(actual[name].shape) for name in group}
    for first, second in itertools.combinations(names, 2):
        one, other = actual[first], actual[second]
        if (one.size, one.dtype) == (other.size, other.dtype):
            yield "binding-order", {first: other.reshape(one.shape), second: one.reshape(other.shape)}


def _is_probability(values: np.ndarray) -> bool:
    return bool(values.dtype.kind == "f" and values.size and values.min() >= 0 and values.max() <= 1)


def _activation_of(probabilities: np.ndarray) -> Change:
    axis = softmax_axis(probabilities)
    return sigmoid if axis is None else partial(softmax, axis=axis)


def _is_squashed(probabilities: np.ndarray) -> bool:
    """A second activation works on values within 0..1, which leaves its results within a factor of e."""
    return bool(probabilities.max() <= 2.75 * probabilities.min())


def _lost_tail(expected: np.ndarray, actual: np.ndarray) -> Change | None:
    cut = Reading(actual.reshape(-1)).live
    if not 0 < cut <= actual.size - max(_LEAST_LOST, actual.size // 8) or is_dead(expected.reshape(-1)[cut:]):
        return None
    kept = (np.arange(actual.size) < cut).reshape(actual.shape)
    return lambda values: np.where(kept, values, actual) if values.shape == actual.shape else values


def _holds_halves(values: np.ndarray) -> bool:
    """FP16 values fill only the first half of an FP32 buffer."""
    if values.dtype != np.float32 or not is_dead(values.reshape(-1)[(values.size + 1) // 2 :]):
        return False
    return bool(np.isfinite(_from_halves(values)).all())


def _from_halves(values: np.ndarray) -> np.ndarray:
    return reinterpreted(values, np.dtype("f2"))[: values.size].astype(np.float32).reshape(values.shape)


def _from_channels_last(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1, values.shape[1]).swapaxes(1, 2)


def _to_channels_last(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), values.shape[1], -1).swapaxes(1, 2)


def _from_transposed(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), *values.shape[:0:-1]).transpose(0, *range(values.ndim - 1, 0, -1))
