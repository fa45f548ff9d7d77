"""Reads what the recorder wrote: each execution's tensors, status and engine."""

from __future__ import annotations

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Container

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.tensors.entries import Entry, Record, Role, ShapedValues
from trtdebug.tensors.frames import reporting_os_errors
from trtdebug.tensors.manifest import check_version, path_inside, reporting_damage
from trtdebug.tensors.narrow_floats import ROUNDING, widened
from trtdebug.tensors.npy import load_npy
from trtdebug.tensors.recorder import EXECUTION_FILE, KIND, LOG_FILE, notes_in, read_log, why_empty
from trtdebug.tensors.vectorised import CHANNEL_BLOCKS, unpack


@dataclass(frozen=True)
class CapturedEngine:
    """`sha256` and `size` are of the bytes that were deserialized, and None for an engine made another way.

    `path` is a file that held those bytes, if one was found.
    """

    library: str
    version: str
    sha256: str | None
    size: int | None
    path: str | None


@dataclass(frozen=True)
class CapturedTensor:
    """`dtype` and `format` are TensorRT's names. `problem` says why the values are missing or incomplete."""

    name: str
    role: Role
    dtype: str
    shape: tuple[int, ...]
    format: str
    file: Path | None
    problem: str

    def read(self) -> np.ndarray:
        """The values as the engine understands them, whatever its format."""
        assert self.file is not None
        with reporting_damage(self.file):
            stored = widened(load_npy(self.file), self.dtype.lower())
            return unpack(stored, self.shape, self.format, CHANNEL_BLOCKS.get(self.format, 1))


@dataclass(frozen=True)
class Execution:
    """`status` is "ok", "failed" (TensorRT returned False or raised) or "unfinished" (the process died).

    `number` counts the application's executions from 0. `batch_size` is that of an implicit-batch call.
    """

    name: str
    number: int
    method: str
    status: str
    error: str
    batch_size: int | None
    engine: CapturedEngine
    tensors: tuple[CapturedTensor, ...]

    @property
    def remarks(self) -> list[str]:
        state = {"failed": f"{self.method} failed", "unfinished": f"the process ended inside {self.method}"}
        remarks = [f"{state[self.status]} {self.error}".strip()] if self.status in state else []
        remarks += [f"{tensor.name} {tensor.problem}" for tensor in self.tensors if tensor.problem]
        return [f"{self.name}: {remark}" for remark in remarks]


@dataclass(frozen=True)
class Capture:
    folder: Path
    executions: list[Execution]
    notes: list[str]
    events: list[dict[str, Any]]

    def of_model(self, names: Container[str]) -> list[Execution]:
        """The executions that `read_tensors` gives as frames for specs of these names.

        An application may run several engines. If none has such a tensor, all are given.
        """
        ours = [run for run in self.executions if any(tensor.name in names for tensor in run.tensors)]
        return ours or self.executions

    def records(self, names: Container[str]) -> list[Record]:
        if not self.executions:
            reason, fix = why_empty(self.events)
            raise InputError(f"{self.folder}: nothing was recorded: {reason}", fix)
        return [
            Record(run.name, _entries(run), run.remarks, keep_if_empty=True) for run in self.of_model(names)
        ]


def is_capture(folder: PathLike) -> bool:
    return (Path(folder) / LOG_FILE).is_file()


def read_capture(path: PathLike) -> Capture:
    folder = Path(path)
    if not is_capture(folder):
        raise InputError(f"{folder}: is not a capture", "make one: trtdebug capture -o DIR -- python app.py")
    with reporting_os_errors(folder):
        with reporting_damage(folder / LOG_FILE):
            header, *events = read_log(folder)
            check_version(header, KIND, folder / LOG_FILE)
            notes = notes_in(events)
        executions = [_read_execution(file) for file in folder.glob(f"execution-*/{EXECUTION_FILE}")]
    return Capture(folder, sorted(executions, key=lambda run: run.number), notes, events)


def _read_execution(file: Path) -> Execution:
    with reporting_damage(file):
        run = json.loads(file.read_bytes())
        engine = {field.name: run["engine"][field.name] for field in fields(CapturedEngine)}
        return Execution(
            name=file.parent.name,
            number=int(run["number"]),
            method=run["method"],
            status=run["status"],
            error=run["error"],
            batch_size=run["batch_size"],
            engine=CapturedEngine(**engine),
            tensors=tuple(_tensor(file.parent, tensor) for tensor in run["tensors"]),
        )


def _tensor(folder: Path, tensor: dict[str, Any]) -> CapturedTensor:
    stated = {key: tensor[key] for key in ("name", "role", "dtype", "format", "problem")}
    file = path_inside(folder, tensor["file"]) if tensor["file"] else None
    return CapturedTensor(**stated, shape=tuple(tensor["shape"]), file=file)


def _entries(run: Execution) -> list[Entry]:
    entries = []
    for tensor in run.tensors:
        if tensor.file:
            values = ShapedValues(tensor.read, ROUNDING.get(tensor.dtype.lower(), 0.0))
            entries.append(Entry(tensor.name, tensor.file, "capture", values, tensor.role))
    return entries
