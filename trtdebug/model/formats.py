"""Tells model formats apart by their first bytes, without loading any library."""

from __future__ import annotations

import mmap
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from trtdebug.files import PathLike, existing_file
from trtdebug.model.wire import fields


class Kind(NamedTuple):
    """A kind of file. A format can have several, such as Caffe's prototxt and its weights."""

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
_BY_SUFFIX = {".onnx": "onnx", ".uff": "uff", ".prototxt": "prototxt", ".caffemodel": "caffemodel"}
_TEXT_KINDS = {
    "prototxt": re.compile(rb"^[^#\n]*\blayers?\s*:?\s*\{", re.MULTILINE),
    "graph-text": re.compile(rb"^node\s*\{", re.MULTILINE),
}
_TENSORFLOW_NODE = re.compile(rb"\x0a..?[\x21-\x7e]+\x12.[A-Z_]\w", re.DOTALL)  # a name, then an operation
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_CAFFE_FIELDS = {*range(1, 9), 100}  # all that a NetParameter has
_CAFFE_LAYER_FIELDS = {2, 100}  # `layers` and `layer`

# How much of a file is looked at.
_START_BYTES = 1 << 16
_FIRST_FIELDS = 12
_FIELD_START_BYTES = 512


def model_format(path: PathLike) -> str | None:
    """One of "onnx", "caffe", "uff" and "tensorflow", or None if the file is no model."""
    if Path(path).is_dir():
        return "tensorflow" if Path(path, "saved_model.pb").is_file() else None
    kind = named_kind(path) or content_kind(existing_file(path))
    return KINDS[kind].format if kind else None


def named_kind(path: PathLike) -> str | None:
    """What the suffix promises. A `.pb` promises nothing: it may also be an ONNX model or tensor."""
    return _BY_SUFFIX.get(Path(path).suffix.lower())


def content_kind(path: Path) -> str | None:
    """What the file's content shows it to be: a key of KINDS, or None."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data[:_START_BYTES]
        if _CONTROL_BYTE.search(start):
            return _binary_kind(data)
    return next((kind for kind, pattern in _TEXT_KINDS.items() if pattern.search(start)), None)


def _binary_kind(data: mmap.mmap) -> str | None:
    """Each format has its own pattern of protobuf fields that are numbers, and that are messages."""
    numbers, messages, well_formed = _first_fields(data)
    if 1 in numbers and 7 in messages and 2 not in numbers:  # ir_version and graph
        return "onnx"
    if numbers == {1, 2} and 3 in messages:  # two versions and the descriptors
        return "uff"
    has_meta_graphs = numbers == {1} and messages.keys() == {2} and messages[2].startswith(b"\x0a")
    if well_formed and has_meta_graphs:
        return "saved-model"
    if not numbers and _TENSORFLOW_NODE.match(messages.get(1, b"")):
        return "graph"
    has_layers = not _CAFFE_LAYER_FIELDS.isdisjoint(messages)
    only_caffe_fields = 1 not in numbers and {*numbers, *messages} <= _CAFFE_FIELDS
    if well_formed and has_layers and only_caffe_fields:
        return "caffemodel"
    return None


def _first_fields(data: mmap.mmap) -> tuple[set[int], dict[int, bytes], bool]:
    """The fields that are numbers, the start of each that is a message or string, and whether all parse."""
    numbers: set[int] = set()
    messages: dict[int, bytes] = {}
    try:
        for field in islice(fields(data, 0, len(data)), _FIRST_FIELDS):
            if field.is_bytes:
                end = min(field.end, field.body + _FIELD_START_BYTES)
                messages.setdefault(field.number, data[field.body : end])
            else:
                numbers.add(field.number)
    except ValueError:  # in a file that is cut short, the earlier fields can still tell the kind
        return numbers, messages, False
    return numbers, messages, True
