"""trtexec's --exportOutput JSON and --dumpRawBindingsToFile files."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.model.spec import TensorSpec, check_size
from trtdebug.tensors import printed
from trtdebug.tensors.entries import Entry, Record, Rounding, ShapedValues, Split, StoredValues
from trtdebug.tensors.headerless import read_raw
from trtdebug.tensors.json_outline import Span
from trtdebug.tensors.manifest import reporting_damage
from trtdebug.tensors.narrow_floats import CARRIERS, ROUNDING, widened
from trtdebug.text import shape_text

RAW_NAME = re.compile(r"(.+)\.(input|output)\.((?:\d{1,18}\.)*\d{1,18}|)\.([a-z][a-z0-9]*)\.raw")
_DTYPES: dict[str, np.dtype] = {
    **{name: np.dtype(name) for name in ("int8", "int32", "int64", "uint8", "bool")},
    **{"fp32": np.dtype("<f4"), "fp16": np.dtype("<f2"), **CARRIERS},
}
_SIX_DIGITS = Rounding(relative=5e-6)  # C++ streams' default


def read_exported(path: Path, document: list[Any]) -> list[Record]:
    entries = []
    with reporting_damage(path):
        for item in document:
            sizes = item["dimensions"].strip()
            shape = tuple(int(size) for size in sizes.split("x")) if sizes not in ("", "scalar") else ()
            values = _Exported(path, item["name"], shape, Span(*item["values"]))
            entries.append(Entry(str(item["name"]), path, "trtexec-json", values, "output"))
    return [Record(path.name, entries)]


def read_bindings(name: str, paths: Sequence[Path]) -> list[Record]:
    return [Record(name, [_binding(path) for path in paths])]


@dataclass(frozen=True)
class _Exported(StoredValues):
    path: Path
    name: str
    shape: tuple[int, ...]
    span: Span

    def split(self, spec: TensorSpec | None) -> Split:
        return Split(1, lambda _: self._read(spec))

    def rounding(self) -> Rounding:
        return _SIX_DIGITS

    def _read(self, spec: TensorSpec | None) -> np.ndarray:
        what = f"{self.path}, {self.name}"
        text = b"[" + self.span.read(self.path)  # the bracket says that its commas are no decimal marks
        values = printed.in_spec_type(printed.parse(text, what).values, spec)
        known = math.prod(size for size in self.shape if size != -1)
        times, spare = divmod(values.size, known) if known else (1, values.size)
        if spare or self.shape.count(-1) > 1 or (not times and -1 not in self.shape):
            raise InputError(f"{what}: holds {values.size:,} values, which is not {shape_text(self.shape)}")
        shape = [times if size == -1 else size for size in self.shape]
        # An implicit-batch engine leaves the batch out of its dimensions.
        batchless = spec is not None and not spec.accepts(shape) and spec.accepts([1, *shape])
        if -1 not in self.shape and (times > 1 or batchless):
            shape.insert(0, times)
        check_size(what, shape)
        return values.reshape(shape)


def _binding(path: Path) -> Entry:
    name, role, sizes, kind = RAW_NAME.findall(path.name)[0]
    shape = [int(size) for size in sizes.split(".") if size]

    def load() -> np.ndarray:
        if kind not in _DTYPES:
            raise InputError(f"{path}: {kind} values cannot be read", "build the engine with float I/O")
        size, needed = path.stat().st_size, math.prod(shape) * _DTYPES[kind].itemsize
        if size > needed > 0:
            raise InputError(
                f"{path}: holds {size:,} bytes, but {shape_text(shape)} {kind} takes {needed:,}",
                "the engine pads this tensor (a vectorized format); --exportOutput writes it unpacked",
            )
        return widened(read_raw(path, _DTYPES[kind], shape), kind)

    return Entry(name, path, "trtexec-raw", ShapedValues(load, ROUNDING.get(kind, 0.0)), role, "mangled")
