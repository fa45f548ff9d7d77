"""What each format's reader returns: records of entries, whose values stay in the file until needed."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Literal, NamedTuple

import numpy as np

from trtdebug.model.spec import TensorSpec

Role = Literal["input", "output", "layer"]
ROLES: tuple[Role, ...] = ("input", "output", "layer")


class Rounding(NamedTuple):
    """A stored value x lies within max(absolute, relative * |x|) of the value that was in memory."""

    relative: float = 0.0
    absolute: float = 0.0


class Split(NamedTuple):
    """Stored values divided into frames. `misfit` says why their size does not suit the spec."""

    frames: int
    read: Callable[[int], np.ndarray]
    misfit: str = ""
    fix: str = ""


class StoredValues:
    """The values of one tensor, for one frame or several."""

    def split(self, spec: TensorSpec | None) -> Split:
        """Divide the values into frames. `spec` gives the shape and type where the file does not."""
        raise NotImplementedError

    def suits(self, spec: TensorSpec) -> bool:
        """Whether this could be that tensor, for telling apart the tensors of a file that has no name."""
        split = self.split(spec)
        return not split.misfit and spec.accepts(split.read(0).shape)

    def rounding(self) -> Rounding:
        return Rounding()

    def whole(self) -> np.ndarray | None:
        """Everything in the file, flat, if no header says how to fit_shape it."""
        return None


@dataclass(frozen=True)
class ShapedValues(StoredValues):
    """One tensor whose file gives its shape and type."""

    load: Callable[[], np.ndarray]
    relative_rounding: float = 0.0

    def split(self, spec: TensorSpec | None) -> Split:
        return Split(1, lambda _: self.load())

    def rounding(self) -> Rounding:
        return Rounding(self.relative_rounding)


@dataclass(frozen=True)
class Entry:
    """A tensor in a file.

    Its name is the tensor's own (`exact`), that name made fit for a file name (`mangled`), or only what the
    user called the file (`none`). `position` is its place among the inputs or outputs, where the format says.
    """

    name: str
    path: Path
    format: str
    values: StoredValues
    role: Role | None = None
    naming: Literal["exact", "mangled", "none"] = "exact"
    position: int | None = None


@dataclass
class Record:
    """Tensors that belong together. It is one frame, unless its files hold several back to back.

    With `keep_if_empty` it is a frame even if it has no tensor of the role that was asked for, so that the
    inputs and the outputs of a capture or a dump stay in step.
    """

    name: str
    entries: list[Entry]
    notes: list[str] = field(default_factory=list)
    keep_if_empty: bool = False


def unnamed_record(path: Path, format: str, values: StoredValues) -> Record:
    """The record of a file that holds one tensor and does not name it."""
    return Record(path.name, [Entry(path.stem, path, format, values, naming="none")])


def file_stamp(path: Path) -> tuple[int, int, int]:
    """Changes when the file does. It is part of the key wherever a file's content is cached."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
