"""Whether an engine gives the same outputs every time that it gets the same input."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Callable

import numpy as np

from trtdebug.judge.metrics import relative_error
from trtdebug.model.spec import Tensors

# A race seen on TensorRT-RTX 1.4 spared the first six runs, and then struck nine in ten.
DEFAULT_RUNS = 40
# A slow engine stops early, once it has had both this many runs and this much time.
_FEWEST_RUNS = 12
_MOST_SECONDS = 2.0


@dataclass
class Repeats:
    """`furthest` is the run least like the first, and `spread` its relative error from it.

    `differing` counts the runs that are not bit for bit the first. `first_differing` is the number of the
    earliest of those, counting from 1.
    """

    first: Tensors
    furthest: Tensors
    runs: int = 1
    differing: int = 0
    first_differing: int = 0
    spread: float = 0.0

    def add(self, outputs: Tensors) -> None:
        self.runs += 1
        changed = [name for name in self.first if not _same(self.first[name], outputs[name])]
        if not changed:
            return
        self.differing += 1
        self.first_differing = self.first_differing or self.runs
        spread = max(relative_error(self.first[name], outputs[name]) for name in changed)
        if spread >= self.spread:
            self.furthest, self.spread = outputs, spread


def repeat(run: Callable[[], Tensors], runs: int | None = None) -> Repeats:
    """Run back to back. Unless `runs` is given, a slow engine gets fewer."""
    first = run()
    repeats, start = Repeats(first, first), time.monotonic()
    while repeats.runs < (runs or DEFAULT_RUNS):
        if runs is None and repeats.runs >= _FEWEST_RUNS and time.monotonic() - start > _MOST_SECONDS:
            break
        repeats.add(run())
    return repeats


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    """Allowing for NaN is slow, so that is tried second."""
    return np.array_equal(a, b) or (a.dtype.kind == "f" and np.array_equal(a, b, equal_nan=True))
