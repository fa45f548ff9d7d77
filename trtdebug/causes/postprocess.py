"""The right detections, changed on their way out: other units, convention, class numbers or cut-off."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trtdebug.causes.box_fit import Affine, BoxMap, fit_boxes, formulas
from trtdebug.judge.boxes import Boxes, rivalry
from trtdebug.judge.budget import FLOOR, UNEMULATED
from trtdebug.judge.decisions import input_size
from trtdebug.judge.detectors import Detector
from trtdebug.judge.heads import Head
from trtdebug.judge.lists import find_lists
from trtdebug.judge.oracle import Expectation
from trtdebug.judge.pairing import pair_rows, unpaired
from trtdebug.judge.rows import Outputs, RowLayout, is_whole
from trtdebug.preprocess.geometry import Placement
from trtdebug.preprocess.recipe import Size
from trtdebug.report import Finding
from trtdebug.text import count

_IN_PHOTO = "in pixels of the original image"
_PADDED = "scaled to the original image, but the letterbox or crop is not undone"
_WORDS = {
    "xyxy": "two corners (xyxy)",
    "xywh": "a corner and a size (xywh)",
    "cxcywh": "a centre and a size (cxcywh)",
}
_MAP_KEYS = {"space", "scale", "offset"}
_MOST_BOXES = 2000
# Applications print scores with three decimals, and cut boxes down to whole pixels.
_LEAST_SLACK, _PIXEL_SLACK = 2e-3, 1.5
# A fit proves something only if it explains so many more numbers than it has free.
_SPARE_NUMBERS = 3
# No NMS is set to a lower limit.
_LEAST_OVERLAP = 0.05
# So many rows may stay unexplained in a finding that is confirmed, and in one that is suspected.
_FEW, _SOME = 0.02, 0.25


@dataclass
class _Sides:
    """`seen` holds the four numbers of each box as they were written, which should be in `convention`.

    `decoded` says that the model gives a raw head, and that an application made these boxes of it.
    """

    want: Boxes
    seen: Boxes
    convention: str
    decoded: bool


@dataclass
class _Match:
    """The boxes once `fit` and `label_offset` are undone. Scores within `slack` count as equal."""

    fit: BoxMap
    label_offset: int
    kept: Boxes
    missing: Boxes
    extra: Boxes
    slack: float


@dataclass
class _Explanation:
    evidence: list[str] = field(default_factory=list)
    fixes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    sure: bool = True

    def add(self, evidence: str, fix: str, **details: Any) -> None:
        self.evidence.append(evidence)
        self.fixes.append(fix)
        self.details.update(details)


def postprocess_finding(
    expectation: Expectation, actual: Outputs, precision: str, placement: Placement | None = None
) -> Finding | None:
    """If `actual` has the reference's detections with their scores, and a rule explains how they differ.

    `placement` says where the image lies in the network's input.
    """
    detector = expectation.task
    if not isinstance(detector, Detector):
        return None
    sides = _sides(detector, expectation.outputs, actual)
    if sides is None:
        return None
    match = _match(sides, detector, input_size(expectation.feeds), placement, precision)
    if match is None:
        return None
    explanation = _explain_boxes(match, sides, placement)
    # The cut-off and the overlap limit of decoded boxes are the application's to choose.
    unexplained = len(match.extra) if sides.decoded else _explain_rows(explanation, match)
    total = len(sides.seen)
    if not explanation.evidence or unexplained > _SOME * max(len(sides.want), total):
        return None
    proof = f"with that undone, {len(match.kept)} of {count(total, 'detection')} match, scores included"
    certain = explanation.sure and unexplained <= _FEW * total
    where = detector.source.output if isinstance(detector.source, Head) else detector.source.names[0]
    evidence, fix = f"{'; '.join(explanation.evidence)}\n{proof}", "; ".join(explanation.fixes)
    return Finding(
        "postprocess", "confirmed" if certain else "suspected", where, evidence, fix, explanation.details
    )


def only_moved(finding: Finding) -> bool:
    return finding.details.keys() == _MAP_KEYS and finding.details["scale"] == [1, 1]


def in_photo(finding: Finding) -> bool:
    """Whether the boxes were only mapped back to the original image, as an application should."""
    return finding.details.keys() == _MAP_KEYS and finding.details["space"] == _IN_PHOTO


def _match(
    sides: _Sides, detector: Detector, size: Size | None, placement: Placement | None, precision: str
) -> _Match | None:
    """Pair the boxes by score, fit what else has changed, and pair them again with that undone."""
    want, seen, slack = sides.want, sides.seen, max(UNEMULATED[precision], _LEAST_SLACK)
    mine, theirs = _pair_by_score(want, seen, slack)
    if not len(mine):
        return None
    extent, known = float(np.abs(want.corners).max()), _known_maps(detector, size, placement)
    floor = FLOOR[precision] * extent
    fit, residual = fit_boxes(want.corners[mine], seen.corners[theirs], sides.convention, known, floor)
    label_offset = int(np.median(seen.index[theirs] - want.index[mine]))
    got = replace(seen, corners=fit.undo(seen.corners), index=seen.index - label_offset)
    whole_pixels = _PIXEL_SLACK / np.abs(fit.scale).min() if is_whole(seen.corners) else 0
    limit = max(slack * extent, whole_pixels)
    mine, theirs = _pair_rows(want, got, limit, slack, _frame(detector, size, placement))
    if residual > limit or not len(mine):
        return None
    missing, extra = want[unpaired(want.score, mine)], got[unpaired(got.score, theirs)]
    return _Match(fit, label_offset, want[mine], missing, extra, slack)


def _sides(detector: Detector, expected: Outputs, actual: Outputs) -> _Sides | None:
    source = detector.source
    as_written = replace(source, convention="xyxy")
    want, seen, decoded = _read(source, expected), _read(as_written, actual), False
    if seen is None:  # an application may keep its detections in a table of its own
        lists = [own for own in find_lists(actual, stated=True) if own.score is not None]
        seen = _read(replace(lists[0], convention="xyxy"), actual) if lists else None
        decoded = isinstance(source, Head)
    if not want or not seen or not np.isfinite(np.c_[seen.corners, seen.score, seen.index]).all():
        return None
    convention = "xyxy" if decoded else source.convention
    return _Sides(want.best(_MOST_BOXES), seen.best(_MOST_BOXES), convention, decoded)


def _read(source: Head | RowLayout, outputs: Outputs) -> Boxes | None:
    if isinstance(source, Head):
        return source.boxes(outputs)
    table = source.read(outputs)
    return None if table is None else source.boxes(table)


def _pair_by_score(want: Boxes, seen: Boxes, slack: float) -> tuple[np.ndarray, np.ndarray]:
    """Both come best first, so where none is missing the same rank is the best guess."""
    common = np.arange(min(len(want), len(seen)))
    if (np.abs(want.score[common] - seen.score[common]) <= slack).all() and len(want) == len(seen):
        return common, common
    return pair_rows(np.c_[want.score, want.slot], np.c_[seen.score, seen.slot], np.array([slack, 0]))


def _pair_rows(
    want: Boxes, got: Boxes, limit: float, slack: float, frame: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Both are clipped to the picture, as many applications do."""
    tables = [
        np.c_[b.corners if frame is None else np.clip(b.corners, *frame), b.score, b.index, b.slot]
        for b in (want, got)
    ]
    return pair_rows(tables[0], tables[1], np.array([*[limit] * 4, slack, 0, 0]))


def _frame(detector: Detector, size: Size | None, placement: Placement | None) -> np.ndarray | None:
    """The least and the most that each corner of a box inside the picture can be."""
    if size is None or detector.swapped:
        return None
    rows, columns = placement.content if placement else (slice(0, size[0]), slice(0, size[1]))
    return np.tile(np.divide([[columns.start, rows.start], [columns.stop, rows.stop]], detector.unit), 2)


def _known_maps(detector: Detector, size: Size | None, placement: Placement | None) -> dict[str, Affine]:
    """From the model's own units."""
    if size is None:
        return {}
    unit, sides, zero = np.array(detector.unit, float), np.array(size[::-1], float), np.zeros(2)
    maps = {"in pixels of the network's input": (unit, zero), "normalised to 0..1": (unit / sides, zero)}
    if placement is not None:
        ratio, offset = _to_photo(placement)
        maps[_IN_PHOTO] = (unit * ratio, offset)
        if offset.any() or placement.resized != placement.canvas:
            maps[_PADDED] = (unit * ratio, zero)
            maps[f"{_PADDED}, as if it had been stretched"] = (unit * placement.source[::-1] / sides, zero)
    order = slice(None, None, -1 if detector.swapped else 1)
    return {name: (scale[order], offset[order]) for name, (scale, offset) in maps.items()}


def _to_photo(placement: Placement) -> Affine:
    """From pixels of the network's input to those of the original image."""
    ratio = np.divide(placement.source, placement.resized)[::-1]
    return ratio, -np.array([placement.left, placement.top]) * ratio


def _explain_boxes(match: _Match, sides: _Sides, placement: Placement | None) -> _Explanation:
    fit = match.fit
    explanation = _Explanation(sure=4 * len(match.kept) - fit.free >= _SPARE_NUMBERS)
    if fit.convention != sides.convention and not sides.decoded:
        explanation.add(
            f"boxes are {_WORDS[fit.convention]}, and the model gives {_WORDS[sides.convention]}",
            f"convert from {fit.convention} to {sides.convention}, or read them as {fit.convention}",
            convention=fit.convention,
        )
    if fit.swapped:
        explanation.add("x and y are swapped", "swap x and y once", swapped=True)
    if fit.name or fit.free:
        _explain_map(explanation, fit)
    if sides.decoded and not explanation.evidence and placement and placement.source != placement.canvas:
        explanation.add(
            "the decoded boxes are still in the network's input: the resize or letterbox is not undone",
            f"map them back to the image: {formulas(*_to_photo(placement))}",
            space="in the network's input",
        )
    if match.label_offset:
        evidence = f"every class number is off by {match.label_offset:+}"
        explanation.add(evidence, "mind the background class", label_offset=match.label_offset)
    return explanation


def _explain_map(explanation: _Explanation, fit: BoxMap) -> None:
    changes = {"scaled": (fit.scale != 1).any(), "offset": fit.offset.any()}
    name = fit.name or " and ".join(word for word, changed in changes.items() if changed)
    if _PADDED in name:
        fix = "take off the padding or add the crop's corner, then scale"
    else:
        fix = "apply this scale and offset on both sides or on neither"
    details = {"scale": fit.scale.tolist(), "offset": fit.offset.tolist(), "space": fit.name or None}
    explanation.add(f"boxes are {name}: {formulas(fit.scale, fit.offset)}", fix, **details)


def _explain_rows(explanation: _Explanation, match: _Match) -> int:
    """Explain the rows that only one side has, and return how many are left."""
    kept, slack, lacking = match.kept, match.slack, len(match.missing) >= len(match.extra)
    rows = match.missing if lacking else match.extra
    if len(rows) <= _FEW * len(kept) and (explanation.evidence or not len(rows)):
        return len(rows)
    lowest = float(kept.score.min())
    overlap = (rivalry(rows, kept) * (kept.score[None] >= rows.score[:, None] - slack)).max(axis=1)
    most = float(np.triu(rivalry(kept, kept), 1).max())
    changed = f"{count(len(rows), 'detection')} {'missing' if lacking else 'added'}"
    if rows.score.max() <= lowest + slack:
        explanation.add(
            f"{changed}, all scoring {rows.score.max():.3g} or less, and the others score "
            f"{lowest:.3g} or more",
            f"{'lower' if lacking else 'raise'} the score threshold, or check the limit on their number",
            cut_off=lowest if lacking else min(lowest, float(rows.score.min())),
        )
    elif overlap.min() > max(most - slack, _LEAST_OVERLAP):
        explanation.add(
            f"{changed}, each overlapping a better one by {overlap.min():.2f} or more",
            f"{'raise' if lacking else 'lower'} the overlap limit of NMS",
            overlap=float(overlap.min()),
        )
    else:
        return len(rows)
    # Rows that the reference lacks cannot be replayed, and a single lost row has many explanations.
    explanation.sure &= lacking and len(rows) > 1
    return min(len(match.missing), len(match.extra))
