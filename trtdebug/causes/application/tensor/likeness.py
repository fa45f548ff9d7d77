"""Whether a rebuilt tensor is the observed one, and how much such a match proves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable

import numpy as np

from trtdebug.causes.application.reading import Dump
from trtdebug.judge.metrics import norm

_SAMPLE = 4096
_TELLING_VALUES = 16
_FEWEST_VALUES = 4
_PRECISE = 1e-4
_WIDEST_BUDGET = 0.25
_INFINITE_SHARE = 0.25  # one channel of three, less its zeros


@dataclass(frozen=True)
class Likeness:
    """`budget` is the relative L2 error that rounding explains, and `dump` tells what printing adds."""

    budget: float
    dump: Dump

    def error(self, want: np.ndarray, got: np.ndarray) -> float:
        gap = np.abs(got.reshape(-1) - want.reshape(-1))
        if self.dump.relative or self.dump.absolute:
            gap = np.maximum(gap - self.dump.slack(got.reshape(-1)), 0)
        error = norm(gap) / (norm(want) or 1)
        return error if np.isfinite(error) else np.inf

    def matches(self, want: np.ndarray, got: np.ndarray, budget: float | None = None) -> bool:
        """Also in the small values: in the large ones, two confident softmaxes are just a shift apart."""
        if want.size != got.size or not want.size:
            return False
        error = self.error(want, got)
        if error > (budget or self.budget):
            return False
        if error == 0 or self.dump.absolute or want.size < _FEWEST_VALUES:
            return True
        first, second = (np.cbrt(sampled(values)) for values in (want, got))
        return bool(np.std(first - second) <= 0.3 * np.std(first))

    def matches_through(
        self, change: Callable[[np.ndarray], np.ndarray], start: np.ndarray, got: np.ndarray
    ) -> bool:
        """Whether `change(start)` is `got`. The change may magnify or shrink the rounding in `start`."""
        want = change(start)
        if not self.error(want, got) < _WIDEST_BUDGET:
            return False
        noise = np.random.default_rng(0).standard_normal(start.shape, np.float32) * np.float32(self.budget)
        noise *= (np.abs(start) + norm(start) / np.sqrt(start.size)) / 2
        moved = max(norm(change(start + draw) - want) for draw in (noise, np.roll(noise, 1)))
        return self.matches(want, got, min(moved / (norm(want) or 1) + 1e-3, _WIDEST_BUDGET))

    def proves(self, want: np.ndarray, got: np.ndarray) -> bool:
        return is_telling(want, self.error(want, got))


def is_telling(values: np.ndarray, error: float = 1.0) -> bool:
    """Whether a match within `error` cannot be chance. That takes many values, or a few to many digits."""
    sample = sampled(values)
    if not np.isfinite(sample).all():
        return False
    apart = np.abs(sample - np.median(sample))
    distinct = np.unique(sample[apart > apart.max() * min(max(10 * error, 1e-6), 0.01)]).size
    many_integers = values.dtype.kind != "f" and int(np.count_nonzero(apart)) >= 4 * _TELLING_VALUES
    return many_integers or distinct >= _TELLING_VALUES or (distinct >= _FEWEST_VALUES and error < _PRECISE)


def sampled(values: np.ndarray) -> np.ndarray:
    """A few thousand values. The odd step keeps them from lying in a few columns."""
    return values.reshape(-1)[:: values.size // _SAMPLE | 1].astype(np.float64)


def is_dead(values: np.ndarray) -> bool:
    """One value throughout, as in a buffer that nothing was written to."""
    flat = values.reshape(-1)
    return flat.size > 1 and bool(flat[0] == flat[-1]) and bool((flat == flat[0]).all())


def is_largely_infinite(values: np.ndarray) -> bool:
    """As arithmetic leaves them. Memory that was never written, or is of another type, holds far fewer."""
    return bool(np.isinf(values).sum() > _INFINITE_SHARE * values.size)
