"""Outputs that are lists of detections, as after NMS or TopK: found by shape and values, read as a table."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import Collection, Iterator, Mapping

import numpy as np

from trtdebug.judge.boxes import Boxes, likely_convention, to_corners
from trtdebug.model.graph import all_nodes, data_tensors, reads, subgraphs
from trtdebug.model.model import Model

Outputs = Mapping[str, np.ndarray]

_SELECTS = re.compile(r"^(TopK|NonZero|Compress|Unique)$|NonMaxSuppression|NMS")
_COUNT, _SCORE, _CLASS, _IMAGE = (
    re.compile(words, re.IGNORECASE)
    for words in ("num|count|valid", "scor|conf|prob", "cl(as)?s|label", "batch")
)
# Wider rows are a raw head's or a feature's, unless the graph is seen to choose them.
_WIDEST = 64
# The columns of the box's first number, the score, the class and the picture, for each width of row.
_COLUMNS: dict[int, list[tuple[int, int | None, int | None, int | None]]] = {
    4: [(0, None, None, None)],
    5: [(0, 4, None, None), (1, 0, None, None)],
    6: [(0, 4, 5, None), (2, 1, 0, None), (0, 5, 4, None), (2, 0, 1, None)],
    7: [(3, 2, 1, 0), (1, 6, 5, 0), (1, 5, 6, 0), (0, 4, 6, None), (0, 4, 5, None)],
}


def selected_outputs(model: Model) -> frozenset[str]:
    """The outputs that depend on a choice of rows, such as NMS makes."""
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
    """A tensor whose `axis` runs over the rows."""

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


def find_lists(outputs: Outputs, selected: Collection[str] = (), stated: bool = False) -> list[RowLayout]:
    """The lists among `outputs`. `stated` says that the user called the model a detector.

    Where an output is not `selected`, only classes or falling scores tell a list from a raw head.
    """
    found: list[RowLayout] = []
    left = dict(outputs)
    # Boxes first, for the other tensors are found by them.
    for name in sorted(outputs, key=lambda n: ("box" not in n.lower(), outputs[n].shape[-1:] != (4,))):
        if name in left:
            peers = {n: x for n, x in left.items() if (n in selected) == (name in selected)}
            layout = _detections(name, peers, name in selected, stated)
            found += [layout] if layout else []
            left = {n: x for n, x in left.items() if not (layout and n in layout.names)}
    return found + _indices({name: values for name, values in left.items() if name in selected})


def is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())


def row_text(row: np.ndarray) -> str:
    numbers = " ".join(f"{value:.0f}" if is_whole(value) else f"{value:.4g}" for value in row[:7])
    return f"[{numbers}{' ...' if len(row) > 7 else ''}]"


def _detections(name: str, outputs: Outputs, selected: bool, stated: bool) -> RowLayout | None:
    shape = outputs[name].shape
    if len(shape) < 2 or shape[-1] < 4 or 0 in shape[:-2] or sum(n > 1 for n in shape[:-2]) > 1:
        return None
    if (len(shape) > 3 and shape[-3] != 1) or (shape[-1] > _WIDEST and not selected):
        return None
    if any(other != name and x.shape == shape and x.dtype.kind == "i" for other, x in outputs.items()):
        return None  # TopK's values beside their indices
    frame = _gathered(Part(name, shape, len(shape) - 2, outputs[name].dtype.kind != "f"), outputs, selected)
    table = frame.read(outputs)
    if table is None or not np.isfinite(table).all():
        return None
    fitting = [layout for layout in _readings(frame, table) if _fits(layout, table)]
    if not fitting:
        return None
    layout = min(fitting, key=lambda layout: _doubts(layout, table))
    if layout.parts[0].whole and "box" not in name.lower() and (layout.score is None or shape[-1] > 7):
        return None  # indices, such as NonZero gives
    ranked = _is_ranked(layout, table)
    live = layout.read(outputs)
    assert live is not None
    convention = likely_convention(live[:, layout.box_columns]) or "xyxy"
    labelled = layout.label is not None and layout.score is not None and len(live) > 0
    several = stated or len(live) > 2
    plain = shape[-1] <= 7 and (several or convention == "xyxy")
    if selected or not len(table) or (labelled and plain) or (ranked and several and len(live) > 1):
        return replace(layout, convention=convention)
    return None


def _gathered(main: Part, outputs: Outputs, selected: bool) -> RowLayout:
    """`main` with the tensors that have a row for each of its rows, and the one that counts them."""
    slots, length = RowLayout((main,)).slots, main.shape[main.axis]
    heads = [main.shape[: main.axis + 1], (slots, length), *([(length,)] if slots == 1 else [])]
    parts, count = [main], None
    for name, values in outputs.items():
        head = next((head for head in heads if values.shape[: len(head)] == head), None)
        counts = values.size == slots and is_whole(values) and 0 <= values.min() <= values.max() <= length
        if counts and count is None and (_COUNT.search(name) or (selected and head is None)):
            count = name
        elif head is not None and name != main.name:
            parts.append(Part(name, values.shape, len(head) - 1, values.dtype.kind != "f"))
    return RowLayout(tuple(parts), count)


def _readings(frame: RowLayout, table: np.ndarray) -> Iterator[RowLayout]:
    """Each way that the columns could be meant, the most common first."""
    lone = {columns[0]: part for part, columns in frame.spans() if part.width == 1}
    images = [i for i, part in lone.items() if _IMAGE.search(part.name) and not _CLASS.search(part.name)]
    classes = [
        i
        for i, part in lone.items()
        if _CLASS.search(part.name) or part.whole or (table[:, i].max(initial=0) > 1.5)
        if not _SCORE.search(part.name) and is_whole(table[:, i]) and i not in images
    ]
    scores = [i for i, part in lone.items() if i not in classes and not part.whole]
    scores.sort(key=lambda i: (not _SCORE.search(lone[i].name), is_whole(table[:, i])))
    classes.sort(key=lambda i: not _CLASS.search(lone[i].name))
    classes += [i for i in scores[1:] if is_whole(table[:, i])]
    width = frame.parts[0].width
    wide = [(0, 4, 5, None), (0, 4, None, None), (0, width - 1, None, None)] if width > 5 else []
    for box, score, label, image in (*_COLUMNS.get(width, []), *wide):
        score = next(iter(scores), None) if score is None else score
        label = next(iter(classes), None) if label is None else label
        yield replace(frame, box=box, score=score, label=label, image=image)
    if width == 4:  # its scores may be logits
        yield replace(frame, box=0, label=next(iter(classes), None))


def _fits(layout: RowLayout, table: np.ndarray) -> bool:
    if layout.score is not None:
        scores = table[:, layout.score]
        padding = (scores == 0) | (scores == -1) | (scores <= -1e4)
        if not (padding | ((scores > 0) & (scores <= 1.001))).all():
            return False
        # A column of zeros beside real boxes is class 0, not a score.
        if padding.all() and layout.parts[0].width > 4 and len(np.unique(table[:, :-1], axis=0)) > 1:
            return layout.box == _COLUMNS.get(layout.parts[0].width, [(0,)])[0][0] and _no_score(
                layout, table
            )
        table = table[~padding]
    numbered = table[:, [column for column in (layout.label, layout.image) if column is not None]]
    boxed = likely_convention(table[:, layout.box_columns]) is not None
    return boxed and is_whole(numbered) and bool((numbered >= -1).all())


def _doubts(layout: RowLayout, table: np.ndarray) -> tuple[bool, bool, bool]:
    """A column of whole numbers where classes belong is the surest sign, and falling scores the least."""
    if layout.score is None:
        return True, True, True
    unlabelled = layout.label is None
    return unlabelled, not (table[:, layout.score] > 0).any(), unlabelled and not _is_ranked(layout, table)


def _no_score(layout: RowLayout, table: np.ndarray) -> bool:
    """Whether every column outside the box is whole, so that none of them can be a score."""
    return is_whole(np.delete(table, layout.box_columns, axis=1))


def _is_ranked(layout: RowLayout, table: np.ndarray) -> bool:
    """Whether scores never rise within a picture."""
    if layout.score is None:
        return False
    boxes = layout.boxes(table)
    falling = (np.diff(boxes.score) <= 0) | (np.diff(boxes.slot) != 0)
    return bool(falling.all()) and not is_whole(boxes.score) and (len(boxes) == 1 or np.ptp(boxes.score) > 0)


def _indices(outputs: Outputs) -> list[RowLayout]:
    """Lists without boxes: what NonMaxSuppression itself gives, or TopK's indices with their values."""
    found = []
    for name, values in outputs.items():
        scores = [n for n, x in outputs.items() if x.shape == values.shape and x.dtype.kind == "f"]
        if values.dtype.kind != "i" or values.ndim not in (1, 2):
            continue
        if len(scores) == 1 and 0 not in values.shape[:-1]:
            axis = values.ndim - 1
            found.append(
                RowLayout((Part(name, values.shape, axis, True), Part(scores[0], values.shape, axis, False)))
            )
        elif values.shape[1:] == (3,) and not scores:
            found.append(RowLayout((Part(name, values.shape, 0, True),)))
    return found
