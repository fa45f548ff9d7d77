"""Reads the JSON of Polygraphy's --save-inputs and --save-outputs."""

from __future__ import annotations

import io
import json
import zipfile
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.tensors import npy
from trtdebug.tensors.entries import Entry, Record, Role, ShapedValues, unnamed_record
from trtdebug.tensors.json_outline import Span
from trtdebug.tensors.manifest import reporting_damage
from trtdebug.text import listing, suggestion

_CHUNK = 1 << 18  # of base64, so a multiple of 4; small enough to stay in the processor's cache


def read_polygraphy(path: Path, document: Any, runner: str | None) -> list[Record]:
    with reporting_damage(path):
        if isinstance(document, list):
            return _records(path, document, "input")
        if "lst" in document:
            results, notes = _runner_results(path, document["lst"], runner)
            return _records(path, [result["outputs"] for result in results], "output", notes)
        if isinstance(document.get("array"), Span) or isinstance(document.get("tensor"), Span):
            return [unnamed_record(path, "polygraphy", _values(path, path.stem, document))]
        if document.get("polygraphy_class") == "IterationResult":
            return _records(path, [document["outputs"]], "output")
        return _records(path, [document], "input")


def _runner_results(path: Path, runs: list[Any], runner: str | None) -> tuple[list[Any], list[str]]:
    """The iterations of `runner`, or else TensorRT's, or else the first. A note says which were taken."""
    if len(runs) <= 1:
        return (runs[0][1] if runs else []), []
    names = [name for name, _ in runs]
    matches = [run for run in runs if run[0].startswith(runner or "trt")]
    if runner and not matches:
        raise InputError(f"{path}: holds no results of a runner called {runner}", suggestion(runner, names))
    name, results = (matches or runs)[0]
    return results, [f"{path.name} holds results of {listing(names)}; those of {name} were read"]


def _records(path: Path, iterations: list[Any], role: Role, notes: Sequence[str] = ()) -> list[Record]:
    records = []
    for index, arrays in enumerate(iterations):
        entries = [Entry(key, path, "polygraphy", _values(path, key, arrays[key]), role) for key in arrays]
        name = f"{path.name}[{index}]" if len(iterations) > 1 else path.name
        records.append(Record(name, entries, list(notes)))
    return records


def _values(path: Path, name: str, item: Any) -> ShapedValues:
    while not isinstance(item, Span):  # LazyArray and FormattedArray wrap the array
        if "tensor" in item:
            raise InputError(
                f"{path}: {name} is a PyTorch pickle, which is never loaded",
                "have the data loader yield NumPy arrays, and save again",
            )
        item = item["values"] if "values" in item else item["array"]
    return ShapedValues(lambda: _decode(path, item, f"{path}, {name}"))


def _decode(path: Path, span: Span, what: str) -> np.ndarray:
    try:
        data = _read_base64(path, span)
    except ValueError:
        data = _read_escaped(path, span, what)
    if data[:2].tobytes() == npy.ZIP_MAGIC:
        return _first_member(data.tobytes(), what)
    head = io.BytesIO(data[: npy.MAX_HEADER_BYTES].tobytes())
    header = npy.read_header(head, len(data), what)
    values = data[head.tell() :][: header.nbytes].view(header.dtype)  # NumPy's own reader would copy them
    return npy.native(values.reshape(header.shape, order="F" if header.fortran else "C"))


def _read_base64(path: Path, span: Span) -> np.ndarray:
    """Decoded in pieces straight into the array, so that only the tensor itself is ever in memory."""
    import pybase64

    data = np.empty((span.end - span.start + 3) // 4 * 3, np.uint8)
    filled = 0
    with path.open("rb", buffering=0) as stream:
        stream.seek(span.start)
        for start in range(span.start, span.end, _CHUNK):
            piece = pybase64.b64decode(stream.read(min(_CHUNK, span.end - start)), validate=True)
            data.data[filled : filled + len(piece)] = piece
            filled += len(piece)
    return data[:filled]


def _read_escaped(path: Path, span: Span, what: str) -> np.ndarray:
    """Old releases stored the bytes as latin-1 text, and some JSON tools write base64's / as \\/."""
    import pybase64

    try:
        data = json.loads(b'"' + span.read(path) + b'"').encode("latin-1")
        if not data.startswith((npy.MAGIC, npy.ZIP_MAGIC)):
            data = pybase64.b64decode(data, validate=True)
    except ValueError as error:
        raise InputError(f"{what}: the values are damaged") from error
    return np.frombuffer(bytearray(data), np.uint8)


def _first_member(data: bytes, what: str) -> np.ndarray:
    """The oldest releases wrapped each array in a .npz."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        member = archive.infolist()[0]
        return npy.load_stream(archive.open(member), member.file_size, what)
    except (*npy.ZIP_ERRORS, IndexError) as error:
        raise InputError(f"{what}: the values are damaged") from error
