"""Writes a dump folder, and puts it in place without harming what else is there."""

from __future__ import annotations

import json
import os
import re
import shutil
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import PathLike, refuse_overwrite, write_file
from trtdebug.tensors.dumps import is_dump, read_manifest
from trtdebug.tensors.encoders import ENCODERS
from trtdebug.tensors.entries import Role
from trtdebug.tensors.manifest import DUMP, DUMP_FILE, VERSION, path_inside, reporting_damage
from trtdebug.tensors.polygraphy_writer import PolygraphyWriter
from trtdebug.tensors.sample import Frame

_MAX_NAME_LENGTH = 100
_WINDOWS_DEVICES = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)
_POLYGRAPHY_FILES: dict[str, tuple[Role, ...]] = {
    "inputs.json": ("input",),
    "outputs.json": ("output", "layer"),
}


def write_folder(
    target: Path, frames: Iterable[Frame], format: str, protect: Sequence[PathLike]
) -> list[Path]:
    """Everything goes to a hidden folder first, on the target's file system so that moves are renames."""
    home = target if target.is_dir() else target.resolve().parent
    stage = home / f".{uuid.uuid4().hex[:12]}.partial"
    try:
        stage.mkdir(parents=True)
        listed = _stage_polygraphy(stage, frames) if format == "polygraphy" else _stage(stage, frames, format)
        files = list(dict.fromkeys(tensor["file"] for frame in listed for tensor in frame["tensors"]))
        manifest = {"kind": DUMP, "version": VERSION, "format": format, "files": files, "frames": listed}
        (stage / DUMP_FILE).write_text(json.dumps(manifest, indent=1) + "\n")
        if not _rename_if_new(stage, target):
            with _locked(target):
                _merge(stage, target, files, protect)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
    return [target / file for file in files]


def _safe_name(name: str, taken: set[str]) -> str:
    """A name that any file system accepts and that differs from those `taken` by more than letter case."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[-_MAX_NAME_LENGTH:].lstrip("-") or "tensor"
    plain += "_" if _WINDOWS_DEVICES.fullmatch(plain) else ""
    unique = f"{plain}-{len(taken)}" if plain.lower() in taken else plain
    while unique.lower() in taken:
        unique += "_"
    taken.add(unique.lower())
    return unique


def _manifest_entry(file: str, role: str, name: str, values: np.ndarray) -> dict[str, Any]:
    return {"name": name, "role": role, "file": file, "shape": values.shape, "dtype": values.dtype.name}


def _stage(stage: Path, frames: Iterable[Frame], format: str) -> list[dict[str, Any]]:
    suffix, encode = ENCODERS[format]
    listed: list[dict[str, Any]] = []
    for index, frame in enumerate(frames):
        folder = f"{index:04d}.{_safe_name(Path(frame.name).stem, set())}"  # no tensor's file has such a name
        (stage / folder).mkdir()
        taken: set[str] = set()
        tensors = []
        for role, name, values in frame.tensors():
            file = f"{folder}/{_safe_name(name, taken)}{suffix}"
            with (stage / file).open("wb") as stream:
                encode(stream, values)
            tensors.append(_manifest_entry(file, role, name, values))
        listed.append({"name": frame.name, "tensors": tensors})
    if len(listed) == 1:  # a single frame needs no folder of its own
        for tensor in tensors:
            nested = stage / tensor["file"]
            nested.rename(stage / nested.name)
            tensor["file"] = nested.name
        (stage / folder).rmdir()
    return listed


def _stage_polygraphy(stage: Path, frames: Iterable[Frame]) -> list[dict[str, Any]]:
    def listing_each(frame: Frame, file: str) -> Iterator[tuple[str, np.ndarray]]:
        for role, name, values in frame.tensors(_POLYGRAPHY_FILES[file]):
            listed[-1]["tensors"].append(_manifest_entry(file, role, name, values))
            yield name, values

    listed: list[dict[str, Any]] = []
    with ExitStack() as opened:
        writers = {
            file: PolygraphyWriter(opened.enter_context((stage / file).open("wb")), results="output" in roles)
            for file, roles in _POLYGRAPHY_FILES.items()
        }
        for frame in frames:
            listed.append({"name": frame.name, "tensors": []})
            for file, writer in writers.items():
                writer.add_iteration(listing_each(frame, file))
        for writer in writers.values():
            writer.finish()
    for unused in set(writers) - {tensor["file"] for frame in listed for tensor in frame["tensors"]}:
        (stage / unused).unlink()
    return listed


def _rename_if_new(stage: Path, target: Path) -> bool:
    """A folder that exists is never swapped for another: it may be a shell's directory or a mount point."""
    if not target.exists():
        try:
            stage.rename(target.resolve())
        except OSError:
            if not target.is_dir():  # otherwise another dump got there first
                raise
    return not stage.exists()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two dumps into one folder take turns. Locking the folder itself leaves no lock file in it."""
    with ExitStack() as held:
        with suppress(ImportError, OSError):  # Windows and some network file systems cannot
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _merge(stage: Path, target: Path, files: list[str], protect: Sequence[PathLike]) -> None:
    """Swap an earlier dump's files for the staged ones."""
    with reporting_damage(target / DUMP_FILE):
        earlier = read_manifest(target, finished=False)["files"] if is_dump(target) else []
        old, new = ({path_inside(target, file) for file in group} for group in (earlier, files))
    for path in old | new:
        refuse_overwrite(path, protect)
    for path in sorted(new):
        _refuse_foreign_file(path, old)
    # Until the real manifest lands, readers refuse the folder and the next dump knows which files are ours.
    unfinished = {"kind": DUMP, "version": VERSION, "files": [*earlier, *files]}
    write_file(target / DUMP_FILE, json.dumps(unfinished))
    for path in old:
        path.unlink(missing_ok=True)
    for folder in {path.parent for path in old} - {target}:
        with suppress(OSError):  # it holds something else too
            folder.rmdir()
    for file in [*files, DUMP_FILE]:
        (target / file).parent.mkdir(exist_ok=True)
        (stage / file).replace(target / file)


def _refuse_foreign_file(path: Path, earlier: set[Path]) -> None:
    """Stop unless `path` is free, or is taken by a file of the earlier dump."""
    obstacle = path.parent if path.parent.is_file() else path
    if path.is_dir() or (os.path.lexists(obstacle) and obstacle not in earlier):
        raise InputError(f"{obstacle}: is in the way, and is no part of a dump", "choose another folder")
