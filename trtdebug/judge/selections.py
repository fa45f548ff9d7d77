"""Sorts the outputs that depend on a choice of entries into lists, their counts, and the rest."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Dict, Iterator, Mapping, Sequence

import numpy as np

from trtdebug.judge.budget import envelope
from trtdebug.judge.entries import CANNOT_TELL, EntryList, Evidence
from trtdebug.judge.metrics import difference
from trtdebug.judge.rows import Outputs, is_whole
from trtdebug.judge.tensor import SHAPE, judge_tensor
from trtdebug.report import TensorResult

# The draws of larger outputs would take gigabytes.
MOST_VALUES = 1 << 21
# A longer axis that never varies is taken for no list, as aligning it would slow every failure down.
_LONGEST_FIXED = 4096

# For each output of a list, the axis that runs over the entries.
Axes = Dict[str, int]


def judge_selected(
    first: Mapping[str, TensorResult], actual: Outputs, evidence: Evidence
) -> dict[str, TensorResult]:
    """Results that replace those in `first`, which took no account of entries that come and go."""
    if not evidence.coarse:
        resized = [
            name for name in first if len(_differing_axes(evidence.expected[name], [actual[name]])) == 1
        ]
        return {name: _undecided(first[name], "with no emulation to ask") for name in resized}
    if not any(varies(name, evidence.expected, [actual, *evidence.fine, *evidence.coarse]) for name in first):
        return _judge_fixed_length(list(first), actual, evidence)
    lists = _varying_lists(list(first), actual, evidence)
    results = {result.name: result for axes in lists for result in _judge_list(axes, actual, evidence)}
    listed = {name for axes in lists for name in axes}
    tipped = any(result.details.get("borderline") for result in results.values())
    for name in first.keys() - listed:
        if not first[name].ok and varies(name, evidence.expected, evidence.coarse):
            results[name] = _undecided(first[name], "where more than one length varies")
        else:
            counted = _judge_count(name, lists, actual, evidence)
            results[name] = counted or (
                _allow_for_tips(first[name], actual, evidence) if tipped else first[name]
            )
    return results


def jittered(feeds: Outputs, size: float, seed: int) -> dict[str, np.ndarray]:
    """The inputs, each value moved by up to `size` of itself. Masks and indices stay as they are.

    Coarse roundings share a few grids. Without this they would tip the same entries again and again.
    """
    chance, moved = np.random.default_rng(seed), dict(feeds)
    for name, values in feeds.items():
        pixels = values.dtype.kind == "f" and values.ndim == 4 and values.max(initial=0) > 1
        if pixels or not is_whole(values):
            moved[name] = values * chance.uniform(1 - size, 1 + size, values.shape)
    return moved


def varies(name: str, expected: Outputs, draws: Sequence[Outputs]) -> bool:
    return any(draw[name].shape != expected[name].shape for draw in draws)


def _differing_axes(expected: np.ndarray, others: Sequence[np.ndarray]) -> list[int]:
    shapes = [other.shape for other in others if other.ndim == expected.ndim]
    return [axis for axis, size in enumerate(expected.shape) if any(s[axis] != size for s in shapes)]


def _varying_lists(names: Sequence[str], actual: Outputs, evidence: Evidence) -> list[Axes]:
    """Outputs belong to one list if their lengths agree in every draw."""
    runs = [evidence.expected, *evidence.fine, *evidence.coarse]
    lists: dict[tuple[int, ...], Axes] = defaultdict(dict)
    for name in names:
        expected, drawn = evidence.expected[name], [run[name] for run in runs]
        axes = _differing_axes(expected, drawn) or _differing_axes(expected, [actual[name]])
        if len(axes) == 1 and _has_entries(expected, axes[0], drawn):
            lists[tuple(values.shape[axes[0]] for values in drawn)][name] = axes[0]
    return list(lists.values())


def _has_entries(expected: np.ndarray, axis: int, drawn: Sequence[np.ndarray]) -> bool:
    """A Squeeze takes the axis away from a list of one, and an entry must hold something."""
    return all(values.ndim == expected.ndim for values in drawn) and 0 not in np.delete(expected.shape, axis)


def _judge_list(axes: Axes, actual: Outputs, evidence: Evidence) -> list[TensorResult]:
    expected = evidence.expected
    fitting = all(
        actual[name].ndim == expected[name].ndim
        and _differing_axes(expected[name], [actual[name]]) in ([], [axis])
        for name, axis in axes.items()
    )
    if fitting and len({actual[name].shape[axis] for name, axis in axes.items()}) == 1:
        return EntryList(axes, evidence).judge(actual)
    results = [judge_tensor(name, expected[name], actual[name], evidence.precision) for name in axes]
    return [result for result in results if result.details.get("kind") == SHAPE]


def _judge_fixed_length(names: Sequence[str], actual: Outputs, evidence: Evidence) -> dict[str, TensorResult]:
    """After TopK, or where one entry came for each that went, no draw shows which axis has the entries."""
    for axes in _possible_lists(names, evidence.expected):
        results = EntryList(axes, evidence).judge(actual)
        if all(result.ok for result in results):
            return {result.name: result for result in results}
    return {}


def _possible_lists(names: Sequence[str], expected: Outputs) -> Iterator[Axes]:
    shapes = {name: expected[name].shape for name in names if expected[name].size > 1}
    for length in dict.fromkeys(next(iter(shapes.values()), ())):
        if 1 < length <= _LONGEST_FIXED and all(length in shape for shape in shapes.values()):
            yield {name: shape.index(length) for name, shape in shapes.items()}


def _judge_count(
    name: str, lists: Sequence[Axes], actual: Outputs, evidence: Evidence
) -> TensorResult | None:
    """If the output counts a list's entries, it must be the length of the candidate's own list."""
    expected, runs = evidence.expected[name], [evidence.expected, *evidence.coarse]
    for listed, axis in (next(iter(axes.items())) for axes in lists):
        counts = all(run[name].size == 1 and run[name].item() == run[listed].shape[axis] for run in runs)
        if counts and actual[listed].ndim > axis:
            length = np.full(expected.shape, actual[listed].shape[axis])
            return judge_tensor(name, length, actual[name], evidence.precision)
    return None


def _allow_for_tips(result: TensorResult, actual: Outputs, evidence: Evidence) -> TensorResult:
    """A mean or a sum over the entries moves with those that tipped, as far as it does in the draws."""
    name, expected = result.name, evidence.expected[result.name]
    if result.ok or evidence.tolerance.given or actual[name].shape != expected.shape:
        return result
    moved = envelope(expected, [draw[name] for draw in evidence.coarse])
    if not (difference(expected, actual[name]) <= moved).all():
        return result
    details = {"shape": list(expected.shape), "excused": "it follows entries on a threshold"}
    return TensorResult(name, True, result.error, result.error, details=details)


def _undecided(result: TensorResult, reason: str) -> TensorResult:
    return replace(result, problem=f"{result.problem}; {reason}, {CANNOT_TELL}")
