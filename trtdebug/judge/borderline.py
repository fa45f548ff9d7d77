"""Whether a row that only one side has sits on a threshold or a tie, so that rounding decides its fate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterable

import numpy as np

from trtdebug.judge.boxes import SAME_OBJECT, cheapest_pairs, overlaps, rivalry
from trtdebug.judge.pairing import pair_rows, unpaired
from trtdebug.judge.rows import RowLayout

# Boxes that overlap less than this did not suppress each other.
_RIVALS = 0.25
# A rival scores at least this share of what the box does.
_RIVAL_SCORE = 0.8
# Few people set a score threshold above this.
_CLEAR_SCORE = 0.7
# FP16 has only four values between this score and 1.
_SATURATED = 0.998
# How much further than the draws' winners another may lie, and how near two sides are that count as one.
_FURTHER, _SAME_SIDE = 1.5, 0.002
# People set thresholds in these steps, and no higher than this. Rounding tips what lies so near to one.
_STEP, _HIGHEST_THRESHOLD, _NEAR = 0.05, 0.9, 0.005
# So many rows may tip in a list of any length.
_FEW_ROWS = 4
# The overlaps of more pairs would take too much memory.
_MOST_PAIRS = 1 << 22


@dataclass
class Doubt:
    """The rows that only the reference has, and those that only the candidate has.

    `reproduced` says that emulated rounding changes every one of them too, and always.
    """

    missing: np.ndarray
    extra: np.ndarray
    reproduced: bool = False

    def __len__(self) -> int:
        return len(self.missing) + len(self.extra)


class DrawCheck:
    """Looks for draws of rounding that lose or add the same rows as the candidate does."""

    def __init__(self, layout: RowLayout, want: np.ndarray, got: np.ndarray, limits: np.ndarray) -> None:
        self._layout, self._want, self._got, self._limits = layout, want, got, limits

    def remaining(self, doubt: Doubt, draws: Iterable[np.ndarray]) -> Doubt:
        """What is left of `doubt` without the rows that a draw changes in the same way."""
        layout, want, got = self._layout, self._want, self._got
        missing, extra = want[doubt.missing], got[doubt.extra]
        # For each missing and then each extra row: whether some draw treats it as that side does.
        like_candidate, like_reference = np.zeros((2, len(missing) + len(extra)), bool)
        # A confident object that rounding always loses or invents is no borderline case, nor is half the
        # list.
        clear = np.concatenate([_is_clear(layout, missing, got), _is_clear(layout, extra, want)])
        clear |= are_many(len(clear), len(want))
        covered = _best_overlap(layout, missing, got)
        ties = _SaturatedTies(layout, want, missing, extra)
        for draw in draws:
            lacks, adds = self._changes(doubt, draw)
            ties.learn(draw, lacks)
            # Where the draw has a rival in a box's place, so must the candidate, or it has lost the object.
            rival = _best_overlap(layout, missing, draw)
            replaced = (rival < _RIVALS) | (covered >= np.maximum(rival - _RIVALS, _RIVALS / 2))
            like_candidate |= np.concatenate([lacks & replaced, adds])
            like_reference |= np.concatenate([~lacks, ~adds])
            if (like_candidate & (like_reference | ~clear)).all():
                break
        like_candidate[len(missing) + ties.winners()] = True
        firm_missing, firm_extra = np.split(~(like_candidate & (like_reference | ~clear)), [len(missing)])
        return Doubt(doubt.missing[firm_missing], doubt.extra[firm_extra], bool(like_candidate.all()))

    def _changes(self, doubt: Doubt, draw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the missing rows `draw` lacks too, and which of the extra ones it adds too."""
        kept, old = pair_rows(self._want, draw, self._limits)
        adds = np.zeros(len(doubt.extra), bool)
        adds[pair_rows(self._got[doubt.extra], draw[unpaired(draw, old)], self._limits.max(axis=0))[0]] = True
        return ~np.isin(doubt.missing, kept), adds


class _SaturatedTies:
    """Which of many anchors with a score of 1 wins is up to the engine's sort, so no draw need agree."""

    def __init__(self, layout: RowLayout, want: np.ndarray, missing: np.ndarray, extra: np.ndarray) -> None:
        self._layout, self._missing, self._extra = layout, missing, extra
        self._reach = np.zeros(len(missing))
        self._altered = _is_altered(layout, extra, want)

    def learn(self, draw: np.ndarray, lacks: np.ndarray) -> None:
        """Note how far from each missing row that `draw` lacks too its own winner lies."""
        nearest = _tie_distances(self._layout, self._missing, draw).min(axis=1, initial=np.inf)
        self._reach = np.where(lacks & np.isfinite(nearest), np.maximum(self._reach, nearest), self._reach)
        self._altered |= _is_altered(self._layout, self._extra, draw)

    def winners(self) -> np.ndarray:
        """The extra rows that lie about as near to a missing one as the draws' winners do."""
        apart = _tie_distances(self._layout, self._missing, self._extra)
        losers, winners = np.nonzero((apart <= _FURTHER * self._reach[:, None]) & ~self._altered)
        return cheapest_pairs(losers, winners, apart[losers, winners])[1]


def are_many(changes: int, rows: int) -> bool:
    """Whether too much of a list has changed to put it down to thresholds."""
    return changes > max(rows / 2, _FEW_ROWS)


def without_tied_last(doubt: Doubt, layout: RowLayout, want: np.ndarray, got: np.ndarray) -> Doubt:
    """Where a full list ends in equal scores, as over a flat part of the picture, any such row will do."""
    if layout.score is None or len(want) != len(got):
        return doubt
    lowest = want[:, layout.score].min()
    last = want[:, layout.score] == lowest
    lost = doubt.missing[last[doubt.missing]]
    taken = doubt.extra[np.abs(got[doubt.extra, layout.score] - lowest) <= 4 * _NEAR * lowest]
    if last.sum() < 2 or len(lost) != len(taken) or lowest > _CLEAR_SCORE:
        return doubt
    return Doubt(np.setdiff1d(doubt.missing, lost), np.setdiff1d(doubt.extra, taken))


def guess_thresholds(doubt: Doubt, layout: RowLayout, want: np.ndarray, got: np.ndarray) -> Doubt:
    """For when no graph chooses the rows: leave out those that lie on a likely threshold."""
    if layout.box is None or layout.score is None:
        return doubt
    return Doubt(
        doubt.missing[~_on_threshold(layout, want[doubt.missing], got, len(want) == len(got))],
        doubt.extra[~_on_threshold(layout, got[doubt.extra], want, len(want) == len(got))],
    )


def _on_threshold(layout: RowLayout, rows: np.ndarray, other: np.ndarray, full: bool) -> np.ndarray:
    """A threshold must be one that everything on the `other` side respects. A `full` list ends at a top-k."""
    if max(len(rows), len(other)) * len(other) > _MOST_PAIRS:
        return np.zeros(len(rows), bool)
    boxes, others = layout.boxes(rows), layout.boxes(other)
    shared = rivalry(boxes, others)
    # A box that merely moved has a twin on the other side, with its score.
    moved = ((shared > 0) & (np.abs(others.score[None] - boxes.score[:, None]) <= _NEAR)).any(axis=1)
    lowest = others.score.min(initial=_HIGHEST_THRESHOLD)
    at_end = full & (np.abs(boxes.score - lowest) <= _NEAR) & (boxes.score != lowest)
    at_score_limit = _is_round(boxes.score) & (boxes.score <= lowest + _NEAR)
    overlap = (shared * (others.score[None] >= boxes.score[:, None])).max(axis=1, initial=0)
    most = np.triu(rivalry(others, others), 1).max(initial=_RIVALS)
    at_overlap_limit = _is_round(overlap) & (overlap >= most - _NEAR) & (overlap < _HIGHEST_THRESHOLD)
    return ~moved & (at_end | at_score_limit | at_overlap_limit)


def _tie_distances(layout: RowLayout, rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Between boxes of one object whose scores are both saturated, and infinity between all others."""
    distances = np.full((len(rows), len(table)), np.inf)
    if layout.box is not None and layout.score is not None:
        mine, theirs = (np.flatnonzero(side[:, layout.score] >= _SATURATED) for side in (rows, table))
        a, b = layout.boxes(rows[mine]), layout.boxes(table[theirs])
        apart = np.abs(a.corners[:, None] - b.corners[None]).max(axis=2)
        distances[np.ix_(mine, theirs)] = np.where(rivalry(a, b) >= SAME_OBJECT, apart, np.inf)
    return distances


def _is_altered(layout: RowLayout, rows: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each row is a `known` one but for a side or a shift. Another anchor's differs all round."""
    altered = np.zeros(len(rows), bool)
    mine, theirs = np.nonzero(np.isfinite(_tie_distances(layout, rows, known)))
    if len(mine):
        a, b = layout.boxes(rows[mine]).corners, layout.boxes(known[theirs]).corners
        gaps, close = a - b, _SAME_SIDE * np.abs(b).max()
        shifted = (np.abs(gaps[:, 2:] - gaps[:, :2]) <= close).all(axis=1)
        altered[mine[shifted | ((np.abs(gaps) <= close).sum(axis=1) >= 3)]] = True
    return altered


def _is_clear(layout: RowLayout, rows: np.ndarray, other: np.ndarray) -> np.ndarray:
    if layout.score is None:
        return np.zeros(len(rows), bool)
    return (rows[:, layout.score] > _CLEAR_SCORE) & (_best_overlap(layout, rows, other) < _RIVALS)


def _is_round(values: np.ndarray) -> np.ndarray:
    return np.abs(values - _STEP * np.rint(values / _STEP)) <= _NEAR


def _best_overlap(layout: RowLayout, rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    """For each of `rows`, its largest overlap with a box of `table` that scores about as well or better."""
    best = np.zeros(len(rows))
    if layout.box is not None:
        boxes, others = layout.boxes(rows), layout.boxes(table)
        for row in range(len(rows)):
            rivals = (others.slot == boxes.slot[row]) & (others.score >= _RIVAL_SCORE * boxes.score[row])
            best[row] = overlaps(boxes.corners[row : row + 1], others.corners[rivals]).max(initial=0)
    return best
