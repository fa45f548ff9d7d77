"""The right detections, changed on their way out: other units, convention, class numbers or cut-off."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trtdebug.causes.box_fit import Affine, BoxMap, fit_boxes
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
from trtdebug.report import Finding
from trtdebug.text import count

_IN_PHOTO = "in pixels of the original image"
_PADDED = "scaled to the original image, but the letterbox or crop is not undone"
_WORDS = {
    "xyxy": "two corners (xyxy)",
    "xywh": "a corner and a size (xywh)",
    "cxcywh": "a centre and a size (cxcywh)",
}
_MOST_BOXES = 2000
# So many rows may stay unexplained in a finding that is confirmed, and in one that is suspected.
_FEW, _SOME = 0.02, 0.25


@dataclass
class _Sides:
    """`seen` holds the four numbers of each box as they were written. `decoded` says that the model gives
    a raw head, and that these are the boxes which an application made of it.
    """

    want: Boxes
    seen: Boxes
    decoded: bool = False


@dataclass
class _Story:
    evidence: list[str] = field(default_factory=list)
    fixes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    sure: bool = True

    def tell(self, evidence: str, fix: str, **details: Any) -> None:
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
    sides = _sides(detector, expectation.outputs, actual) if isinstance(detector, Detector) else None
    if not isinstance(detector, Detector) or sides is None or not len(sides.want) or not len(sides.seen):
        return None
    want, seen, slack = sides.want, sides.seen, max(UNEMULATED[precision], 2e-3)
    mine, theirs = _pair_by_score(want, seen, slack)
    if not len(mine):
        return None
    extent, convention = float(np.abs(want.corners).max()), detector.source.convention
    size = input_size(expectation.feeds)
    known = _known_maps(detector, size, placement)
    fit, residual = fit_boxes(
        want.corners[mine],
        seen.corners[theirs],
        "xyxy" if sides.decoded else convention,
        known,
        FLOOR[precision] * extent,
    )
    shift = float(np.median(seen.index[theirs] - want.index[mine]))
    got = replace(seen, corners=fit.undo(seen.corners), index=seen.index - shift)
    whole_pixels = 1.5 / np.abs(fit.scale).min() if is_whole(seen.corners) else 0
    limit = max(slack * extent, whole_pixels)
    mine, theirs = _pair_rows(want, got, limit, slack, _frame(detector, size, placement))
    if residual > limit or not len(mine):
        return None
    story = _Story(sure=4 * len(mine) - fit.free >= 3)
    _tell_boxes(story, fit, convention if not sides.decoded else fit.convention)
    if sides.decoded and not story.evidence and placement and placement.source != placement.canvas:
        _tell_not_undone(story, placement)
    if shift:
        story.tell(
            f"every class number is off by {shift:+g}", "mind the background class", label_offset=int(shift)
        )
    left = _tell_rows(story, want, got, mine, theirs, slack, sides.decoded)
    if not story.evidence or left > _SOME * max(len(want), len(got)):
        return None
    proof = f"with that undone, {len(mine)} of {count(len(got), 'detection')} match, scores included"
    certain = story.sure and left <= _FEW * len(got)
    where = detector.source.output if isinstance(detector.source, Head) else detector.source.names[0]
    evidence, fix = f"{'; '.join(story.evidence)}\n{proof}", "; ".join(story.fixes)
    return Finding(
        "postprocess", "confirmed" if certain else "suspected", where, evidence, fix, story.details
    )


def only_moved(finding: Finding) -> bool:
    return finding.details.get("scale") == [1, 1] and finding.details.keys() == {"space", "scale", "offset"}


def in_photo(finding: Finding) -> bool:
    """Whether the boxes were only mapped back to the original image, as an application should."""
    return finding.details.get("space") == _IN_PHOTO and finding.details.keys() == {
        "space",
        "scale",
        "offset",
    }


def _sides(detector: Detector, expected: Outputs, actual: Outputs) -> _Sides | None:
    source = detector.source
    as_written = replace(source, convention="xyxy")
    want, seen, decoded = _read(source, expected), _read(as_written, actual), False
    if seen is None:  # an application may keep its detections in a table of its own
        lists = [own for own in find_lists(actual, stated=True) if own.score is not None]
        seen = _read(replace(lists[0], convention="xyxy"), actual) if lists else None
        decoded = isinstance(source, Head)
    if want is None or seen is None or not np.isfinite(np.c_[seen.corners, seen.score, seen.index]).all():
        return None
    return _Sides(want.best(_MOST_BOXES), seen.best(_MOST_BOXES), decoded)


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


def _frame(
    detector: Detector, size: tuple[int, int] | None, placement: Placement | None
) -> np.ndarray | None:
    """The least and the most that each corner of a box inside the picture can be."""
    if size is None or detector.swapped:
        return None
    rows, columns = placement.content if placement else (slice(0, size[0]), slice(0, size[1]))
    return np.tile(np.divide([[columns.start, rows.start], [columns.stop, rows.stop]], detector.unit), 2)


def _known_maps(
    detector: Detector, size: tuple[int, int] | None, placement: Placement | None
) -> dict[str, Affine]:
    """From the model's own units."""
    if size is None:
        return {}
    unit, sides, zero = np.array(detector.unit, float), np.array(size[::-1], float), np.zeros(2)
    maps = {"in pixels of the network's input": (unit, zero), "normalised to 0..1": (unit / sides, zero)}
    if placement is not None:
        source, corner = np.array(placement.source[::-1]), np.array([placement.left, placement.top])
        ratio = source / np.array(placement.resized[::-1])
        maps[_IN_PHOTO] = (unit * ratio, -corner * ratio)
        if corner.any() or placement.resized != placement.canvas:
            maps[_PADDED] = (unit * ratio, zero)
            maps[f"{_PADDED}, as if it had been stretched"] = (unit * source / sides, zero)
    order = slice(None, None, -1 if detector.swapped else 1)
    return {name: (scale[order], offset[order]) for name, (scale, offset) in maps.items()}


def _tell_boxes(story: _Story, fit: BoxMap, convention: str) -> None:
    if fit.convention != convention:
        story.tell(
            f"boxes are {_WORDS[fit.convention]}, and the model gives {_WORDS[convention]}",
            f"convert from {fit.convention} to {convention}, or read them as {fit.convention}",
            convention=fit.convention,
        )
    if fit.swapped:
        story.tell("x and y are swapped", "swap x and y once", swapped=True)
    if fit.name or fit.free:
        formula = ", ".join(_formula(*terms) for terms in zip("xy", fit.scale, fit.offset))
        moved = " and ".join(["scaled"] * bool((fit.scale != 1).any()) + ["offset"] * bool(fit.offset.any()))
        fix = "take off the padding or add the crop's corner, then scale" if _PADDED in fit.name else ""
        story.tell(
            f"boxes are {fit.name or moved}: {formula}",
            fix or "apply this scale and offset on both sides or on neither",
            scale=fit.scale.tolist(),
            offset=fit.offset.tolist(),
            space=fit.name or None,
        )


def _formula(axis: str, scale: float, offset: float) -> str:
    scaled = (
        axis if scale == 1 else f"{axis} / {1 / scale:.4g}" if abs(scale) < 0.1 else f"{scale:.4g} {axis}"
    )
    return f"{axis}' = {scaled}" + (f" {'-' if offset < 0 else '+'} {abs(offset):.4g}" if offset else "")


def _tell_not_undone(story: _Story, placement: Placement) -> None:
    ratio = np.divide(placement.source, placement.resized)[::-1]
    formula = ", ".join(map(_formula, "xy", ratio, -np.array([placement.left, placement.top]) * ratio))
    story.tell(
        "the decoded boxes are still in the network's input: the resize or letterbox is not undone",
        f"map them back to the image: {formula}",
        space="in the network's input",
    )


def _tell_rows(
    story: _Story, want: Boxes, got: Boxes, mine: np.ndarray, theirs: np.ndarray, slack: float, decoded: bool
) -> int:
    """Explain the rows that only one side has, and return how many are left."""
    missing, extra, kept = want[unpaired(want.score, mine)], got[unpaired(got.score, theirs)], want[mine]
    if decoded:  # the cut-off and the overlap limit are the application's to choose
        return len(extra)
    rows, lacking = (missing, True) if len(missing) >= len(extra) else (extra, False)
    if len(rows) <= _FEW * len(kept) and (story.evidence or not len(rows)):
        return len(rows)
    lowest = float(kept.score.min())
    overlap = (rivalry(rows, kept) * (kept.score[None] >= rows.score[:, None] - slack)).max(axis=1)
    most = float(np.triu(rivalry(kept, kept), 1).max())
    told = f"{count(len(rows), 'detection')} {'missing' if lacking else 'added'}"
    if rows.score.max() <= lowest + slack:
        story.tell(
            f"{told}, all scoring {rows.score.max():.3g} or less, and the others score {lowest:.3g} or more",
            f"{'lower' if lacking else 'raise'} the score threshold, or check the limit on their number",
            cut_off=lowest if lacking else float(got.score.min()),
        )
    elif overlap.min() > max(most - slack, 0.05):
        story.tell(
            f"{told}, each overlapping a better one by {overlap.min():.2f} or more",
            f"{'raise' if lacking else 'lower'} the overlap limit of NMS",
            overlap=float(overlap.min()),
        )
    else:
        return len(rows)
    # Rows that the reference lacks cannot be replayed, and a single lost row fits many stories.
    story.sure &= lacking and len(rows) > 1
    return min(len(missing), len(extra))
