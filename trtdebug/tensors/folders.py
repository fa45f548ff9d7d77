"""Sorts the tensor files of a folder into frames."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path
from typing import Sequence

from trtdebug.errors import InputError
from trtdebug.files import is_hidden, is_image_file, natural_order
from trtdebug.tensors import deepstream, onnx_tensor, trtexec
from trtdebug.tensors.captures import is_capture, read_capture
from trtdebug.tensors.dumps import is_dump, read_dump
from trtdebug.tensors.entries import Record
from trtdebug.tensors.formats import Request, read_file, recognise
from trtdebug.tensors.matching import named_like

_TRAILING_NUMBER = re.compile(r"[\W_]*\d+\W*$")


def holds_tensors(folder: Path) -> bool:
    """A data set of images does not, though its YOLO labels are text files of numbers."""
    if is_dump(folder) or is_capture(folder) or _test_sets(folder):
        return True
    files = _files(folder) or [file for part in _subfolders(folder) for file in _files(part)]
    return not any(map(is_image_file, files)) and any(map(recognise, files))


def read_folder(folder: Path, request: Request) -> list[Record]:
    if is_dump(folder):
        return read_dump(folder)
    if is_capture(folder):
        return read_capture(folder).records(request.specs)
    records = [] if _test_sets(folder) else _read_files(folder, request)
    if not records:
        parts = _test_sets(folder) or _subfolders(folder)
        records = [record for part in parts for record in _read_files(part, request)]
    if not records:
        raise InputError(f"{folder}: holds no tensor files")
    return records


def _read_files(folder: Path, request: Request) -> list[Record]:
    kinds = defaultdict(list)
    for file in _files(folder):
        kinds[recognise(file)].append(file)
    # A tool's dumps land in its working directory, among files that are no part of them.
    if kinds["deepstream"]:
        return deepstream.read_dumps(kinds["deepstream"], list(request.specs), request.inputs)
    if kinds["trtexec"]:
        return trtexec.read_bindings(folder.name, kinds["trtexec"])
    if any(onnx_tensor.TEST_FILE.fullmatch(file.name) for file in kinds["onnx"]):
        return [Record(folder.name, [onnx_tensor.entry(file) for file in kinds["onnx"]])]
    files = sorted((file for kind in kinds if kind for file in kinds[kind]), key=natural_order)
    records = [record for file in files for record in read_file(file, request)]
    entries = [entry for record in records for entry in record.entries]
    unnamed = all(entry.naming == "none" and entry.format != "npz" for entry in entries)
    if entries and unnamed and _named_after_tensors([entry.name for entry in entries], list(request.specs)):
        return [Record(folder.name, entries)]
    return records


def _named_after_tensors(stems: Sequence[str], tensors: Sequence[str]) -> bool:
    """Whether files are one frame (input.npy, logits.npy) rather than a frame each (cat.npy, dog.npy)."""
    if not tensors:
        return True
    named = {stem for stem in stems if named_like(stem, tensors)}
    # With one tensor, input.npy and `input (2).npy` are two frames of it.
    has_copies = any(_TRAILING_NUMBER.sub("", stem) in named for stem in set(stems) - named)
    return bool(named) and not (has_copies and len(tensors) == 1)


def _test_sets(folder: Path) -> list[Path]:
    return sorted(folder.glob("test_data_set_*"), key=natural_order)


def _files(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_file()]


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_dir()]


def _visible(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if not is_hidden(path.name))
    return sorted(paths, key=natural_order)
