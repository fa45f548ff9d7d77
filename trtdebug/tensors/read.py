"""Reads a tensor file or folder of any format that the product accepts."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, Mapping, Sequence

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.model.spec import TensorSpec
from trtdebug.tensors.entries import Entry, Record, Split
from trtdebug.tensors.folders import holds_tensors, read_folder
from trtdebug.tensors.formats import Request, read_file, recognise
from trtdebug.tensors.frames import Frames, TensorFrame, reporting_os_errors
from trtdebug.tensors.matching import match


def is_tensor_file(path: PathLike) -> bool:
    """Whether this file or folder holds tensors, as opposed to images, a model, an engine or a config."""
    place = Path(path)
    try:
        return holds_tensors(place) if place.is_dir() else place.is_file() and recognise(place) is not None
    except OSError:
        return False


def read_tensors(
    path: PathLike,
    specs: Sequence[TensorSpec] = (),
    role: Literal["input", "output"] | None = None,
    *,
    strict: bool = True,
    model_inputs: Sequence[TensorSpec] = (),
    runner: str | None = None,
) -> Sequence[TensorFrame]:
    """One lazy mapping for each frame, and at least one. Each has `name`, `notes` and `facts(tensor)`.

    `specs` name the tensors that the file does not, and shape headerless data, which comes flat without them.
    `role` picks one side where the source holds both; inner layers count as outputs. With `strict=False`, a
    headerless file of the wrong size comes flat instead of raising, and `facts(tensor).misfit` says why.

    Pass `model_inputs` when reading outputs: DeepStream's dump-output-tensor files can be divided only by the
    input's size. `runner` is the start of a runner's name in Polygraphy results that hold several; the
    default is TensorRT's.
    """
    place = Path(path)
    request = Request({spec.name: spec for spec in specs}, model_inputs, runner)
    with reporting_os_errors(place):
        records = read_folder(place, request) if place.is_dir() else read_file(place, request)
        groups = [(record, _wanted_tensors(record, request.specs, role, strict)) for record in records]
    if not any(tensors for _, tensors in groups):
        other = "outputs" if role == "input" else "inputs"
        held = f", only {other}" if role and any(record.entries for record in records) else ""
        raise InputError(f"{place}: holds no {role or 'tensor'}s{held}")
    # A folder may hold inputs.json beside outputs.json: a file of the other role is no frame.
    return Frames([(record, tensors) for record, tensors in groups if tensors or _stays_a_frame(record)])


def _stays_a_frame(record: Record) -> bool:
    return record.keep_if_empty or not record.entries


def _wanted_tensors(
    record: Record, specs: Mapping[str, TensorSpec], role: str | None, strict: bool
) -> dict[str, tuple[Entry, Split]]:
    tensors = {}
    for name, entry in match(record, specs, role).items():
        split = entry.values.split(specs.get(name))
        if strict and split.misfit:
            raise InputError(f"{entry.path}: {split.misfit}", split.fix)
        tensors[name] = entry, split
    return tensors
