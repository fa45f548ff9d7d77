"""Finds the lists of detections among a model's outputs, and what their columns mean, by shape and values."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Collection, Iterator, NamedTuple

import numpy as np

from trtdebug.judge.boxes import likely_convention
from trtdebug.judge.rows import Outputs, Part, RowLayout, is_whole
from trtdebug.judge.task import MOST_PROBABLE

_COUNT = re.compile("num|count|valid", re.IGNORECASE)
_SCORE = re.compile("scor|conf|prob", re.IGNORECASE)
_CLASS = re.compile("cl(as)?s|label", re.IGNORECASE)
_IMAGE = re.compile("batch", re.IGNORECASE)
# Wider rows are a raw head's or a feature's, unless the graph is seen to choose them.
_WIDEST = 64
# Exporters pad with a score of 0, -1, or one below this.
_MASKED = -1e4


class _Columns(NamedTuple):
    """`box` is the first of four."""

    box: int
    score: int | None = None
    label: int | None = None
    image: int | None = None


# For each width of row, the most common first.
_USUAL = {
    4: [_Columns(0)],
    5: [_Columns(0, score=4), _Columns(1, score=0)],
    6: [
        _Columns(0, score=4, label=5),
        _Columns(2, score=1, label=0),
        _Columns(0, score=5, label=4),
        _Columns(2, score=0, label=1),
    ],
    7: [
        _Columns(3, score=2, label=1, image=0),  # SSD
        _Columns(1, score=6, label=5, image=0),  # YOLOv7
        _Columns(1, score=5, label=6, image=0),
        _Columns(0, score=4, label=6),
        _Columns(0, score=4, label=5),
    ],
}


def find_lists(outputs: Outputs, selected: Collection[str] = (), stated: bool = False) -> list[RowLayout]:
    """The lists among `outputs`. `stated` says that the user called the model a detector."""
    found: list[RowLayout] = []
    left = dict(outputs)
    # Boxes first, for the other tensors are found by them.
    for name in sorted(outputs, key=lambda n: ("box" not in n.lower(), outputs[n].shape[-1:] != (4,))):
        if name not in left:
            continue
        peers = {n: values for n, values in left.items() if (n in selected) == (name in selected)}
        layout = _detections(name, peers, name in selected, stated)
        if layout is not None:
            found.append(layout)
            left = {n: values for n, values in left.items() if n not in layout.names}
    return found + _indices({name: values for name, values in left.items() if name in selected})


def _detections(name: str, outputs: Outputs, selected: bool, stated: bool) -> RowLayout | None:
    """The list whose boxes are in the output `name`, if there is one."""
    if not _can_hold_boxes(name, outputs, selected):
        return None
    values = outputs[name]
    main = Part(name, values.shape, values.ndim - 2, values.dtype.kind != "f")
    unnamed = _with_companions(main, outputs, selected)
    table = unnamed.read(outputs)
    if table is None or not np.isfinite(table).all():
        return None
    fitting = [layout for layout in _readings(unnamed, table) if _fits(layout, table)]
    layout = min(fitting, key=lambda layout: _unlikeliness(layout, table), default=None)
    if layout is None or _holds_indices(layout):
        return None
    real = layout.read(outputs)
    assert real is not None
    layout = replace(layout, convention=likely_convention(real[:, layout.box_columns]) or "xyxy")
    return layout if selected or not len(table) or _is_no_head(layout, table, len(real), stated) else None


def _can_hold_boxes(name: str, outputs: Outputs, selected: bool) -> bool:
    shape = outputs[name].shape
    batch = shape[:-2]
    if len(shape) < 2 or shape[-1] < 4 or (shape[-1] > _WIDEST and not selected):
        return False
    if 0 in batch or sum(size > 1 for size in batch) > 1 or (len(batch) > 1 and batch[-1] != 1):
        return False
    # TopK's values have indices of their own shape beside them.
    return not any(n != name and x.shape == shape and x.dtype.kind == "i" for n, x in outputs.items())


def _holds_indices(layout: RowLayout) -> bool:
    """What NonZero gives can look like boxes in whole pixels."""
    main = layout.parts[0]
    return (
        main.whole and "box" not in main.name.lower() and (layout.score is None or main.width not in _USUAL)
    )


def _is_no_head(layout: RowLayout, table: np.ndarray, rows: int, stated: bool) -> bool:
    """Where no graph is seen to choose the rows, only classes or falling scores tell a list from a head."""
    several = stated or rows > 2
    labelled = layout.label is not None and layout.score is not None and rows > 0
    if labelled and layout.parts[0].width in _USUAL and (several or layout.convention == "xyxy"):
        return True
    return several and rows > 1 and _is_ranked(layout, table)


def _with_companions(main: Part, outputs: Outputs, selected: bool) -> RowLayout:
    """`main` with the tensors that have a row for each of its rows, and the one that counts them."""
    slots, length = RowLayout((main,)).slots, main.shape[main.axis]
    starts = [main.shape[: main.axis + 1], (slots, length), *([(length,)] if slots == 1 else [])]
    parts, count = [main], None
    for name, values in outputs.items():
        start = next((start for start in starts if values.shape[: len(start)] == start), None)
        counts = values.size == slots and is_whole(values) and 0 <= values.min() <= values.max() <= length
        if counts and count is None and (_COUNT.search(name) or (selected and start is None)):
            count = name
        elif start is not None and name != main.name:
            parts.append(Part(name, values.shape, len(start) - 1, values.dtype.kind != "f"))
    return RowLayout(tuple(parts), count)


def _readings(unnamed: RowLayout, table: np.ndarray) -> Iterator[RowLayout]:
    """Each way that the columns could be meant, the most common first."""
    own_score, own_label = _score_and_label_outputs(unnamed, table)
    width = unnamed.parts[0].width
    wide = [_Columns(0, 4, 5), _Columns(0, 4), _Columns(0, width - 1)] if width > 5 else []
    for box, score, label, image in (*_USUAL.get(width, []), *wide):
        score = own_score if score is None else score
        label = own_label if label is None else label
        yield replace(unnamed, box=box, score=score, label=label, image=image)
    if width == 4:  # its scores may be logits
        yield replace(unnamed, box=0, label=own_label)


def _score_and_label_outputs(unnamed: RowLayout, table: np.ndarray) -> tuple[int | None, int | None]:
    """The columns of the scores and of the classes, where these are outputs of their own."""
    single = {columns[0]: part for part, columns in unnamed.spans() if part.width == 1}
    classes = [column for column, part in single.items() if _holds_classes(part, table[:, column])]
    scores = [column for column, part in single.items() if column not in classes and not part.whole]
    scores.sort(key=lambda column: (not _SCORE.search(single[column].name), is_whole(table[:, column])))
    classes.sort(key=lambda column: not _CLASS.search(single[column].name))
    classes += [column for column in scores[1:] if is_whole(table[:, column])]
    return next(iter(scores), None), next(iter(classes), None)


def _holds_classes(part: Part, values: np.ndarray) -> bool:
    if _SCORE.search(part.name) or not is_whole(values):
        return False
    if _CLASS.search(part.name):
        return True
    return not _IMAGE.search(part.name) and (part.whole or values.max(initial=0) > 1)


def _fits(layout: RowLayout, table: np.ndarray) -> bool:
    if layout.score is not None:
        scores, width = table[:, layout.score], layout.parts[0].width
        padding = (scores == 0) | (scores == -1) | (scores <= _MASKED)
        if not (padding | ((scores > 0) & (scores <= MOST_PROBABLE))).all():
            return False
        beside_box = np.delete(table, layout.box_columns, axis=1)
        if padding.all() and width > 4 and len(np.unique(table[:, :-1], axis=0)) > 1:
            # Real boxes beside a column of zeros: that is class 0, if any other column can be the score.
            return layout.box == _USUAL.get(width, [_Columns(0)])[0].box and is_whole(beside_box)
        if width > 4 and is_whole(scores) and not is_whole(beside_box[padding]):
            return False  # these are classes 0 and 1, and the scores are logits or percentages
        table = table[~padding]
    numbered = table[:, [column for column in (layout.label, layout.image) if column is not None]]
    boxed = likely_convention(table[:, layout.box_columns]) is not None
    return boxed and is_whole(numbered) and bool((numbered >= -1).all())


def _unlikeliness(layout: RowLayout, table: np.ndarray) -> tuple[bool, bool, bool]:
    """A column of whole numbers where classes belong is the surest sign, and falling scores the least."""
    if layout.score is None:
        return True, True, True
    unlabelled = layout.label is None
    return unlabelled, not (table[:, layout.score] > 0).any(), unlabelled and not _is_ranked(layout, table)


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
        if values.dtype.kind != "i" or values.ndim not in (1, 2):
            continue
        scores = [n for n, x in outputs.items() if x.shape == values.shape and x.dtype.kind == "f"]
        if len(scores) == 1 and 0 not in values.shape[:-1]:
            indices = Part(name, values.shape, values.ndim - 1, whole=True)
            found.append(RowLayout((indices, replace(indices, name=scores[0], whole=False))))
        elif values.shape[1:] == (3,) and not scores:
            found.append(RowLayout((Part(name, values.shape, 0, whole=True),)))
    return found
