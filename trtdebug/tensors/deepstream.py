"""The three kinds of file that DeepStream's nvinfer dumps."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.model.spec import TensorSpec
from trtdebug.tensors.entries import Entry, Record, Split, StoredValues
from trtdebug.tensors.headerless import SIZE_FIX, RawValues, ShapeError, fit_shape, likeliest_dtype, read_raw
from trtdebug.tensors.matching import named_like
from trtdebug.text import listing

_BATCH_FILE = re.compile(r"gstnvdsinfer_uid-(\d+)_layer-(.*)_batch-(\d+)_batchsize-(0*[1-9]\d*)\.bin")
_INPUT_FILE = "ip_tensor_dump.bin"
_OUTPUT_ENDING = "_op_tensor.bin"
_USE_BATCH_FILES = "dump with raw-output-file-write=1, which writes each layer whole"


def is_dump(path: Path) -> bool:
    return (
        path.name == _INPUT_FILE
        or path.name.endswith(_OUTPUT_ENDING)
        or bool(_BATCH_FILE.fullmatch(path.name))
    )


def read_dumps(paths: Sequence[Path], names: Sequence[str], inputs: Sequence[TensorSpec]) -> list[Record]:
    """`names` are those of the wanted tensors.

    Batch files win over the others, since they hold every value.
    """
    batch_files = [path for path in paths if _BATCH_FILE.fullmatch(path.name)]
    if batch_files:
        return _batch_records(batch_files, names)
    entries = [_appended_entry(path, inputs) for path in paths]
    return [Record((paths[0] if len(paths) == 1 else paths[0].parent).name, entries)]


def _batch_records(paths: Sequence[Path], names: Sequence[str]) -> list[Record]:
    """One record for each batch of the model that has a tensor of these names."""
    batches: dict[tuple[int, int], list[Entry]] = defaultdict(list)
    layers: dict[int, set[str]] = defaultdict(set)
    for path in paths:
        model, layer, batch, frames = _BATCH_FILE.findall(path.name)[0]
        entry = Entry(layer, path, "deepstream-batch", _BatchValues(path, int(frames)), naming="mangled")
        batches[int(model), int(batch)].append(entry)
        layers[int(model)].add(layer)
    models = sorted(layers)
    if names and len(models) > 1:
        numbers = listing([str(model) for model in models])
        models = [model for model in models if any(named_like(layer, names) for layer in layers[model])]
        if len(models) != 1:
            raise InputError(
                f"{paths[0].parent}: holds dumps of several models (gie-unique-id {numbers})",
                "move the files of one model into a folder of their own",
            )
    return [
        Record(f"uid-{model:02d}_batch-{batch}", entries)
        for (model, batch), entries in sorted(batches.items())
        if model in models
    ]


def _appended_entry(path: Path, inputs: Sequence[TensorSpec]) -> Entry:
    if path.name == _INPUT_FILE:
        return Entry(path.stem, path, "deepstream-input", _InputValues(path), "input", "none")
    values = _OutputValues(path, _frame_shape(inputs[0]) if inputs else None)
    return Entry(path.name[: -len(_OUTPUT_ENDING)], path, "deepstream-output", values, "output", "mangled")


def _one_frame(spec: TensorSpec) -> TensorSpec:
    """nvinfer takes the first axis of every tensor for the batch."""
    return replace(spec, shape=(1, *spec.shape[1:])) if spec.shape else spec


def _frame_shape(spec: TensorSpec) -> list[int] | None:
    frame = _one_frame(spec)
    return [axis for axis in frame.shape or () if isinstance(axis, int)] if frame.static else None


@dataclass(frozen=True)
class _InputValues(RawValues):
    """dump-input-tensor: the first frame of each batch, always as float32."""

    def split(self, spec: TensorSpec | None) -> Split:
        if spec is None:
            return super().split(None)
        frame = replace(_one_frame(spec), dtype=np.dtype(np.float32))
        if frame.static:
            return super().split(frame)
        fix = f"give the sizes of infer-dims: --shape {spec.name}:1xCxHxW"
        return Split(1, lambda _: self.whole(), f"does not say where a frame of {spec} ends", fix)


@dataclass(frozen=True)
class _BatchValues(RawValues):
    """raw-output-file-write: one layer for all the frames of one batch."""

    frames: int

    def split(self, spec: TensorSpec | None) -> Split:
        size, spare = divmod(self.path.stat().st_size, self.frames)
        frame = _one_frame(spec) if spec else TensorSpec("", likeliest_dtype(size), None)
        stored = None if spare else _stored_as(frame, size)
        if stored:
            return Split(self.frames, lambda index: read_raw(self.path, *stored, index * size))
        problem = f"holds {size:,} bytes a frame, which does not make {frame}"
        return Split(self.frames, lambda index: self.whole()[index * size :][:size], problem, SIZE_FIX)


def _stored_as(frame: TensorSpec, size: int) -> tuple[np.dtype, tuple[int, ...]] | None:
    """The type and shape that make `size` bytes exactly one frame. TensorRT 8 narrows int64 to int32."""
    for dtype in [frame.dtype, np.dtype(np.int32)] if frame.dtype == np.int64 else [frame.dtype]:
        count, spare = divmod(size, dtype.itemsize)
        with suppress(ShapeError):
            frames, shape = fit_shape(count, frame)
            if frames == 1 and not spare:
                return dtype, shape
    return None


@dataclass(frozen=True)
class _OutputValues(StoredValues):
    """dump-output-tensor: for each frame, as many bytes as the *input* has, whatever the output's size."""

    path: Path
    input_shape: list[int] | None

    def split(self, spec: TensorSpec | None) -> Split:
        if spec is None:
            return RawValues(self.path).split(None)
        # Errors even with strict=False, or the application would be blamed for what DeepStream cut off.
        shape, dtype, size = _frame_shape(spec), np.dtype(spec.dtype), self.path.stat().st_size
        if not self.input_shape or shape is None:
            problem = "cannot be divided into frames without the sizes of the model's input and output"
            raise InputError(f"{self.path}: {problem}", f"give --shape, or {_USE_BATCH_FILES}")
        record = 4 * math.prod(self.input_shape)
        if math.prod(shape) * dtype.itemsize > record:
            problem = f"nvinfer cut each frame of {spec} to the input's size, {record:,} bytes"
            raise InputError(f"{self.path}: {problem}", _USE_BATCH_FILES)
        if size % record:
            problem = f"holds {size:,} bytes, but nvinfer writes {record:,} for each frame of this model"
            raise InputError(f"{self.path}: {problem}", "nvinfer appends: delete the file and run again")
        return Split(size // record, lambda index: read_raw(self.path, dtype, shape, index * record))
