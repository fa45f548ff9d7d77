"""The verdict on a list of detections: every row is held to the budget, and their order is free."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import chain
from typing import Iterable, Iterator, Sequence

import numpy as np

from trtdebug.judge import budget as budgets
from trtdebug.judge.borderline import Doubt, DrawCheck, guess_thresholds, without_tied_last
from trtdebug.judge.classes import CLEAR_LEAD
from trtdebug.judge.metrics import norm, relative_error
from trtdebug.judge.pairing import pair_rows, unpaired
from trtdebug.judge.rows import Outputs, RowLayout, is_whole, row_text
from trtdebug.judge.tensor import (
    ELEMENTS,
    NOT_FINITE,
    OVERALL,
    ROUNDING,
    SHAPE,
    Tolerance,
    fail,
    judge_tensor,
)
from trtdebug.report import TensorResult
from trtdebug.text import count

# Fewer values say too little about an overall error, and are held to the limits for single values alone.
_ENOUGH_VALUES = 16
# A box that moved this many times further than most is a neighbour that won a tie, not noise.
_NEIGHBOUR = 6.0
# A row of a draw is the same row if its box is near, and the rest is within this share of its size.
_LOOSE_SHARE = 0.25
# Boxes that were rounded to whole pixels, which are larger than the first, may be off by the second.
_PIXELS, _PIXEL_LIMIT = 8, 2.0
# With more wrong rows than this, no draws are spent on excusing them.
_MOST_DOUBTS = 2000


@dataclass
class _Group:
    """Columns in one unit, such as a box's four. `scale` is the size of their values."""

    name: str
    columns: list[int]
    scale: float
    noise: float | None = None
    scatter: float = 1.0


class Detections:
    """The reference's rows, and how far rounding moves each column once the draws are paired with them."""

    def __init__(
        self,
        layout: RowLayout,
        expected: Outputs,
        precision: str,
        draws: Sequence[Outputs],
        tolerance: Tolerance,
    ) -> None:
        self.layout, self.expected, self.precision, self.tolerance = layout, expected, precision, tolerance
        want = layout.read(expected)
        assert want is not None
        self.want = want
        self._draws = list(self._tables(draws))

    def judge(self, actual: Outputs, witnesses: Iterable[Outputs] | None) -> list[TensorResult]:
        """`witnesses` are further draws, taken only as needed. None means that no graph chooses the rows."""
        layout, want = self.layout, self.want
        got = layout.read(actual)
        if got is None or not np.isfinite(got).all():
            return self._unreadable(actual, got)
        # An empty reference says nothing of the columns' sizes.
        groups = list(self._groups(want if len(want) else got))
        limits = self._limits(groups)
        mine, theirs = pair_rows(want, got, limits)
        results = {name: self._result(name) for name in layout.names}
        same = self._same_anchor(want[mine], got[theirs])
        for group in groups:
            self._overall(results[group.name], group, want[mine[same]], got[theirs[same]], limits[mine[same]])
        doubt = Doubt(unpaired(want, mine), unpaired(got, theirs))
        unmatched = len(doubt)
        doubt = self._without_borderline(doubt, got, limits, witnesses) if doubt else doubt
        results[layout.names[0]].details.update(
            rows=[len(want), len(got)],
            reordered=bool((mine != theirs).any()),
            borderline=unmatched - len(doubt),
        )
        if doubt:
            self._blame(results, doubt, got, limits)
        return list(results.values())

    def _without_borderline(
        self, doubt: Doubt, got: np.ndarray, limits: np.ndarray, witnesses: Iterable[Outputs] | None
    ) -> Doubt:
        layout, want = self.layout, self.want
        if witnesses is None:
            return guess_thresholds(doubt, layout, want, got)
        if len(doubt) > _MOST_DOUBTS:
            return doubt
        doubt = without_tied_last(doubt, layout, want, got)
        draws = chain(self._draws, self._tables(witnesses))
        return DrawCheck(layout, want, got, limits).remaining(doubt, draws) if doubt else doubt

    def _tables(self, draws: Iterable[Outputs]) -> Iterator[np.ndarray]:
        return (
            table for table in map(self.layout.read, draws) if table is not None and np.isfinite(table).all()
        )

    def _groups(self, table: np.ndarray) -> Iterator[_Group]:
        """The columns that are in no group, such as classes, must be equal."""
        layout = self.layout
        for part, columns in layout.spans():
            box = [column for column in columns if column in layout.box_columns]
            score = [column for column in columns if column == layout.score]
            named = (*box, layout.score, layout.label, layout.image)
            rest = [column for column in columns if column not in named and not part.whole]
            for own in filter(None, (box, score, rest)):
                scale = 1.0 if own is score else float(np.abs(table[:, own]).max(initial=0))
                yield _Group(part.name, own, scale)

    def _limits(self, groups: Sequence[_Group]) -> np.ndarray:
        """How far each value of the reference's rows may be off. It also sets each group's noise."""
        want, layout = self.want, self.layout
        limits = np.zeros((max(len(want), 1), want.shape[1]))
        before, after = self._paired_draws(groups)
        for group in groups:
            own = group.columns
            if self.tolerance.given:
                sizes = np.abs(want[:, own]) if len(want) else group.scale
                limits[:, own] = (self.tolerance.atol or 0) + (self.tolerance.rtol or 0) * sizes
            elif not len(before):
                limits[:, own] = 2 * budgets.UNEMULATED[self.precision] * group.scale
            else:
                group.noise = relative_error(before[:, own], after[:, own])
                group.scatter = budgets.scatter(np.abs(after - before)[: len(want), own])
                limits[:, own] = self._column_limits(group, np.abs(after - before)[:, own].max(axis=0))
            if own == layout.box_columns and layout.parts[0].whole:
                limits[:, own] = np.maximum(limits[:, own], 1)
        return limits[: len(want)] if len(want) else limits

    def _column_limits(self, group: _Group, moved: np.ndarray) -> np.ndarray:
        floor, values = 2 * budgets.FLOOR[self.precision], self.want[:, group.columns]
        limit = budgets.ELEMENT_MULTIPLE * moved.max() + floor * group.scale
        if group.columns == self.layout.box_columns:
            rounded_to_pixels = group.scale > _PIXELS and is_whole(values) and moved.max() >= 1
            return np.array(min(_PIXEL_LIMIT if rounded_to_pixels else limit, budgets.CEILING * group.scale))
        if group.columns == [self.layout.score]:
            return np.array(min(limit, CLEAR_LEAD))
        # Keypoints in pixels may stand beside their confidences.
        sizes = np.maximum(np.abs(values).max(axis=0), min(group.scale, 1.0))
        return np.minimum(
            limit, np.where(moved > 0, budgets.SLICE_MULTIPLE * moved + 2 * floor * sizes, np.inf)
        )

    def _paired_draws(self, groups: Sequence[_Group]) -> tuple[np.ndarray, np.ndarray]:
        """Rows of the reference, each beside the same row in a draw."""
        want, box = self.want, self.layout.box_columns
        loose = np.zeros(want.shape[1])
        # Among few rows, every draw may hold a neighbour, and then none stands out as one.
        reach = budgets.UNEMULATED[self.precision] * (2 if len(want) >= _ENOUGH_VALUES // 2 else 0.5)
        for group in groups:
            share = reach if group.columns == box else _LOOSE_SHARE
            loose[group.columns] = share * group.scale
        pairs = [(draw, *pair_rows(want, draw, loose)) for draw in self._draws]
        before = np.vstack([want[:0], *(want[mine] for _, mine, _ in pairs)])
        after = np.vstack([want[:0], *(draw[theirs] for draw, _, theirs in pairs)])
        same = self._same_anchor(before, after)
        return before[same], after[same]

    def _same_anchor(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Which pairs are one box, and not two close neighbours of which each side kept another."""
        box = self.layout.box_columns
        if not box or not len(before):
            return np.ones(len(before), bool)
        moved = np.abs(after - before)[:, box].max(axis=1)
        floor = budgets.FLOOR[self.precision] * np.abs(before[:, box]).max()
        return moved <= max(_NEIGHBOUR * np.quantile(moved, 0.25), floor)

    def _result(self, name: str) -> TensorResult:
        return TensorResult(
            name, True, 0.0, 0.0, details={"shape": list(self.expected[name].shape), "noise": 0.0}
        )

    def _overall(
        self, result: TensorResult, group: _Group, want: np.ndarray, got: np.ndarray, limits: np.ndarray
    ) -> None:
        """Keep in `result` whichever of its groups is nearest to its budget."""
        want, got, limits = want[:, group.columns], got[:, group.columns], limits[:, group.columns]
        error, noise = relative_error(want, got), group.noise or 0.0
        if want.size and (self.tolerance.given or want.size < _ENOUGH_VALUES or is_whole(want)):
            budget = max(norm(limits) / (norm(want) or math.sqrt(want.size)), error)
        elif group.noise is None:
            budget = budgets.UNEMULATED[self.precision]
        else:
            budget = budgets.overall_budget(noise * group.scatter, self.precision)
        if error * result.budget >= result.error * budget:
            result.error, result.budget, result.details["noise"] = error, budget, noise
        if error <= budget:
            return
        if error <= budgets.MULTIPLE * noise and noise > budgets.CEILING / 2:
            fail(result, ROUNDING, "rounding alone is too large")
        else:
            fail(result, OVERALL, "over budget")

    def _blame(
        self, results: dict[str, TensorResult], doubt: Doubt, got: np.ndarray, limits: np.ndarray
    ) -> None:
        want, name = self.want, self.layout.names[0]
        wrong, total = max(len(doubt.missing), len(doubt.extra)), max(len(want), len(got))
        if not len(doubt.extra):
            words = f"missing, such as {row_text(want[doubt.missing[0], :-1])}"
        elif not len(doubt.missing):
            words = f"not in the reference, such as {row_text(got[doubt.extra[0], :-1])}"
        else:
            row = got[doubt.extra[0]]
            off = np.abs(want[doubt.missing] - row) / np.maximum(limits[doubt.missing], 1e-9)
            nearest = int(np.log1p(off).sum(axis=1).argmin())
            column = int(off[nearest].argmax())
            name = next((part.name for part, columns in self.layout.spans() if column in columns), name)
            words = f"off, such as {row_text(row[:-1])} for {row_text(want[doubt.missing[nearest], :-1])}"
        result = results[name]
        result.error, result.details["wrong"] = max(result.error, wrong / total), wrong
        fail(result, ROUNDING if doubt.reproduced else ELEMENTS, f"{wrong} of {count(total, 'row')} {words}")

    def _unreadable(self, actual: Outputs, got: np.ndarray | None) -> list[TensorResult]:
        """For a list that is missing, misshapen or not finite, which never passes."""
        results = []
        for name in self.layout.names:
            values = actual.get(name)
            result = judge_tensor(name, self.expected[name], values, self.precision)
            if values is not None and got is not None:
                result = self._result(name)
                broken = values.size - np.count_nonzero(np.isfinite(values))
                if broken:
                    result.error = math.inf
                    fail(result, NOT_FINITE, f"{broken} of {count(values.size, 'value')} NaN or inf")
            results.append(result)
        if all(result.ok for result in results):
            fail(results[0], SHAPE, "its parts disagree on the number of rows")
        return results
