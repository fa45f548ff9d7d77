"""A detector's raw head, with a box and scores for every anchor: how it is found, and how it is read."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trtdebug.judge.boxes import Boxes, likely_convention, to_corners
from trtdebug.judge.rows import Outputs
from trtdebug.judge.task import MOST_PROBABLE, Hints, are_probabilities, usable

# A confident box may find its partner among these, so that a score on the line costs no agreement.
FAINT = 0.05
# Boxes that reach over the edge stay below this if they are fractions of the picture.
LARGEST_FRACTION = 4.0
_LEAST_ANCHORS = 32


@dataclass(frozen=True)
class Head:
    """The output `scores` may be `output` itself. `shapes` are those of the two."""

    output: str
    scores: str
    shapes: tuple[tuple[int, ...], ...]
    anchors: int
    classes: int
    objectness: bool = False
    convention: str = "cxcywh"

    def rows(self, values: np.ndarray) -> np.ndarray:
        """Batch x anchors x columns, as a view."""
        return _by_anchor(values, self.anchors)

    def boxes(self, outputs: Outputs) -> Boxes | None:
        """Before suppression."""
        if not all(usable(outputs, *pair) for pair in zip((self.output, self.scores), self.shapes)):
            return None
        first = (4 if self.scores == self.output else 0) + self.objectness
        rows = self.rows(outputs[self.scores])
        scores = rows[..., first : first + self.classes]
        best = scores.max(axis=2) * (rows[..., 4] if self.objectness else 1)
        slot, anchor = np.nonzero(best >= FAINT)
        numbers = self.rows(outputs[self.output])[slot, anchor, :4].astype(np.float64)
        index = scores[slot, anchor].argmax(axis=1)
        return Boxes(to_corners(numbers, self.convention), best[slot, anchor].astype(np.float64), index, slot)


def find_head(outputs: Outputs, hints: Hints) -> Head | None:
    least = 1 if hints.task == "detect" else _LEAST_ANCHORS
    tables = {name: values for name, values in outputs.items() if _is_table(values)}
    for name, values in sorted(tables.items(), key=lambda item: -item[1].size):
        for anchors in sorted(set(_batched(values).shape[1:]), reverse=True):
            head = _head(name, tables, anchors, hints) if anchors >= least else None
            if head is not None:
                return head
    return None


def _head(name: str, outputs: Outputs, anchors: int, hints: Hints) -> Head | None:
    rows = _by_anchor(outputs[name], anchors)
    if rows.shape[2] < 4 or not np.isfinite(rows[..., :4]).all() or not _are_positions(rows[0, :, :4]):
        return None
    convention = likely_convention(rows[0, :, :4])
    if convention is None:
        return None
    if rows.shape[2] == 4:
        head = _with_scores_apart(name, outputs, anchors)
    else:
        head = _with_scores_inside(name, outputs[name].shape, rows[0], hints)
    return head and replace(head, convention=convention)


def _are_positions(numbers: np.ndarray) -> bool:
    """Offsets from an anchor are often negative, or are neither fractions of the picture nor pixels."""
    fractions, pixels = (numbers <= 1.25).mean() > 0.97, numbers.max() >= 4 * LARGEST_FRACTION
    return bool((numbers >= 0).mean() > 0.8 and (fractions or pixels))


def _with_scores_inside(name: str, shape: tuple[int, ...], rows: np.ndarray, hints: Hints) -> Head | None:
    """The scores follow the box, and mask coefficients or keypoints may follow them."""
    rest = rows[:, 4:]
    bounded = (rest.min(axis=0) >= 0) & (rest.max(axis=0) <= MOST_PROBABLE)
    scores = len(bounded) if bounded.all() else int(bounded.argmin())
    if not scores:
        return None
    usual_first = np.median(rest[:, 0])
    # A table of probabilities has no column that most rows leave near zero and the first four do not.
    if hints.task != "detect" and np.median(rows[:, :4]) <= 5 * usual_first:
        return None
    if hints.labels and scores - len(hints.labels) in (0, 1):
        objectness = scores > len(hints.labels)
    elif scores > 1:  # beside an objectness, class scores stay high even where there is nothing
        objectness = bool(np.median(rest[:, 1:scores].max(axis=1)) > max(0.02, 20 * usual_first))
    else:
        objectness = False
    return Head(name, name, (shape, shape), len(rows), scores - objectness, objectness)


def _with_scores_apart(name: str, outputs: Outputs, anchors: int) -> Head | None:
    for other, values in outputs.items():
        if other != name and anchors in _batched(values).shape[1:] and are_probabilities(values):
            rows = _by_anchor(values, anchors)
            if len(rows) == len(_batched(outputs[name])):
                return Head(name, other, (outputs[name].shape, values.shape), anchors, rows.shape[2])
    return None


def _is_table(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and values.size > 0 and _batched(values).ndim == 3


def _batched(values: np.ndarray) -> np.ndarray:
    """Boxes made for TensorRT's NMS plugin have an axis of 1, for the classes that share them."""
    if values.shape[2:] == (1, 4):
        return values[:, :, 0]
    return values[None] if values.ndim == 2 else values


def _by_anchor(values: np.ndarray, anchors: int) -> np.ndarray:
    values = _batched(values)
    return values if values.shape[1] == anchors else values.swapaxes(1, 2)
