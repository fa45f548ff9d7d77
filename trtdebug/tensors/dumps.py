"""Reads the folders that `write_dump` makes."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trtdebug.errors import InputError
from trtdebug.model.spec import TensorSpec
from trtdebug.tensors.entries import Entry, Record, ShapedValues
from trtdebug.tensors.formats import read_json
from trtdebug.tensors.headerless import RawValues
from trtdebug.tensors.manifest import DUMP, DUMP_FILE, check_version, path_inside, reporting_damage
from trtdebug.tensors.npy import load_npy
from trtdebug.tensors.printed import PrintedValues
from trtdebug.text import shape_text


def is_dump(folder: Path) -> bool:
    return (folder / DUMP_FILE).is_file()


def read_manifest(folder: Path, finished: bool = True) -> dict[str, Any]:
    """While one dump replaces another, the manifest lists only `files`, and is not `finished`."""
    path = folder / DUMP_FILE
    with reporting_damage(path):
        manifest = check_version(json.loads(path.read_bytes()), DUMP, path)
    if finished and "frames" not in manifest:
        raise InputError(f"{folder}: the dump was stopped while it replaced an earlier one", "dump it again")
    return manifest


def read_dump(folder: Path) -> list[Record]:
    manifest = read_manifest(folder)
    with reporting_damage(folder / DUMP_FILE):
        format, frames = manifest["format"], manifest["frames"]
        if format == "polygraphy":
            entries = _polygraphy_entries(folder, frames)
        else:
            entries = [[_entry(folder, format, tensor) for tensor in frame["tensors"]] for frame in frames]
        return [
            Record(str(frame["name"]), found, keep_if_empty=True) for frame, found in zip(frames, entries)
        ]


def _entry(folder: Path, format: str, tensor: dict[str, Any]) -> Entry:
    path, dtype = path_inside(folder, tensor["file"]), np.dtype(tensor["dtype"])
    shape = tuple(int(axis) for axis in tensor["shape"])
    if dtype.kind not in "biuf":
        raise ValueError(f"{dtype} is not a number type")

    def load() -> np.ndarray:
        if format == "npy":
            return load_npy(path)
        if 0 in shape:
            return np.empty(shape, dtype)
        values = PrintedValues(path) if format == "text" else RawValues(path)
        split = values.split(TensorSpec(tensor["name"], dtype, shape))
        if split.misfit or split.frames != 1:
            dumped = f"{shape_text(shape)} {dtype} values"
            raise InputError(f"{path}: no longer holds the {dumped} that were dumped")
        return split.read(0)

    return Entry(str(tensor["name"]), path, format, ShapedValues(load), tensor["role"])


def _polygraphy_entries(folder: Path, frames: list[dict[str, Any]]) -> list[list[Entry]]:
    """Each JSON file holds all the frames. Only the manifest tells inner layers from outputs."""
    files = {tensor["file"] for frame in frames for tensor in frame["tensors"]}
    stored = {
        (file, index, entry.name): entry
        for file in files
        for index, record in enumerate(read_json(path_inside(folder, file)))
        for entry in record.entries
    }
    return [
        [replace(stored[t["file"], index, t["name"]], role=t["role"]) for t in frame["tensors"]]
        for index, frame in enumerate(frames)
    ]
