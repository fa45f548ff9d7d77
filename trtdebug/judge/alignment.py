"""Finds which entries of a list another run still has, when some of them have come or gone."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from trtdebug.judge.budget import FLOOR, UNEMULATED
from trtdebug.judge.pairing import Pairs, pair_rows
from trtdebug.judge.tensor import Tolerance

# Of each output, so many values of an entry are enough to recognise it.
_COLUMNS = 6
# The draws that show how far an entry's values move. Together they span the coarser roundings.
_SAMPLE_DRAWS = 5
# The limits allow for the coarsest draws. Entries within this share of them can be taken for each other.
_ALIKE = 0.25
# They must also lie within so many places of each other.
_NEARBY = 8
# The most entries times shifts that one alignment tries, which takes about a second.
_MOST_CELLS = 1 << 25

# One array for each output, with a row for each entry.
Parts = Sequence[np.ndarray]


class TooLong(Exception):
    """The lists are too long, or too different in length, to be aligned."""


class Aligner:
    """Pairs entries by their indices, if the list has integers that tell them apart, and else by value."""

    def __init__(self, want: Parts, draws: Sequence[Parts], precision: str, tolerance: Tolerance) -> None:
        self._integers = [place for place, part in enumerate(want) if part.dtype.kind != "f"]
        self._want = want
        self.by_index = bool(self._integers) and len(np.unique(self._keys(want))) == len(want[0]) > 0
        self.in_order = not self.by_index
        if not self.by_index:
            self._learn([draw for draw in draws if len(draw[0])][:_SAMPLE_DRAWS], precision, tolerance)

    def pair(self, other: Parts) -> Pairs:
        """The places of the shared entries in the reference, rising, and in `other`."""
        if self.in_order:
            return align_rows(_table(self._want), _table(other), self._limits)
        mine, theirs = self.pair_anywhere(self._want, other)
        order = np.argsort(mine)
        return mine[order], theirs[order]

    def pair_anywhere(self, a: Parts, b: Parts) -> Pairs:
        if self.by_index:
            return np.intersect1d(self._keys(a), self._keys(b), return_indices=True)[1:]
        return pair_rows(_table(a), _table(b), self._limits)

    def pair_nearby(self, a: Parts, b: Parts, places_a: np.ndarray, places_b: np.ndarray) -> Pairs:
        """Entries that are alike, and lie at about the same place in the list."""
        limits = np.append(_ALIKE * self._limits, _NEARBY)
        return pair_rows(np.c_[_table(a), places_a], np.c_[_table(b), places_b], limits)

    def are_repeated(self, parts: Parts) -> bool:
        """Whether two entries have the same indices."""
        return self.by_index and len(np.unique(self._keys(parts))) < len(parts[0])

    def _keys(self, parts: Parts) -> np.ndarray:
        """Each entry's integers as one value that can be sorted."""
        table = np.hstack([np.nan_to_num(parts[place], nan=-1) for place in self._integers])
        table = np.ascontiguousarray(table, np.int64)
        return table.view(f"V{8 * table.shape[1]}").reshape(-1)

    def _learn(self, draws: Sequence[Parts], precision: str, tolerance: Tolerance) -> None:
        """Set how far apart the values of one entry can be, and whether the entries keep their order."""
        owner = np.concatenate([np.full(_thinned(part).shape[1], n) for n, part in enumerate(self._want)])
        floats = ~np.isin(owner, self._integers)
        want, tables = _table(self._want), [_table(draw) for draw in draws]
        sizes = _for_each_output(np.abs(np.vstack([want, *tables])), owner, 1.0) * floats
        self._limits = 4 * UNEMULATED[precision] * sizes
        pairs = [align_rows(want, table, self._limits) for table in tables]
        gaps = [np.abs(want[mine] - table[theirs]) for table, (mine, theirs) in zip(tables, pairs)]
        if not any(map(len, gaps)):
            return
        # Not the largest gap, which may be that of two neighbours taken for each other.
        moved = _for_each_output(np.vstack(gaps), owner, 0.99)
        stated = (tolerance.atol or 0) + (tolerance.rtol or 0) * sizes
        self._limits = (3 * moved + 2 * FLOOR[precision] * sizes + stated) * floats
        if want.shape[1] > 2:  # fewer values are often alike by chance
            self.in_order = not any(
                len(pair_rows(want, table, self._limits)[0]) > len(mine)
                for table, (mine, _) in zip(tables, pairs)
            )


def align_rows(a: np.ndarray, b: np.ndarray, limits: np.ndarray) -> Pairs:
    """The longest and closest run of pairs within `limits` that keeps the order of both tables."""
    slack = 8 + math.isqrt(len(a)) // 4
    shifts = np.arange(min(len(b) - len(a), 0) - slack, max(len(b) - len(a), 0) + slack + 1)
    if len(a) * len(shifts) > _MOST_CELLS:
        raise TooLong
    gains = _gains(a, b, limits, shifts)
    # best[i, k] is the most that the first i rows of a and the first i + shifts[k] rows of b can gain.
    best = np.zeros((len(a) + 1, len(shifts) + 1), np.int32)
    for before, gain, after in zip(best, gains, best[1:]):
        np.maximum.accumulate(np.maximum(before[:-1] + gain, before[1:]), out=after[:-1])
    pairs, row, k = [], len(a), len(shifts) - 1
    while row and best[row, k]:
        gain = gains[row - 1, k]
        if gain and best[row, k] == best[row - 1, k] + gain:
            row -= 1
            pairs.append((row, row + shifts[k]))
        elif best[row, k] == best[row - 1, k + 1]:
            row, k = row - 1, k + 1
        else:
            k -= 1
    mine, theirs = np.array(pairs[::-1], int).reshape(-1, 2).T
    return mine, theirs


def _gains(a: np.ndarray, b: np.ndarray, limits: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """For each row of `a` and each shift: 1000 if that row of `b` is equal, down to 0 beyond `limits`."""
    gains = np.zeros((len(shifts), len(a)), np.int16)
    a, b = (np.ascontiguousarray((table / np.maximum(limits, 1e-30)).T) for table in (a, b))
    for k, shift in enumerate(shifts.tolist()):
        start, stop = max(-shift, 0), min(a.shape[1], b.shape[1] - shift)
        if start < stop:
            gap = np.abs(a[:, start:stop] - b[:, start + shift : stop + shift]).max(axis=0)
            gains[k, start:stop] = 1000 * (1 - np.minimum(gap, 1))
    return np.ascontiguousarray(gains.T)


def _for_each_output(values: np.ndarray, owner: np.ndarray, quantile: float) -> np.ndarray:
    """For each column, a quantile of all the values that come from the same output."""
    if not len(values):
        return np.zeros(len(owner))
    return np.array([np.quantile(values[:, owner == n], quantile) for n in range(owner.max() + 1)])[owner]


def _thinned(part: np.ndarray) -> np.ndarray:
    return part[:, :: math.ceil(part.shape[1] / _COLUMNS)]


def _table(parts: Parts) -> np.ndarray:
    table = np.hstack([_thinned(part) for part in parts]).astype(np.float64)
    return np.nan_to_num(table, posinf=0, neginf=0)
