"""Tells model formats apart by their first bytes, without loading any library."""

from __future__ import annotations

import mmap
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from trtdebug.files import PathLike, existing_file
from trtdebug.model.wire import fields


class Kind(NamedTuple):
    format: str
    title: str


KINDS = {
    "onnx": Kind("onnx", "an ONNX model"),
    "uff": Kind("uff", "a UFF model"),
    "prototxt": Kind("caffe", "a Caffe prototxt"),
    "caffemodel": Kind("caffe", "a Caffe weights file"),
    "graph": Kind("tensorflow", "a TensorFlow frozen graph"),
    "graph-text": Kind("tensorflow", "a TensorFlow graph in text form"),
    "saved-model": Kind("tensorflow", "a TensorFlow SavedModel"),
}
_NAMED = {".onnx": "onnx", ".uff": "uff", ".prototxt": "prototxt", ".caffemodel": "caffemodel"}
_TEXT_KINDS = {
    "prototxt": re.compile(rb"^[^#\n]*\blayers?\s*:?\s*\{", re.MULTILINE),
    "graph-text": re.compile(rb"^node\s*\{", re.MULTILINE),
}
_NODE = re.compile(rb"\x0a..?[\x21-\x7e]+\x12.[A-Z_]\w", re.DOTALL)  # a name, then an operation
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_CAFFE_FIELDS = {*range(1, 9), 100}  # all that a NetParameter has


def model_format(path: PathLike) -> str | None:
    """One of "onnx", "caffe", "uff" and "tensorflow", or None if the file is no model."""
    if Path(path).is_dir():
        return "tensorflow" if Path(path, "saved_model.pb").is_file() else None
    kind = named_kind(path) or content_kind(existing_file(path))
    return KINDS[kind].format if kind else None


def named_kind(path: PathLike) -> str | None:
    """What the suffix promises. A `.pb` promises nothing: it may also be an ONNX model or tensor."""
    return _NAMED.get(Path(path).suffix.lower())


def content_kind(path: Path) -> str | None:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data[: 1 << 16]
        if _CONTROL_BYTE.search(start):
            return _binary_kind(data)
    return next((kind for kind, pattern in _TEXT_KINDS.items() if pattern.search(start)), None)


def _binary_kind(data: mmap.mmap) -> str | None:
    """By which of the first protobuf fields are numbers, and which are messages or strings."""
    numbers, whole = set(), False
    messages: dict[int, bytes] = {}
    with suppress(ValueError):  # what comes before a cut still tells the kind
        for part in islice(fields(data, 0, len(data)), 12):
            if part.is_bytes:
                messages.setdefault(part.number, data[part.body : min(part.end, part.body + 512)])
            else:
                numbers.add(part.number)
        whole = True
    if 1 in numbers and 7 in messages and 2 not in numbers:  # ir_version and graph
        return "onnx"
    if numbers == {1, 2} and 3 in messages:  # two versions and the descriptors
        return "uff"
    is_saved_model = numbers == {1} and messages.keys() == {2}  # a version and meta graphs
    if whole and is_saved_model and messages[2].startswith(b"\x0a"):
        return "saved-model"
    if not numbers and _NODE.match(messages.get(1, b"")):
        return "graph"
    has_layers = not messages.keys().isdisjoint({2, 100})
    if whole and has_layers and 1 not in numbers and {*numbers, *messages} <= _CAFFE_FIELDS:
        return "caffemodel"
    return None
