"""Tells model formats apart by their first bytes, without loading any library."""

from __future__ import annotations

import mmap
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from trtdebug.files import PathLike, existing_file
from trtdebug.model.wire import fields

# What a file can hold: its format, and how to call it in a message.
KINDS = {
    "onnx": ("onnx", "an ONNX model"),
    "uff": ("uff", "a UFF model"),
    "prototxt": ("caffe", "a Caffe prototxt"),
    "caffemodel": ("caffe", "a Caffe weights file"),
    "graph": ("tensorflow", "a TensorFlow frozen graph"),
    "graph-text": ("tensorflow", "a TensorFlow graph in text form"),
    "saved-model": ("tensorflow", "a TensorFlow SavedModel"),
}
_NAMED = {".onnx": "onnx", ".uff": "uff", ".prototxt": "prototxt", ".caffemodel": "caffemodel"}
_TEXT_KINDS = {
    "prototxt": re.compile(rb"^[^#\n]*\blayers?\s*:?\s*\{", re.MULTILINE),
    "graph-text": re.compile(rb"^node\s*\{", re.MULTILINE),
}
_NODE = re.compile(rb"\x0a..?[\x21-\x7e]+\x12.[A-Z_]\w", re.DOTALL)  # a name, then an operation
_NET_FIELDS = {*range(1, 9), 100}


def model_format(path: PathLike) -> str | None:
    """One of "onnx", "caffe", "uff" and "tensorflow", or None if the file is no model."""
    if Path(path).is_dir():
        return "tensorflow" if Path(path, "saved_model.pb").is_file() else None
    kind = named_kind(path) or content_kind(existing_file(path))
    return KINDS[kind][0] if kind else None


def named_kind(path: PathLike) -> str | None:
    """What the suffix promises. A `.pb` promises nothing: it may also be an ONNX model or tensor."""
    return _NAMED.get(Path(path).suffix.lower())


def content_kind(path: Path) -> str | None:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data[: 1 << 16]
        if re.search(rb"[\x00-\x08\x0e-\x1f]", start):
            return _binary_kind(data)
    return next((kind for kind, pattern in _TEXT_KINDS.items() if pattern.search(start)), None)


def _binary_kind(data: mmap.mmap) -> str | None:
    numbers, whole = set(), False
    messages: dict[int, bytes] = {}
    with suppress(ValueError):  # what comes before a cut still tells the kind
        for part in islice(fields(data, 0, len(data)), 12):
            if part.is_bytes:
                messages.setdefault(part.number, data[part.body : min(part.end, part.body + 512)])
            else:
                numbers.add(part.number)
        whole = True
    if 1 in numbers and 7 in messages and 2 not in numbers:
        return "onnx"
    if numbers == {1, 2} and 3 in messages:
        return "uff"
    if whole and numbers == {1} and messages.keys() == {2} and messages[2].startswith(b"\x0a"):
        return "saved-model"
    if not numbers and _NODE.match(messages.get(1, b"")):
        return "graph"
    if whole and 1 not in numbers and messages.keys() & {2, 100} and {*numbers, *messages} <= _NET_FIELDS:
        return "caffemodel"
    return None
