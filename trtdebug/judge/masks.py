"""Segmentation: which output holds the mask, and the overlap of both sides'."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import ClassVar, Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trtdebug.judge.rows import is_whole
from trtdebug.judge.task import Agreement, Hints, are_probabilities, class_name, usable
from trtdebug.report import Report
from trtdebug.text import listing

_NAMED = re.compile("seg|mask|logit|argmax|label|class", re.IGNORECASE)
_LEAST_SIDE, _MOST_CLASSES = 8, 256
# Bytes with more values than this are a picture, and a smaller region than this can be one tie.
_FEW_CLASSES, _LEAST_AREA = 64, 64
# The share of the pixels on edges that near ties may flip. A shift by one pixel flips about a third.
_TIED_EDGE = 0.02
# Beyond this a map is too coarse to be a mask, and more likely holds features.
_LARGEST_STRIDE = 8


@dataclass
class Segmenter:
    """`axis` runs over the classes, and is None for indices. A single channel is cut at `threshold`."""

    name: ClassVar[str] = "segment"
    output: str
    shape: tuple[int, ...]
    axis: int | None
    threshold: float
    labels: Sequence[str]

    def masks(self, values: np.ndarray) -> np.ndarray:
        """Batch x height x width class indices."""
        if self.axis is None:
            masks = values.squeeze(-1) if values.shape[-1] == 1 else values
            return masks.reshape(-1, *masks.shape[-2:]).astype(np.int32)
        if values.shape[self.axis] == 1:
            return (values.squeeze(self.axis) > self.threshold).astype(np.int32)
        return values.argmax(axis=self.axis).astype(np.int32)

    def agreement(self, expected: Mapping[str, np.ndarray], actual: Mapping[str, np.ndarray]) -> Agreement:
        want = self.masks(expected[self.output])
        if not usable(actual, self.output, self.shape):
            return {"mask_iou": np.zeros(len(want)), "pixels": np.zeros(len(want))}
        got = self.masks(actual[self.output])
        overlap = np.array([_mean_iou(*pair) for pair in zip(want, got)])
        return {"mask_iou": overlap, "pixels": (want == got).mean(axis=(1, 2))}

    def show(self, outputs: Mapping[str, np.ndarray], side: str, report: Report) -> None:
        if usable(outputs, self.output, self.shape):
            report.masks[side] = self.masks(outputs[self.output])[0]

    def answer(self, outputs: Mapping[str, np.ndarray], slot: int) -> str:
        mask = self.masks(outputs[self.output])[slot]
        classes = None if self.axis is None else self.shape[self.axis]
        found = sorted(zip(*np.unique(mask, return_counts=True)), key=lambda pair: -pair[1])
        shares = [
            f"{class_name(self.labels, i, classes) or f'class {i}'} {n / mask.size:.0%}" for i, n in found
        ]
        return listing(shares, 4)


def find_segmenter(
    outputs: Mapping[str, np.ndarray], size: tuple[int, int] | None, hints: Hints
) -> Segmenter | None:
    stated = hints.task == "segment"
    for name, values in sorted(outputs.items(), key=lambda item: not _NAMED.search(item[0])):
        if values.ndim > 4 or not values.size:
            continue
        axis = _class_axis(values, size)
        batch_axis = None if values.ndim == 2 else 0
        sides = [n for place, n in enumerate(values.shape) if place not in (axis, batch_axis) and n > 1]
        if len(sides) != 2 or not (stated or _is_fine(sides, size)):
            continue
        named = stated or bool(_NAMED.search(name))
        if _holds_indices(values, named) if axis is None else _holds_scores(values, axis, named, hints):
            threshold = 0.5 if are_probabilities(values) else 0.0
            return Segmenter(name, values.shape, axis, threshold, hints.labels)
    return None


def are_indices(values: np.ndarray) -> bool:
    """Whether floats hold small whole numbers, as class indices do in an engine with only float outputs."""
    # The first few rule out nearly every tensor at no cost.
    return is_whole(values.flat[:16]) and is_whole(values) and np.abs(values).max() <= _MOST_CLASSES


def differ_by_edge_ties(expected: np.ndarray, actual: np.ndarray) -> bool:
    """Whether masks differ only as near ties make them: a few pixels on edges have a neighbour's class.

    This is for when no emulation can show which pixels are tied.
    """
    want, got = np.squeeze(expected), np.squeeze(actual)
    differs = want != got
    if not differs.any() or want.ndim < 2 or min(want.shape[-2:]) < _LEAST_SIDE:
        return False
    if len(np.unique(want)) >= _FEW_CLASSES:
        return False
    around = np.pad(want, [(0, 0)] * (want.ndim - 2) + [(1, 1)] * 2, mode="edge")
    neighbours = sliding_window_view(around, (3, 3), axis=(-2, -1))
    on_edges = (neighbours != want[..., None, None]).any(axis=(-2, -1))
    borrowed = (neighbours[differs] == got[differs][:, None, None]).any(axis=(1, 2))
    return bool(differs.sum() <= _TIED_EDGE * on_edges.sum() and borrowed.all())


def with_every_class(expected: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """A coarse draw of a mask, without the changes that rounding made to the class numbers themselves.

    Such rounding turns 255 into 256, which a byte holds as 0. No tie takes every pixel from a class.
    """
    if coarse.shape != expected.shape or not expected.size or not are_indices(expected):
        return coarse
    classes, places, sizes = np.unique(expected.reshape(-1), return_inverse=True, return_counts=True)
    kept = np.bincount(places, (expected == coarse).reshape(-1))
    renumbered = (kept == 0) & (sizes >= _LEAST_AREA) & (len(classes) < _FEW_CLASSES)
    return np.where(renumbered[places].reshape(expected.shape), expected, coarse)


def _is_fine(sides: Sequence[int], size: tuple[int, int] | None) -> bool:
    if size is None:
        return False
    return all(side >= max(_LEAST_SIDE, full // _LARGEST_STRIDE) for side, full in zip(sides, size))


def _class_axis(values: np.ndarray, size: tuple[int, int] | None) -> int | None:
    """The axis that leaves a picture in the input's proportions, or else the shorter one.

    None for indices.
    """
    if values.dtype.kind != "f" or values.ndim < 4:
        return None
    shape = values.shape
    planar, interleaved = (
        size is not None and h * size[1] == w * size[0] for h, w in (shape[2:], shape[1:3])
    )
    first = planar if planar != interleaved else shape[1] <= shape[3]
    axis = 1 if first else 3
    return None if shape[axis] == 1 and are_indices(values) else axis


def _holds_indices(values: np.ndarray, named: bool) -> bool:
    if not is_whole(values):
        return False
    if named:
        return True
    if values.dtype.kind == "f":  # a map of features may be all zeros
        return bool(values.min() >= 0 and 0 < values.max() < _FEW_CLASSES)
    return bool(
        values.min() >= -1 and values.max() < (_FEW_CLASSES if values.dtype == np.uint8 else _MOST_CLASSES)
    )


def _holds_scores(values: np.ndarray, axis: int, named: bool, hints: Hints) -> bool:
    """One or three channels are as likely a depth map or a picture, and features have passed a ReLU."""
    classes = values.shape[axis]
    if named or classes == len(hints.labels):
        return True
    if values.min() >= 0:
        return classes > 1 and bool(np.abs(values.sum(axis=axis) - 1).max() < 0.01)
    return classes not in (1, 3) and classes < _MOST_CLASSES


def _mean_iou(want: np.ndarray, got: np.ndarray) -> float:
    """Over the classes that either mask has."""
    want, got = (np.clip(mask.reshape(-1), -1, 1 << 16) + 1 for mask in (want, got))
    classes = int(max(want.max(), got.max())) + 1
    shared = np.bincount(want[want == got], minlength=classes)
    either = np.bincount(want, minlength=classes) + np.bincount(got, minlength=classes) - shared
    return float((shared[either > 0] / either[either > 0]).mean())
