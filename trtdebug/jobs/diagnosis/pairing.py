"""Settles which sample each saved frame belongs to."""

from __future__ import annotations

from typing import Callable, Mapping

import numpy as np

from trtdebug.causes.application.reading import Dump, tamed
from trtdebug.causes.application.tensor.likeness import is_dead, sampled
from trtdebug.errors import InputError
from trtdebug.jobs.diagnosis.recording import Recording
from trtdebug.jobs.diagnosis.subject import Subject
from trtdebug.model.spec import Tensors
from trtdebug.text import count, shape_text

_MOST_SCANNED = 2000
_REORDERED = 0.6  # the distance of the same values in another order
_ALIKE = 0.75


def pair_frames(
    subject: Subject, recording: Recording, right: Callable[[int], Tensors], frame: int | None
) -> list[tuple[int, int]]:
    """(sample, frame) pairs.

    With more frames than samples, each sample gets the frame that is most like it.
    """
    samples, frames = len(subject.samples), len(recording)
    if frame is not None:
        if not 0 <= frame < frames:
            raise InputError(
                f"--frame is {frame}, and {recording.title} holds {count(frames, 'frame')}, counted from 0"
            )
        return [(frame if samples == frames else 0, frame)]
    if subject.samples.random:
        return [(0, index) for index in range(frames)]
    if samples == frames:
        return [(index, index) for index in range(samples)]
    if samples > frames:
        shape = shape_text(next(iter(subject.sample(0).tensors.values())).shape)
        raise InputError(
            f"{recording.title}: holds {count(frames, 'frame')}, and INPUT makes {samples} of {shape}",
            "give the images that the application ran, in its order",
        )
    like = right(0)
    scanned = [_sketch(recording.frame(index), like) for index in range(min(frames, _MOST_SCANNED))]
    pairs = []
    for sample in range(samples):
        wanted = {name: Dump(values) for name, values in right(sample).items() if name in recording.first}
        pairs.append((sample, _most_alike(scanned, _sketch(wanted, like))))
    return pairs


def _sketch(dumps: Mapping[str, Dump], like: Tensors) -> np.ndarray:
    """Standardised values at fixed places, and their histogram's shape, which outlasts any reordering."""
    name = max(dumps, key=lambda key: (like[key].size, key), default=None)
    values = np.zeros(0) if name is None else dumps[name].as_bound(like[name].dtype)
    if name is None or values.size != like[name].size or is_dead(values):
        return np.zeros(0)
    sample = np.nan_to_num(tamed(sampled(values)))
    sample = (sample - sample.mean()) / (sample.std() or 1)
    return np.stack([sample, np.sort(sample)])


def _most_alike(sketches: list[np.ndarray], right: np.ndarray) -> int:
    """If none is alike, the first frame that is no warm-up."""

    def distance(index: int) -> float:
        if sketches[index].shape != right.shape or not right.size:
            return np.inf
        placed, ordered = np.abs(sketches[index] - right).mean(axis=1)
        return round(min(placed, _REORDERED) + ordered, 3)

    best = min(range(len(sketches)), key=distance)
    first = next((index for index, sketch in enumerate(sketches) if sketch.size), 0)
    # The parts of one frame in a wider type all have about the same histogram.
    stands_out = distance(best) - _REORDERED < 0.5 * (distance(first) - _REORDERED)
    return best if distance(best) < _REORDERED or (distance(best) < _ALIKE and stands_out) else first
