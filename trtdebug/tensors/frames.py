"""The lazy frames that `read_tensors` returns."""

from __future__ import annotations

import bisect
import itertools
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Mapping, Sequence, overload

import numpy as np

from trtdebug.errors import InputError
from trtdebug.tensors.entries import Entry, Record, Role, Split
from trtdebug.text import listing


@dataclass(frozen=True)
class Facts:
    """How one tensor was stored.

    A stored value x lies within max(absolute, relative * |x|) of the value that was in memory, so a smaller
    difference is no fault. `misfit` is empty unless `strict=False` let a wrong size through: the tensor then
    comes flat, as bytes (uint8) from a raw file or as numbers from a text file.
    """

    format: str
    path: Path
    role: Role | None
    relative: float
    absolute: float
    misfit: str


@contextmanager
def reporting_os_errors(path: Path) -> Iterator[None]:
    """Turn an OSError into an InputError. Values are read late, when their file may have gone."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror or error}") from error


class TensorFrame(Mapping[str, np.ndarray]):
    """One frame's tensors by name. Each is read when it is asked for, and is the caller's to keep."""

    def __init__(self, record: Record, tensors: Mapping[str, tuple[Entry, Split]], index: int) -> None:
        self._tensors = tensors
        self._index = index
        self.name = record.name if _frame_count(record, tensors) == 1 else f"{record.name}[{index}]"
        self.notes = record.notes

    def __getitem__(self, name: str) -> np.ndarray:
        entry, split = self._tensors[name]
        with reporting_os_errors(entry.path):
            return split.read(self._index)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def facts(self, name: str) -> Facts:
        entry, split = self._tensors[name]
        with reporting_os_errors(entry.path):
            return Facts(entry.format, entry.path, entry.role, *entry.values.rounding(), split.misfit)

    def whole_file(self, name: str) -> np.ndarray | None:
        """All the bytes (uint8) of a raw file or numbers of a text file. None if a header gave the shape.

        A size can fit by accident: one frame of float64 is as long as two of float32.
        """
        entry = self._tensors[name][0]
        with reporting_os_errors(entry.path):
            return entry.values.whole()


class Frames(Sequence[TensorFrame]):
    """Made on demand, since a raw file may hold millions of small frames."""

    def __init__(self, groups: Sequence[tuple[Record, Mapping[str, tuple[Entry, Split]]]]) -> None:
        self._groups = groups
        self._starts = [0, *itertools.accumulate(_frame_count(*group) for group in groups)]

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> TensorFrame: ...

    @overload
    def __getitem__(self, index: slice) -> list[TensorFrame]: ...

    def __getitem__(self, index: int | slice) -> TensorFrame | list[TensorFrame]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[place] for place in chosen]
        group = bisect.bisect_right(self._starts, chosen) - 1
        return TensorFrame(*self._groups[group], chosen - self._starts[group])


def _frame_count(record: Record, tensors: Mapping[str, tuple[Entry, Split]]) -> int:
    counts = {split.frames: entry.path.name for entry, split in tensors.values()}
    if len(counts) > 1:
        sizes = listing([f"{file} has {frames}" for frames, file in counts.items()])
        raise InputError(
            f"{record.name}: its files hold different numbers of frames: {sizes}", "give one file at a time"
        )
    return next(iter(counts), 1)
