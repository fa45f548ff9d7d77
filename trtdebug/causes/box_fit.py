"""Fits the change of convention, scale and offset that turns the right boxes into those that were seen."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product
from typing import Iterator, Mapping, Tuple

import numpy as np

from trtdebug.judge.boxes import CONVENTIONS, to_corners

# A scale and an offset, each for x and y.
Affine = Tuple[np.ndarray, np.ndarray]

# A fit with more free numbers must be this much better to be preferred.
_BETTER = 3.0


@dataclass(frozen=True)
class BoxMap:
    """What was seen is the right corners times `scale` plus `offset`, written in `convention`.

    `name` is that of a known map, and `free` counts the numbers that were fitted instead.
    """

    convention: str
    swapped: bool
    scale: np.ndarray
    offset: np.ndarray
    name: str = ""
    free: int = 0

    def undo(self, numbers: np.ndarray) -> np.ndarray:
        corners = to_corners(numbers, self.convention, self.swapped)
        return (corners - np.tile(self.offset, 2)) / np.tile(self.scale, 2)


def fit_boxes(
    want: np.ndarray, seen: np.ndarray, convention: str, known: Mapping[str, Affine], floor: float
) -> tuple[BoxMap, float]:
    """The simplest map from the corners `want` to the numbers `seen`, with its typical residual.

    `convention` is the right one, and residuals below `floor` count as none.
    """
    fits = []
    for other, swapped in product(CONVENTIONS, (False, True)):
        plain = BoxMap(other, swapped, np.ones(2), np.zeros(2))
        named = [
            replace(plain, scale=scale, offset=offset, name=name) for name, (scale, offset) in known.items()
        ]
        fitted = _fitted_maps(plain, want, to_corners(seen, other, swapped))
        fits += [(fit, _residual(fit, want, seen)) for fit in (plain, *named, *fitted)]
    good = max(_BETTER * min(residual for _, residual in fits), floor)
    close = [(fit, residual) for fit, residual in fits if residual <= good]
    return min(close, key=lambda pair: (_changes(pair[0], convention), pair[1]))


def formulas(scale: np.ndarray, offset: np.ndarray) -> str:
    return ", ".join(map(_formula, "xy", scale, offset))


def _formula(axis: str, scale: float, offset: float) -> str:
    if scale == 1:
        scaled = axis
    else:
        scaled = f"{axis} / {1 / scale:.4g}" if abs(scale) < 0.1 else f"{scale:.4g} {axis}"
    return f"{axis}' = {scaled}" + (f" {'-' if offset < 0 else '+'} {abs(offset):.4g}" if offset else "")


def _changes(fit: BoxMap, convention: str) -> float:
    """A known map counts as less than one fitted number."""
    return fit.free + bool(fit.name) / 2 + (fit.convention != convention) + fit.swapped


def _fitted_maps(plain: BoxMap, want: np.ndarray, got: np.ndarray) -> Iterator[BoxMap]:
    """With no scale, one, or one for each axis, and each of those with and without an offset."""
    points = want.reshape(-1, 1)
    axes, nothing = np.tile(np.eye(2), (want.size // 2, 1)), np.empty((want.size, 0))
    for scaling, shifting in product((nothing, points, points * axes), (nothing, axes)):
        design, scales = np.hstack([scaling, shifting]), scaling.shape[1]
        if not 0 < design.shape[1] <= want.size - 2:
            continue
        numbers = _robust_fit(design, (got if scales else got - want).reshape(-1))
        scale = np.resize(numbers[:scales], 2) if scales else plain.scale
        offset = numbers[scales:] if shifting.shape[1] else plain.offset
        if (np.abs(scale) > 1e-9).all():
            yield replace(plain, scale=scale, offset=offset, free=design.shape[1])


def _robust_fit(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Least squares without the worst quarter, for boxes are clipped, and tied scores pair wrongly."""
    rows = np.arange(len(target))
    for _ in range(4):
        numbers = np.linalg.lstsq(design[rows], target[rows], rcond=None)[0]
        rows = np.argsort(np.abs(design @ numbers - target))[: max(len(target) * 3 // 4, 8)]
    return numbers


def _residual(fit: BoxMap, want: np.ndarray, seen: np.ndarray) -> float:
    """The error that two thirds of the boxes stay within."""
    gaps = np.sort(np.abs(fit.undo(seen) - want).max(axis=1))
    return float(gaps[len(gaps) * 2 // 3])
