"""The verdict on outputs whose entries the graph chooses, as NonZero does, and that hold no scored boxes.

Rounding tips an entry that sits on the threshold, and every later entry then moves up. So the entries are
paired first. Those that both sides have are held to the budget, and any other must tip in a draw as well.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Iterator, Mapping, Sequence

import numpy as np

from trtdebug.judge.alignment import Aligner, Parts, TooLong
from trtdebug.judge.borderline import are_many
from trtdebug.judge.budget import FLOOR
from trtdebug.judge.pairing import Pairs, pair_rows, unpaired
from trtdebug.judge.rows import Outputs, is_whole, row_text
from trtdebug.judge.tensor import ELEMENTS, ROUNDING, SHAPE, Tolerance, fail, judge_tensor
from trtdebug.report import TensorResult

# With more entries that came or went, none is looked up in the draws.
_MOST_CHANGES = 5000
# A ranked entry may move this many times as many places as any did in the draws.
_FURTHER = 2
# The coarse draws that show which values sit on a tie.
_COARSE_DRAWS = 8
# The pixels within which a keypoint suppresses its neighbours, as in SuperPoint.
_PEAK_RADIUS = 4

CANNOT_TELL = "a lost entry cannot be told from one that rounding tips over a threshold"


@dataclass
class Evidence:
    """The reference's outputs, and the same under rounding: `fine` as it is, `coarse` several times over."""

    expected: Outputs
    fine: Sequence[Outputs]
    coarse: Sequence[Outputs]
    precision: str
    tolerance: Tolerance


@dataclass
class _Changes:
    """The entries that one run lacks or adds, and the place in the reference where each is or would be."""

    places: np.ndarray
    entries: Parts

    def __getitem__(self, rows: np.ndarray) -> _Changes:
        return _Changes(self.places[rows], [part[rows] for part in self.entries])

    def __len__(self) -> int:
        return len(self.places)


@dataclass
class _Run:
    """The list from one run, paired with the reference's."""

    parts: Parts
    pairs: Pairs
    lost: _Changes
    added: _Changes

    @property
    def growth(self) -> int:
        return len(self.added) - len(self.lost)

    @cached_property
    def furthest_move(self) -> int:
        theirs = self.pairs[1]
        return int(np.abs(np.argsort(theirs) - np.arange(len(theirs))).max(initial=0))


class EntryList:
    """Outputs that have the same entries. `axes` names the axis of each that runs over them."""

    def __init__(self, axes: Mapping[str, int], evidence: Evidence) -> None:
        self._axes, self._evidence = axes, evidence
        self._want = self._parts(evidence.expected)
        self._paired: list[_Run] = []

    def judge(self, actual: Outputs) -> list[TensorResult]:
        """Each of the outputs must have the reference's shape but for one common length."""
        try:
            run = self._run(actual)
            results = [self._judge_values(name, place, run) for place, name in enumerate(self._axes)]
            self._judge_changes(results[0], run)
        except TooLong:
            results = [self._unaligned(name, actual[name]) for name in self._axes]
        return results

    @cached_property
    def _aligner(self) -> Aligner:
        evidence = self._evidence
        draws = [self._parts(draw) for draw in evidence.coarse]
        return Aligner(self._want, draws, evidence.precision, evidence.tolerance)

    def _parts(self, outputs: Outputs) -> Parts:
        moved = [np.moveaxis(outputs[name], axis, 0) for name, axis in self._axes.items()]
        return [values.reshape(len(values), math.prod(values.shape[1:])) for values in moved]

    def _run(self, outputs: Outputs) -> _Run:
        parts = self._parts(outputs)
        mine, theirs = self._aligner.pair(parts)
        lost, added = unpaired(self._want[0], mine), unpaired(parts[0], theirs)
        followers = np.append(mine, len(self._want[0]))[np.searchsorted(theirs, added)]
        return _Run(
            parts,
            (mine, theirs),
            _Changes(lost, [part[lost] for part in self._want]),
            _Changes(followers, [part[added] for part in parts]),
        )

    def _draws(self) -> Iterator[_Run]:
        """The fine ones first. Each is paired when it is first needed, as most verdicts need only a few."""
        for place, outputs in enumerate([*self._evidence.fine, *self._evidence.coarse]):
            if place == len(self._paired):
                self._paired.append(self._run(outputs))
            yield self._paired[place]

    def _judge_values(self, name: str, place: int, run: _Run) -> TensorResult:
        """The verdict on one output, in the entries that both sides have."""
        evidence, axis = self._evidence, self._axes[name]
        expected = evidence.expected[name]

        def in_place(other: _Run) -> np.ndarray:
            """With the reference's own values for the entries that it lacks."""
            values = self._want[place].astype(np.result_type(expected, other.parts[place]))
            values[other.pairs[0]] = other.parts[place][other.pairs[1]]
            return np.moveaxis(values.reshape(np.moveaxis(expected, axis, 0).shape), 0, axis)

        draws = map(in_place, self._draws())
        fine = list(islice(draws, len(evidence.fine)))
        judge = partial(judge_tensor, name, expected, in_place(run), evidence.precision, fine)
        result = judge((), evidence.tolerance)
        if not result.ok:
            result = judge(list(islice(draws, _COARSE_DRAWS)), evidence.tolerance)
        result.details["rows"] = [len(self._want[0]), len(run.parts[0])]
        return result

    def _judge_changes(self, result: TensorResult, run: _Run) -> None:
        """Fail `result` for entries that came, went or moved where rounding does not do the same."""
        changes, total = len(run.lost) + len(run.added), max(len(self._want[0]), len(run.parts[0]))
        lost, added = self._firm_changes(run) if changes <= _MOST_CHANGES else (run.lost, run.added)
        result.details["borderline"] = changes - len(lost) - len(added)
        resized = f"is {len(run.parts[0])} long, not {len(self._want[0])}"
        if lost or added:
            wrong = result.details["wrong"] = max(len(lost), len(added))
            doubt = f"; without their indices, {CANNOT_TELL}" if self._tip_elsewhere(lost, added) else ""
            problem = f"{wrong} of {total} entries {_example(lost, added)}{doubt}"
            if run.growth:
                _fail_for_length(result, f"{resized}: {problem}")
            else:
                result.error = max(result.error, wrong / total)
                fail(result, ELEMENTS, problem)
        elif run.growth and not any(draw.growth for draw in self._draws()):
            _fail_for_length(result, resized)
        elif are_many(changes, total):
            result.error = max(result.error, min(changes / total, 1.0))
            fail(result, ROUNDING, f"rounding alone changes {changes} of {total} entries")
        elif all(run.furthest_move > _FURTHER * draw.furthest_move for draw in self._draws()):
            fail(result, ELEMENTS, f"its entries are out of order, by up to {run.furthest_move} places")

    def _firm_changes(self, run: _Run) -> tuple[_Changes, _Changes]:
        """The entries that `run` lost and added, without those that a draw loses or adds as well."""
        lost, added = run.lost, run.added
        if self._aligner.are_repeated(run.parts):
            return lost, added
        for draw in self._draws():
            lost, added = self._not_among(lost, draw.lost), self._not_among(added, draw.added)
            if not lost and not added:
                break
        return lost if added else _without_outdone_peaks(lost, run.added, self._evidence.precision), added

    def _not_among(self, changes: _Changes, tipped: _Changes, anywhere: bool = False) -> _Changes:
        if self._aligner.in_order and not anywhere:
            found = self._aligner.pair_nearby(changes.entries, tipped.entries, changes.places, tipped.places)
        else:
            found = self._aligner.pair_anywhere(changes.entries, tipped.entries)
        return changes[unpaired(changes.places, found[0])]

    def _tip_elsewhere(self, lost: _Changes, added: _Changes) -> bool:
        """Whether the draws lose and add entries with these values, though at other places in the list."""
        if self._aligner.by_index or len(lost) + len(added) > _MOST_CHANGES:
            return False
        for draw in self._draws():
            lost = self._not_among(lost, draw.lost, anywhere=True)
            added = self._not_among(added, draw.added, anywhere=True)
        return not lost and not added

    def _unaligned(self, name: str, actual: np.ndarray) -> TensorResult:
        evidence = self._evidence
        result = judge_tensor(name, evidence.expected[name], actual, evidence.precision)
        lengths = [draw[name].shape[self._axes[name]] for draw in (evidence.expected, *evidence.coarse)]
        if not result.ok and min(lengths) <= actual.shape[self._axes[name]] <= max(lengths):
            fail(result, SHAPE, f"{result.problem}; in so long a list without indices, {CANNOT_TELL}")
        return result


def _without_outdone_peaks(lost: _Changes, added: _Changes, precision: str) -> _Changes:
    """Leave out each keypoint whose place was taken by a neighbour with the same score.

    Coarse rounding makes the two a tie and keeps both, so the draws may never lose it.
    """
    limits = []
    for part in map(np.vstack, zip(lost.entries, added.entries)):
        score = 2 * FLOOR[precision] * float(np.abs(part).max(initial=0))
        limit = _PEAK_RADIUS if is_whole(part) else score if part.shape[1] == 1 else math.inf
        limits += [limit] * part.shape[1]
    if limits.count(_PEAK_RADIUS) < 2:
        return lost
    known = np.isfinite(limits)
    tables = [np.hstack(side.entries).astype(np.float64)[:, known] for side in (lost, added)]
    return lost[unpaired(lost.places, pair_rows(tables[0], tables[1], np.array(limits)[known])[0])]


def _fail_for_length(result: TensorResult, problem: str) -> None:
    """As for any other shape, so that no cause is looked for value by value."""
    result.error = math.inf
    fail(result, SHAPE, problem)


def _example(lost: _Changes, added: _Changes) -> str:
    first = [row_text(np.hstack([p[0] for p in side.entries])) for side in (added, lost) if len(side)]
    state = "missing" if not len(added) else "off" if len(lost) else "not in the reference"
    return f"{state}, such as {' for '.join(first)}"
