"""Values that went through a softmax or a sigmoid once too often, or not at all."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault, numbers
from trtdebug.causes.application.tensor.likeness import Likeness

_MOST_COLUMNS = 2048


class _Activation(NamedTuple):
    name: str
    axis: int
    apply: Callable[[np.ndarray], np.ndarray]
    along: str = ""  # the axis in words, where it is not obvious

    @property
    def details(self) -> dict[str, Any]:
        return {"activation": self.name.split()[0], **({"axis": self.axis} if self.name == "softmax" else {})}

    def apply_twice(self, values: np.ndarray) -> np.ndarray:
        return self.apply(self.apply(values))


def sigmoid(values: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(values, -80, 80)))


def softmax(values: np.ndarray, axis: int | None = -1) -> np.ndarray:
    powers = np.exp(values - values.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)


def softmax_axis(values: np.ndarray) -> int | None:
    """The axis along which the values are probabilities that sum to 1."""
    if not _within_unit(values):
        return None
    axes = (axis for axis in reversed(range(values.ndim)) if values.shape[axis] > 1)
    return next(
        (axis for axis in axes if np.abs(values.sum(axis=axis, dtype=np.float32) - 1).max() < 0.02), None
    )


def activation_fault(want: np.ndarray, got: np.ndarray, likeness: Likeness) -> Fault | None:
    """Both are finite, and have one shape."""
    activations = list(_activations(want.shape))
    for activation in activations:
        fault = (
            _extra(activation, want, got, likeness)
            or _missing(activation, want, got, likeness)
            or _in_place_of_softmax(activation, want, got)
        )
        if fault:
            return fault
    if _within_unit(got) and any(likeness.matches_through(a.apply_twice, want, got) for a in activations):
        evidence = "an activation was applied twice to the model's output"
        return Fault("activation", evidence, "apply it once", {"mode": "doubled"})
    return _in_some_columns(want, got, likeness)


def _within_unit(values: np.ndarray) -> bool:
    return bool(values.size and values.min() >= 0 and values.max() <= 1.001)


def _activations(shape: tuple[int, ...]) -> Iterator[_Activation]:
    axes = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1]
    for axis in axes:
        along = f" along axis {axis}" if len(shape) > 2 else ""
        yield _Activation("softmax", axis, partial(softmax, axis=axis), along)
    yield _Activation("sigmoid", -1, sigmoid)
    if len(axes) > 1:
        yield _Activation("softmax over all values", -1, partial(softmax, axis=None))


def _extra(activation: _Activation, want: np.ndarray, got: np.ndarray, likeness: Likeness) -> Fault | None:
    if not (_within_unit(got) and likeness.matches_through(activation.apply, want, got)):
        return None
    evidence, fix = f"a {activation.name}{activation.along} was applied", f"remove the {activation.name}"
    if _within_unit(want):
        evidence += " a second time: the model already ends in one"
    else:
        evidence += " on top of the model's output"
        fix += ", or save the output before it if the application needs it"
    details = {**activation.details, "mode": "extra"}
    return Fault("activation", evidence, fix, details, sure=likeness.proves(activation.apply(want), got))


def _missing(activation: _Activation, want: np.ndarray, got: np.ndarray, likeness: Likeness) -> Fault | None:
    name, axis, apply, along = activation
    if not (_within_unit(want) and likeness.matches_through(apply, got, want)):
        return None
    evidence = f"the {name}{along} that ends the model is missing: applying it gives the right values"
    details = {**activation.details, "mode": "missing", "code": fixes.activation(name, axis)}
    return Fault(
        "activation", evidence, f"apply the {name} once", details, sure=likeness.proves(want, apply(got))
    )


def _in_place_of_softmax(activation: _Activation, want: np.ndarray, got: np.ndarray) -> Fault | None:
    own = softmax_axis(want)
    if own is None or own in (activation.axis, softmax_axis(got)) or not _within_unit(got):
        return None
    if not _same_logits(activation, want, got, own):
        return None
    evidence = (
        f"it is a {activation.name}{activation.along} of the right logits, not a softmax along axis {own}"
    )
    details = {**activation.details, "mode": "wrong", "code": fixes.activation("softmax", own)}
    return Fault("activation", evidence, f"apply a softmax along axis {own}", details)


def _same_logits(activation: _Activation, want: np.ndarray, got: np.ndarray, own: int) -> bool:
    """A softmax gives back its logits up to a constant along its axis, so only such constants may differ."""
    is_sigmoid = activation.name == "sigmoid"
    if min(want.min(), got.min()) <= 0 or (is_sigmoid and got.max() >= 1) or want.size < 16:
        return False
    right, logs = np.log(want), np.log(got)
    gap, plain = logs - (np.log1p(-got) if is_sigmoid else 0) - right, logs - right
    for axis in (own, activation.axis) if activation.name == "softmax" else (own,):
        right, gap, plain = (x - x.mean(axis=axis, keepdims=True) for x in (right, gap, plain))
    # Small values fit any of these activations, so each must also leave its own mark.
    if is_sigmoid:
        marked = gap.std() < 0.5 * plain.std()
    else:
        marked = np.allclose(activation.apply(logs), got, rtol=0.02)
    return bool(marked and gap.std() < 0.02 * right.std())


def _in_some_columns(want: np.ndarray, got: np.ndarray, likeness: Likeness) -> Fault | None:
    """A detector's boxes are right, and its scores have one sigmoid too many or too few."""
    axes = [axis for axis, side in enumerate(want.shape) if 1 < side <= min(_MOST_COLUMNS, want.size // 4)]
    modes = (("extra", "one sigmoid too many", want, got), ("missing", "no sigmoid", got, want))
    for (mode, words, before, after), axis in itertools.product(modes, axes):
        columns = _sigmoid_columns(before, after, axis, likeness)
        if columns:
            contiguous = len(columns) > 1 and columns[-1] - columns[0] == len(columns) - 1
            span = f"{columns[0]} to {columns[-1]}" if contiguous else numbers(columns[:12])
            evidence = f"entries {span} of axis {axis} have {words}; the others are right"
            details = {"activation": "sigmoid", "mode": mode, "axis": axis, "columns": columns}
            return Fault("activation", evidence, "apply the sigmoid to them exactly once", details)
    return None


def _sigmoid_columns(before: np.ndarray, after: np.ndarray, axis: int, likeness: Likeness) -> list[int]:
    """The entries of `axis` that a sigmoid turns into `after`, if all the others stay as they are."""
    others = tuple(other for other in range(before.ndim) if other != axis)
    if not ((after.min(axis=others) >= 0) & (after.max(axis=others) <= 1.001)).any():
        return []
    nearer = np.abs(sigmoid(before) - after).sum(axis=others) < 0.2 * np.abs(before - after).sum(axis=others)
    columns, rest = np.flatnonzero(nearer), np.flatnonzero(~nearer)
    if not columns.size or not likeness.matches(before.take(rest, axis), after.take(rest, axis)):
        return []
    changed = likeness.matches_through(sigmoid, before.take(columns, axis), after.take(columns, axis))
    return columns.tolist() if changed else []
