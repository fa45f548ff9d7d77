"""Which tensor of one file goes with which of the other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping

import numpy as np

from trtdebug.causes.application.reading import Dump
from trtdebug.jobs.diagnosis.recording import dump_in
from trtdebug.report import Report
from trtdebug.tensors.frames import TensorFrame
from trtdebug.tensors.matching import named_like
from trtdebug.text import listing

Frame = Mapping[str, np.ndarray]

_MOST_RESPELT = 256  # names without a partner: matching their spellings is quadratic


@dataclass(frozen=True)
class Pair:
    """A tensor under its name on each side, which is None where it is missing."""

    left: Frame
    right: Frame
    first: str | None
    second: str | None

    @property
    def name(self) -> str:
        return self.first or self.second or ""

    def read(self) -> tuple[np.ndarray, Dump]:
        """A file with no header takes its shape and type from the other."""
        assert self.first is not None and self.second is not None
        own, dump = dump_in(self.left, self.first), dump_in(self.right, self.second)
        expected = (
            own.values if own.typed else own.as_bound(dump.values.dtype if dump.typed else _raw_type(own))
        )
        if expected.ndim == 1 and dump.typed and dump.values.size == expected.size:
            expected = expected.reshape(dump.values.shape)
        relative, absolute = own.relative + dump.relative, own.absolute + dump.absolute
        return expected, Dump(dump.values, dump.typed, relative, absolute)


def _raw_type(dump: Dump) -> np.dtype:
    return np.dtype(np.uint8 if dump.values.size % 4 else np.float32)


def paired_tensors(left: Frame, right: Frame, report: Report) -> list[Pair]:
    """By name, or as file names spell it. Two lone tensors are a pair whatever their files are called."""
    names, others = _of_shared_roles(left, right, report), _of_shared_roles(right, left, report)
    if len(names) == len(others) == 1 and not (_is_named(left, names[0]) and _is_named(right, others[0])):
        return [Pair(left, right, names[0], others[0])]
    spare = dict.fromkeys(other for other in others if other not in left)
    pairs = []
    for name in names:
        alike = [name] if name in right else []
        if not alike and len(spare) <= _MOST_RESPELT:
            alike = named_like(name, list(spare))
        pairs.append(Pair(left, right, name, alike[0] if len(alike) == 1 else None))
        spare.pop(pairs[-1].second or "", None)
    return pairs + [Pair(left, right, None, other) for other in spare]


def _is_named(frame: Frame, name: str) -> bool:
    """Whether the name is the tensor's own, and not only its file's."""
    if not isinstance(frame, TensorFrame):
        return name != "tensor"
    facts = frame.facts(name)
    return name not in (facts.path.stem, "arr_0") and not facts.format.startswith("deepstream")


def _of_shared_roles(frame: Frame, other: Frame, report: Report) -> list[str]:
    """A capture holds the inputs too, which a file of outputs does not lack."""
    inputs = {name for name in frame if _role(frame, name) == "input"}
    other_has_only_outputs = all(_role(other, name) not in ("input", None) for name in other)
    if not (0 < len(inputs) < len(frame) and other_has_only_outputs):
        return list(frame)
    report.note(f"only one side holds inputs, so {listing(sorted(inputs))} was not compared")
    return [name for name in frame if name not in inputs]


def _role(frame: Frame, name: str) -> str | None:
    return frame.facts(name).role if isinstance(frame, TensorFrame) else None
