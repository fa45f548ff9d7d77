"""Pairs the rows of two tables, in whatever order they come."""

from __future__ import annotations

from typing import Tuple

import numpy as np

from trtdebug.judge.boxes import cheapest_pairs

_PAIRS_AT_ONCE = 1 << 20

# The rows of one table, and their partners in the other.
Pairs = Tuple[np.ndarray, np.ndarray]


def pair_rows(a: np.ndarray, b: np.ndarray, limits: np.ndarray) -> Pairs:
    """Rows of `a` and `b` that are within `limits` in every column, the nearest first and each row once.

    `limits` holds one number for each column, or one for each value of `a`.
    """
    limits = np.broadcast_to(limits, a.shape)
    common = min(len(a), len(b))
    # Without this, thousands of identical rows would each be compared with all the others.
    same = np.flatnonzero((a[:common] == b[:common]).all(axis=1))
    mine, theirs = unpaired(a, same), unpaired(b, same)
    left, right = cheapest_pairs(*_within(a[mine], b[theirs], limits[mine]))
    return np.concatenate([same, mine[left]]), np.concatenate([same, theirs[right]])


def unpaired(table: np.ndarray, paired: np.ndarray) -> np.ndarray:
    free = np.ones(len(table), bool)
    free[paired] = False
    return np.flatnonzero(free)


def _within(a: np.ndarray, b: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every pair within the limits, with its distance. Only rows that are near in one column are compared."""
    if not len(a) or not len(b):
        return np.empty(0, int), np.empty(0, int), np.empty(0)
    # The column that spreads the rows best. One with no limit holds whole numbers.
    reach = limits.mean(axis=0)
    key = int(np.argmax(a.std(axis=0) / np.where(reach > 0, reach, 0.5)))
    order = np.argsort(b[:, key])
    low = np.searchsorted(b[order, key], a[:, key] - limits[:, key], "left")
    near = np.searchsorted(b[order, key], a[:, key] + limits[:, key], "right") - low
    found = []
    step = max(_PAIRS_AT_ONCE // max(int(near.max()), 1), 1)
    for start in range(0, len(a), step):
        rows = np.arange(start, min(start + step, len(a)))
        left = np.repeat(rows, near[rows])
        starts = np.cumsum(near[rows]) - near[rows]
        right = order[np.arange(len(left)) + np.repeat(low[rows] - starts, near[rows])]
        cost = np.zeros(len(left))
        for column in range(a.shape[1]):
            gap, limit = np.abs(a[left, column] - b[right, column]), limits[left, column]
            close = gap <= limit
            cost += gap / np.maximum(limit, 1e-30)
            left, right, cost = left[close], right[close], cost[close]
        found.append((left, right, cost))
    left, right, cost = map(np.concatenate, zip(*found))
    return left, right, cost
