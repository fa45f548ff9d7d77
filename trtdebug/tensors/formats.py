"""Picks the reader for one tensor file."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping, Sequence

from trtdebug.errors import InputError
from trtdebug.files import IMAGE_SUFFIXES, existing_file
from trtdebug.model.engine_format import ENGINE_MAGIC, ENGINE_SUFFIXES
from trtdebug.model.spec import TensorSpec
from trtdebug.tensors import deepstream, npy, onnx_tensor, printed, trtexec
from trtdebug.tensors.entries import Record, unnamed_record
from trtdebug.tensors.headerless import RawValues
from trtdebug.tensors.json_outline import PAYLOAD_START, outline
from trtdebug.tensors.npz import read_npz
from trtdebug.tensors.polygraphy_json import read_polygraphy

_RAW_SUFFIXES = {".dat", ".tensor", ".f32", ".f16", ".fp32", ".fp16"}  # beside .raw and .bin
_TEXT_SUFFIXES = {".txt", ".csv", ".tsv"}
_PICKLE_SUFFIXES = {".pkl", ".pickle", ".pt", ".pth", ".joblib"}
_OTHER_SUFFIXES = {".onnx", ".uff", ".caffemodel", ".prototxt", ".pb", ".h5", ".mat", *ENGINE_SUFFIXES}

# Raw values have no header, so these would pass for them under a name such as x.bin.
_PICKLE_STARTS = (b"\x80\x04\x95", b"\x80\x05\x95")
_OTHER_STARTS = (*ENGINE_MAGIC, b"TRT-")  # engines and calibration caches

_HEAD_BYTES = 1 << 14
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


@dataclass(frozen=True)
class Request:
    """What the caller knows, which some formats need before they can be read."""

    specs: Mapping[str, TensorSpec]
    inputs: Sequence[TensorSpec] = ()
    runner: str | None = None


def recognise(path: Path) -> str | None:
    """The format that a file's name and first bytes point to, or None if it may well be no tensor."""
    suffix, head = path.suffix.lower(), _head(path)
    if head.startswith(npy.MAGIC):
        return "npy"
    if suffix in (".npy", ".npz"):
        return "npz" if suffix == ".npz" or head.startswith(npy.ZIP_MAGIC) else "npy"
    if suffix == ".pb":
        is_tensor = onnx_tensor.TEST_FILE.fullmatch(path.name) or onnx_tensor.is_tensor_proto(path)
        return "onnx" if is_tensor else None
    if trtexec.RAW_NAME.fullmatch(path.name):
        return "trtexec"
    if deepstream.is_dump(path):
        return "deepstream"
    if suffix in (".raw", ".bin"):  # some uint8 images read as text, so these are never taken for it
        return None if head.startswith(_OTHER_STARTS) else "raw"
    return _text_format(head) or ("raw" if suffix in _RAW_SUFFIXES else None)


def read_file(path: Path, request: Request) -> list[Record]:
    existing_file(path)
    if path.suffix.lower() in _PICKLE_SUFFIXES or _head(path).startswith(_PICKLE_STARTS):
        raise InputError(f"{path}: is a pickle, which is never loaded", "save the tensor with np.save")
    format = recognise(path) or _assumed_format(path)
    if format == "npy":
        return npy.read_npy(path)
    if format == "npz":
        return read_npz(path, request.specs)
    if format == "onnx":
        return [Record(path.name, [onnx_tensor.entry(path)])]
    if format == "trtexec":
        return trtexec.read_bindings(path.name, [path])
    if format == "deepstream":
        return deepstream.read_dumps([path], list(request.specs), request.inputs)
    if format == "json":
        return read_json(path, request.runner)
    return [
        unnamed_record(path, format, printed.PrintedValues(path) if format == "text" else RawValues(path))
    ]


def read_json(path: Path, runner: str | None = None) -> list[Record]:
    document = outline(path)
    first = document[0] if isinstance(document, list) and document else None
    if isinstance(first, dict) and isinstance(first.get("dimensions"), str):
        return trtexec.read_exported(path, document)
    return read_polygraphy(path, document, runner)


def _text_format(head: bytes) -> str | None:
    if _CONTROL_BYTE.search(head):
        return None
    text = head.decode("utf-8-sig", "replace")
    if text.lstrip().startswith(("[", "{")) and PAYLOAD_START.search(head):
        return "json"
    return "text" if printed.looks_like_numbers(text) else None


def _assumed_format(path: Path) -> str:
    """For a file that the user gave as a tensor: the format whose reader can best say what is wrong."""
    suffix, head = path.suffix.lower(), _head(path)
    if suffix in _TEXT_SUFFIXES:
        return "text"
    if suffix == ".json":
        outline(path)  # raises if it is not even JSON
        raise InputError(f"{path}: holds no tensors in the JSON forms of Polygraphy or trtexec")
    if suffix in IMAGE_SUFFIXES | _OTHER_SUFFIXES or head.startswith(_OTHER_STARTS):
        fix = "give a .npy, .npz, raw, text, JSON or .pb tensor"
        raise InputError(f"{path}: is not a whole tensor file", fix)
    return "raw" if _CONTROL_BYTE.search(head) or not head.isascii() else "text"


def _head(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_HEAD_BYTES)
