"""Writes tensors as one file or as a folder with a manifest."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterable, Iterator, Sequence

from trtdebug.errors import InputError, SetupError
from trtdebug.files import PathLike, atomic, refuse_overwrite
from trtdebug.tensors.sample import Frame
from trtdebug.tensors.write_file import write_single
from trtdebug.tensors.write_folder import write_folder
from trtdebug.text import suggestion

__all__ = ["FORMATS", "Frame", "dump_format", "write_dump"]

FORMATS = ("npy", "raw", "text", "trtexec", "polygraphy")
_FILE_FORMATS = {
    **dict.fromkeys((".npy", ".npz"), "npy"),
    **dict.fromkeys((".raw", ".bin", ".dat"), "raw"),
    **dict.fromkeys((".txt", ".csv"), "text"),
    ".json": "polygraphy",
}


def write_dump(
    path: PathLike,
    frames: Iterable[Frame],
    format: str | None = "npy",
    *,
    protect: Iterable[PathLike | None] = (),
) -> list[Path]:
    """Write all of the frames or nothing, holding one tensor at a time. Returns the tensors' files.

    A `path` with a tensor file's suffix is one file, and any other a folder. None of `protect` is replaced.
    """
    target, format = Path(path), dump_format(path, format)
    protected = [file for file in protect if file is not None]
    refuse_overwrite(target, protected)
    if _file_format(path):
        with atomic(target) as scratch:
            write_single(target, scratch, _refusing_none(frames, target), format)
        return [target]
    return _write_folder(target, _refusing_none(frames, target), format, protected)


def dump_format(path: PathLike, format: str | None) -> str:
    """The format to write. A file's suffix overrules the default, and must agree with any other format."""
    format, implied = format or "npy", _file_format(path)
    if format not in FORMATS:
        raise InputError(f"there is no format called {format}", suggestion(format, FORMATS))
    if format == "npy" or not implied:
        return implied or format
    if implied != ("raw" if format == "trtexec" else format):
        raise InputError(f"{path}: is not a name for a file in the {format} format", "give a folder instead")
    return format


def _file_format(path: PathLike) -> str | None:
    folder = Path(path).is_dir() or os.fspath(path).endswith(("/", os.sep))
    return None if folder else _FILE_FORMATS.get(Path(path).suffix.lower())


def _write_folder(
    target: Path, frames: Iterable[Frame], format: str, protect: Sequence[PathLike]
) -> list[Path]:
    if target.exists() and not target.is_dir():
        raise InputError(f"{target}: is a file, and a folder is needed", "choose another output path")
    try:
        return write_folder(target, frames, format, protect)
    except (NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{target}: cannot be written: {error.strerror}") from error
    except OSError as error:
        raise SetupError(f"{target}: cannot be written: {error.strerror or error}") from error


def _refusing_none(frames: Iterable[Frame], target: Path) -> Iterator[Frame]:
    """An empty dump would replace a real one."""
    found = False
    for frame in frames:
        found = found or bool(frame.names())
        yield frame
    if not found:
        raise InputError(f"{target}: there are no tensors to write")
