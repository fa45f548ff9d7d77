"""NumPy's .npz archives. Ours keep each tensor's role and the number of frames in the zip comment."""

from __future__ import annotations

import functools
import json
import re
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Container, Iterator

import numpy as np

from trtdebug.errors import InputError
from trtdebug.model.spec import TensorSpec
from trtdebug.tensors import npy
from trtdebug.tensors.entries import ROLES, Entry, Record, Split, StoredValues, file_stamp
from trtdebug.tensors.headerless import read_raw
from trtdebug.tensors.manifest import DUMP, check_version, reporting_damage

# The zip comment spells the members' roles with one letter each, in capitals where stacking added an axis.
_ROLE_OF_LETTER = {role[0]: role for role in ROLES}


def read_npz(path: Path, specs: Container[str]) -> list[Record]:
    with _archive(path) as archive:
        members, comment = archive.namelist(), archive.comment
    if any(member.endswith("data.pkl") for member in members):
        raise InputError(
            f"{path}: is a PyTorch pickle, which is never loaded", "save the tensor with np.save"
        )
    keys = [member[:-4] for member in members if member.endswith(".npy")]
    if DUMP.encode() in comment:
        with reporting_damage(path):
            manifest = check_version(json.loads(comment), DUMP, path)
            if len(manifest["roles"]) == len(keys):  # otherwise another tool has added or removed a member
                return [Record(path.name, _own_entries(path, keys, manifest))]
    return [Record(path.name, [_foreign_entry(path, key, specs) for key in keys])]


def _own_entries(path: Path, keys: list[str], manifest: dict[str, Any]) -> list[Entry]:
    frames = max(int(manifest["frames"]), 1)
    return [
        Entry(key, path, "npz", _Member(path, key, frames, letter.isupper()), _ROLE_OF_LETTER[letter.lower()])
        for key, letter in zip(keys, manifest["roles"])
    ]


def _foreign_entry(path: Path, key: str, specs: Container[str]) -> Entry:
    member = _Member(path, key)
    if key in specs:
        return Entry(key, path, "npz", member)
    if re.fullmatch(r"arr_\d{1,6}", key):  # np.savez(file, array)
        return Entry(key, path, "npz", member, naming="none", position=int(key[4:]))
    prefix, _, name = key.partition(":")
    tensorflow = len(name) == 1 and name.isdigit() and name not in specs  # `input:0` is a whole name
    if prefix in ROLES and name and not tensorflow:
        return Entry(name, path, "npz", member, prefix)
    return Entry(key, path, "npz", member)


@dataclass(frozen=True)
class _Member(StoredValues):
    """Its first axis counts the frames. That axis is their batch axis, unless they were `stacked`."""

    path: Path
    key: str
    frames: int = 1
    stacked: bool = False

    def split(self, spec: TensorSpec | None) -> Split:
        return Split(self.frames, self._read)

    def _read(self, index: int) -> np.ndarray:
        what = f"{self.path}, {self.key}"
        with _archive(self.path) as archive:
            member = archive.getinfo(f"{self.key}.npy")
            with archive.open(member) as stream:
                if self.frames == 1:
                    return npy.load_stream(stream, member.file_size, what)
                header = npy.read_header(stream, member.file_size, what)
                start = _data_offset(self.path, member) + stream.tell()
        if header.shape[:1] != (self.frames,):
            raise InputError(f"{what}: does not hold the {self.frames} frames that were written")
        shape = header.shape[1:] if self.stacked else (1, *header.shape[1:])
        return read_raw(self.path, header.dtype, shape, start + index * header.nbytes // self.frames)


def _data_offset(path: Path, member: zipfile.ZipInfo) -> int:
    """Where an uncompressed member starts in the file.

    Seeking through zipfile would read all that it passes.
    """
    if member.compress_type != zipfile.ZIP_STORED:
        raise zipfile.BadZipFile("it was compressed after trtdebug wrote it")
    # A 30-byte header ends with the lengths of the name and the extra field that follow it.
    lengths = read_raw(path, np.dtype("<u2"), [2], member.header_offset + 26)
    return member.header_offset + 30 + int(lengths.sum())


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        yield _opened(path, file_stamp(path))
    except npy.ZIP_ERRORS as error:
        raise InputError(f"{path}: is not a whole .npz archive: {error}") from error


@functools.lru_cache(maxsize=4)
def _opened(path: Path, _stamp: object) -> zipfile.ZipFile:
    """Kept open, because reading the list of members again for each of them takes quadratic time."""
    return zipfile.ZipFile(path)
