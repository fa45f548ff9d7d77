"""Detectors: their boxes in pixels, from a list of detections or a raw head, and the agreement on them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Sequence

import numpy as np

from trtdebug.judge.boxes import Boxes, pair_by_overlap, suppress, to_corners
from trtdebug.judge.heads import FAINT, LARGEST_FRACTION, Head, find_head
from trtdebug.judge.rows import Outputs, RowLayout
from trtdebug.judge.task import Agreement, Hints, class_name
from trtdebug.report import Box, Report
from trtdebug.text import count, listing

# Ultralytics' defaults, for a head that leaves the choice to the application.
CONFIDENT, MOST_OVERLAP = 0.25, 0.45
_MOST_BOXES, _MOST_SHOWN = 1000, 300
# A column of picture numbers may hold junk.
_MOST_SLOTS = 1 << 12


@dataclass
class Detector:
    """`unit` turns the model's x and y into pixels. `swapped` says that it gives y first."""

    name: ClassVar[str] = "detect"
    source: RowLayout | Head
    unit: tuple[float, float]
    swapped: bool
    labels: Sequence[str]

    def boxes(self, outputs: Outputs, slot: int) -> Boxes:
        """One picture's boxes in pixels, best first. There are none if the outputs cannot be read."""
        if isinstance(self.source, Head):
            found = self.source.boxes(outputs)
        else:
            table = self.source.read(outputs)
            found = None if table is None else self.source.boxes(table[np.isfinite(table).all(axis=1)])
        if found is None:
            return Boxes(np.empty((0, 4)), np.empty(0), np.empty(0), np.empty(0))
        keep = (found.slot == slot) & (found.score >= FAINT) & np.isfinite(found.corners).all(axis=1)
        found = found[keep].best(_MOST_BOXES)
        found.corners = to_corners(found.corners, "xyxy", self.swapped) * np.tile(self.unit, 2)
        return suppress(found, MOST_OVERLAP) if isinstance(self.source, Head) else found

    def agreement(self, expected: Outputs, actual: Outputs) -> Agreement:
        """The share of both sides' confident boxes that have a partner."""
        shares = []
        for slot in range(self._slots(expected)):
            want, got = self.boxes(expected, slot), self.boxes(actual, slot)
            mine, theirs = pair_by_overlap(want, got)
            total = _confident(want) + _confident(got)
            shares.append((_confident(want[mine]) + _confident(got[theirs])) / total if total else np.nan)
        return {"boxes": np.array(shares)}

    def show(self, outputs: Outputs, side: str, report: Report) -> None:
        report.boxes[side] = self.shown(outputs, 0)

    def shown(self, outputs: Outputs, slot: int) -> list[Box]:
        boxes = self.boxes(outputs, slot)
        classes = self.source.classes if isinstance(self.source, Head) else None
        if classes:
            boxes = boxes[boxes.score >= CONFIDENT]
        boxes = boxes[:_MOST_SHOWN]
        rows = zip(boxes.corners.tolist(), boxes.score.tolist(), map(int, boxes.index))
        return [
            Box(x1, y1, x2, y2, score, index, class_name(self.labels, index, classes))
            for (x1, y1, x2, y2), score, index in rows
        ]

    def answer(self, outputs: Outputs, slot: int) -> str:
        boxes = self.shown(outputs, slot)
        names = [f"{box.label or f'class {box.index}'} {box.score:.2f}" for box in boxes]
        return f"{count(len(boxes), 'detection')}{': ' if boxes else ''}{listing(names, 3)}"

    def _slots(self, outputs: Outputs) -> int:
        if isinstance(self.source, Head):
            return len(self.source.rows(outputs[self.source.output]))
        table = self.source.read(outputs)
        assert table is not None
        last = int(self.source.boxes(table).slot.max(initial=0))
        return max(self.source.slots, min(last, _MOST_SLOTS) + 1)


def find_detector(
    outputs: Outputs, lists: Sequence[RowLayout], size: tuple[int, int] | None, hints: Hints
) -> Detector | None:
    scored = next((layout for layout in lists if layout.box is not None and layout.score is not None), None)
    source = scored or find_head(outputs, hints)
    if isinstance(source, Head):
        name, numbers = source.output, source.rows(outputs[source.output])[..., :4]
    elif source is not None:
        table = source.read(outputs)
        assert table is not None
        name, numbers = source.names[0], table[:, source.box_columns]
    else:
        return None
    fractions = size is not None and numbers.size > 0 and np.abs(numbers).max() < LARGEST_FRACTION
    unit = (size[1], size[0]) if size and fractions else (1, 1)
    # TensorFlow's detection API gives fractions with y first. The NMS plugins with its names give pixels.
    return Detector(source, unit, fractions and name.startswith("detection_boxes"), hints.labels)


def _confident(boxes: Boxes) -> int:
    return int((boxes.score >= CONFIDENT).sum())
