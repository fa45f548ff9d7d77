"""Writes a dump that is one file."""

from __future__ import annotations

import json
import shutil
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Iterable, Iterator

import numpy as np

from trtdebug.errors import InputError
from trtdebug.tensors.encoders import ENCODERS, write_raw
from trtdebug.tensors.manifest import DUMP, VERSION
from trtdebug.tensors.npy import header_bytes
from trtdebug.tensors.polygraphy_writer import PolygraphyWriter
from trtdebug.tensors.sample import Frame
from trtdebug.text import listing, shape_text

_USE_A_FOLDER = "give a folder instead"
_CHUNK = 1 << 20
_MAX_ZIP_COMMENT = 0xFFFF
_MAX_MEMBER_NAME = 4096


def write_single(target: Path, scratch: Path, frames: Iterable[Frame], format: str) -> None:
    """Fill `scratch`, which will become `target`."""
    with scratch.open("wb") as stream:
        if format == "polygraphy":
            _write_polygraphy(target, stream, frames)
        elif format == "npy":
            with tempfile.TemporaryDirectory(prefix=scratch.name, dir=scratch.parent) as spool:
                _write_numpy(target, stream, frames, Path(spool))
        else:
            _, encode = ENCODERS[format]
            for _, _, values in _matching_tensors(target, _one_tensor(target, frames)):
                encode(stream, values)


def _one_tensor(target: Path, frames: Iterable[Frame]) -> Iterator[Frame]:
    for frame in frames:
        names = [name for _, name in frame.names()]
        if len(names) != 1:
            problem = f"{target}: can hold one tensor, and there are {len(names)} ({listing(names)})"
            raise InputError(problem, "give a folder or a .npz file instead")
        yield frame


@dataclass
class _Stack:
    """One tensor's values for every frame, kept on disk until their number is known."""

    file: Path
    role: str
    shape: tuple[int, ...]
    dtype: np.dtype
    frames: int = 0

    @property
    def adds_axis(self) -> bool:
        """Batches of one are joined into one batch. Any other shape gains a first axis."""
        return self.frames > 1 and self.shape[:1] != (1,)

    def copy_to(self, stream: IO[bytes]) -> None:
        rest = self.shape if self.adds_axis else self.shape[1:]
        stream.write(header_bytes((self.frames, *rest) if self.frames > 1 else self.shape, self.dtype))
        with self.file.open("rb") as values:
            shutil.copyfileobj(values, stream, _CHUNK)
        self.file.unlink()


def _matching_tensors(target: Path, frames: Iterable[Frame]) -> Iterator[tuple[str, str, np.ndarray]]:
    """The tensors of frames that can share a file, because all have the same names, shapes and types."""
    names: list[tuple[str, str]] | None = None
    kinds: dict[str, str] = {}
    for frame in frames:
        names = list(frame.names()) if names is None else names
        if sorted(frame.names()) != sorted(names) or len({name for _, name in names}) < len(names):
            raise InputError(f"{target}: {frame.name} repeats a name or has other tensors", _USE_A_FOLDER)
        for role, name, values in frame.tensors():
            kind = f"{shape_text(values.shape)} {values.dtype}"
            if kinds.setdefault(name, kind) != kind:
                problem = f"{name} is {kind} for {frame.name} and {kinds[name]} before it"
                raise InputError(f"{target}: cannot hold frames that differ: {problem}", _USE_A_FOLDER)
            yield role, name, values


def _write_numpy(target: Path, stream: IO[bytes], frames: Iterable[Frame], spool: Path) -> None:
    archive = target.suffix.lower() == ".npz"
    stacks: dict[str, _Stack] = {}
    for role, name, values in _matching_tensors(target, frames if archive else _one_tensor(target, frames)):
        stack = stacks.setdefault(name, _Stack(spool / str(len(stacks)), role, values.shape, values.dtype))
        stack.frames += 1
        with stack.file.open("ab") as spooled:
            write_raw(spooled, values)
    if archive:
        _write_archive(target, stream, stacks)
    else:
        next(iter(stacks.values())).copy_to(stream)


def _write_archive(target: Path, stream: IO[bytes], stacks: dict[str, _Stack]) -> None:
    roles = "".join(s.role[0].upper() if s.adds_axis else s.role[0] for s in stacks.values())
    frames = next(iter(stacks.values())).frames
    comment = json.dumps({"kind": DUMP, "version": VERSION, "frames": frames, "roles": roles}).encode()
    names_fit = all(name.isprintable() and len(name) < _MAX_MEMBER_NAME for name in stacks)
    if len(comment) > _MAX_ZIP_COMMENT or not names_fit:
        raise InputError(f"{target}: a zip archive cannot hold these tensors' names", _USE_A_FOLDER)
    with zipfile.ZipFile(stream, "w") as archive:
        archive.comment = comment
        for name, stack in stacks.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                stack.copy_to(member)


def _write_polygraphy(target: Path, stream: IO[bytes], frames: Iterable[Frame]) -> None:
    writer, are_inputs = None, set()
    for frame in frames:
        are_inputs |= {role == "input" for role, _ in frame.names()}
        if len(are_inputs) > 1:
            raise InputError(f"{target}: Polygraphy keeps inputs and outputs in two files", _USE_A_FOLDER)
        writer = writer or PolygraphyWriter(stream, results=not frame.inputs)
        writer.add_iteration((name, values) for _, name, values in frame.tensors())
    if writer:
        writer.finish()
