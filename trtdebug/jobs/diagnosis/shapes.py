"""Gives the samples the batch and the size that the application used."""

from __future__ import annotations

from typing import Any

from trtdebug.causes.application.reading import Dump
from trtdebug.jobs.diagnosis.recording import Recording
from trtdebug.jobs.diagnosis.subject import Subject
from trtdebug.model.spec import TensorSpec
from trtdebug.preprocess.layout import image_input

_LARGEST_BATCH = 128
_MOST_CHANNELS = 4


def application_shapes(
    subject: Subject, inputs: Recording | None, outputs: Recording | None
) -> dict[str, Any]:
    """The options that give dynamic axes the sizes that the application used, where the user gave none."""
    options, recording = subject.case.feed_options, inputs or outputs
    if recording is None or options.shape:
        return {}
    changes: dict[str, Any] = {}
    if options.batch is None and _is_one_batch(subject, recording):
        changes["batch"] = len(recording)
    declared = {spec.name: spec for spec in subject.case.model.inputs}
    for spec in subject.oracle.model.inputs if inputs else ():
        dump = recording.first.get(spec.name)
        shape = _shape_of(dump, spec, subject, changes.get("batch")) if dump and dump.typed else None
        if shape is not None and declared[spec.name].accepts(shape):
            changes.setdefault("shape", {})[spec.name] = shape
    return changes


def _is_one_batch(subject: Subject, recording: Recording) -> bool:
    """Whether the recording's frames, one for each image, ran together."""
    samples, first = len(subject.samples), next(iter(recording.first.values()), None)
    dynamic = all(spec.shape and not isinstance(spec.shape[0], int) for spec in subject.oracle.model.inputs)
    stacked = first is not None and first.values.ndim > 1 and len(first.values) == samples
    return dynamic and (recording.headerless or stacked) and 1 < samples == len(recording) <= _LARGEST_BATCH


def _shape_of(dump: Dump, spec: TensorSpec, subject: Subject, batch: int | None) -> tuple[int, ...] | None:
    """The shape that `spec` had in the application. None if it is fixed, or the same as ours."""
    samples, target = subject.samples, image_input(spec)
    if spec.static or not (samples.random or spec.name in samples.image_inputs):
        return None
    if samples.random and spec.accepts(dump.values.shape):
        return dump.values.shape
    # The dump may have the wrong layout, so only its height and width are taken.
    sides = tuple(side for side in dump.values.shape[-3:] if side > _MOST_CHANNELS)
    if target is None or target.size is not None or len(sides) != 2:
        return None
    slots, height, width, channels = target.to_images(subject.sample(0).tensors[spec.name]).shape
    if sides == (height, width):
        return None
    lengths = dict(zip("NHWC", (batch or slots, *sides, channels)))
    return tuple(lengths[axis] for axis in ("NHWC" if subject.planar else target.order))
