"""Outputs that are lists of detections, as after NMS or TopK, read as one table."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Iterator, Mapping

import numpy as np

from trtdebug.judge.boxes import Boxes, to_corners
from trtdebug.model.graph import all_nodes, data_tensors, reads, subgraphs
from trtdebug.model.model import Model

Outputs = Mapping[str, np.ndarray]

_SELECTS = re.compile(r"^(TopK|NonZero|Compress|Unique)$|NonMaxSuppression|NMS")


def selected_outputs(model: Model) -> frozenset[str]:
    """The outputs that depend on a choice of rows, such as NMS, TopK or NonZero makes."""
    chosen: set[str] = set()
    data = data_tensors(model.graph)  # older exporters write a range as NonZero of a constant
    for node in model.graph.node:
        steps = [node, *(step for inner in subgraphs(node) for step in all_nodes(inner))]
        selects = any(_SELECTS.search(step.op_type) for step in steps) and not data.isdisjoint(node.output)
        if selects or not chosen.isdisjoint(reads(node)):
            chosen.update(node.output)
    return frozenset(value.name for value in model.graph.output if value.name in chosen)


@dataclass(frozen=True)
class Part:
    """A tensor whose `axis` runs over the rows. `whole` says that its type is an integer."""

    name: str
    shape: tuple[int, ...]
    axis: int
    whole: bool

    @property
    def width(self) -> int:
        return math.prod(self.shape[self.axis + 1 :])

    def rows_in(self, shape: tuple[int, ...]) -> int | None:
        """The rows in `shape`, if it is this tensor's but for their number or a lone batch axis."""
        batch, row = self.shape[: self.axis], self.shape[self.axis + 1 :]
        axis = len(shape) - len(row) - 1
        if axis < 0 or shape[axis + 1 :] != row:
            return None
        return shape[axis] if [n for n in shape[:axis] if n != 1] == [n for n in batch if n != 1] else None


@dataclass(frozen=True)
class RowLayout:
    """The `parts` side by side make the table, and one more column holds each row's slot in the batch.

    `count` is the output that says how many rows are real. `box`, `score`, `label` and `image` are columns.
    """

    parts: tuple[Part, ...]
    count: str | None = None
    box: int | None = None
    score: int | None = None
    label: int | None = None
    image: int | None = None
    convention: str = "xyxy"

    @property
    def names(self) -> list[str]:
        return [part.name for part in self.parts] + ([self.count] if self.count else [])

    @property
    def box_columns(self) -> list[int]:
        return [] if self.box is None else list(range(self.box, self.box + 4))

    @property
    def slots(self) -> int:
        return math.prod(self.parts[0].shape[: self.parts[0].axis])

    def spans(self) -> Iterator[tuple[Part, range]]:
        start = 0
        for part in self.parts:
            yield part, range(start, start + part.width)
            start += part.width

    def is_misread(self, outputs: Outputs) -> bool:
        """Whether another run has rows of another width, so that the entries lie along another axis."""
        main = self.parts[0]
        return main.name in outputs and main.rows_in(outputs[main.name].shape) is None

    def read(self, outputs: Outputs) -> np.ndarray | None:
        """The table without its padding, or None if `outputs` are not laid out this way."""
        if any(name not in outputs for name in self.names):
            return None
        length, *others = {part.rows_in(outputs[part.name].shape) for part in self.parts}
        if length is None or others:
            return None
        counts = outputs[self.count].reshape(-1) if self.count else np.full(self.slots, length)
        if len(counts) != self.slots or not ((counts >= 0) & (counts <= length)).all():
            return None
        columns = [outputs[part.name].reshape(self.slots * length, part.width) for part in self.parts]
        table = np.hstack([*columns, np.repeat(np.arange(self.slots), length)[:, None]]).astype(np.float64)
        if self.count:
            return table[(np.arange(length) < counts[:, None]).reshape(-1)]
        return table if self.score is None else table[~(table[:, self.score] <= 0)]

    def boxes(self, table: np.ndarray) -> Boxes:
        """In the model's own units."""
        corners = to_corners(table[:, self.box_columns], self.convention)
        score = np.ones(len(table)) if self.score is None else table[:, self.score]
        index = np.zeros(len(table)) if self.label is None else table[:, self.label]
        slot = table[:, -1] if self.image is None or self.slots > 1 else table[:, self.image]
        return Boxes(corners, score, index, slot)


def is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())


def row_text(row: np.ndarray) -> str:
    numbers = " ".join(f"{value:.0f}" if is_whole(value) else f"{value:.4g}" for value in row[:7])
    return f"[{numbers}{' ...' if len(row) > 7 else ''}]"
