"""Reading users' files with clear errors, and writing ours atomically."""

from __future__ import annotations

import os
import re
import shutil
import uuid
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterable, Iterator, Union

from trtdebug.errors import InputError, SetupError

PathLike = Union[str, "os.PathLike[str]"]

MAX_TEXT_BYTES = 64 << 20
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm"}
    | {".tif", ".tiff", ".webp", ".jp2"}
)


def cache_folder() -> Path:
    """Where results that are slow to make are kept. It may not exist, and may be read-only."""
    import platformdirs

    return Path(os.environ.get("TRTDEBUG_CACHE") or platformdirs.user_cache_dir("trtdebug"))


def is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_hidden(name: str) -> bool:
    """What systems and archives leave in a folder, and users do not see there."""
    return name.startswith((".", "__MACOSX"))


def natural_order(path: Path) -> tuple[list[Any], str]:
    """frame2 before frame10, and the same on every machine.

    Images and their recorded outputs pair up by it.
    """
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], str(path)


def existing_file(path: PathLike) -> Path:
    """`path`, once it is known to be a readable file with real content."""
    file = Path(path)
    if not file.is_file() and file.exists():
        raise InputError(f"{file}: is {'a folder' if file.is_dir() else 'a device or pipe'}, not a file")
    try:
        with file.open("rb", buffering=0) as stream:
            start = stream.read(32)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    if not start:
        raise InputError(f"{file}: the file is empty")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{file}: is a Git LFS pointer, not the real file", "fetch it with: git lfs pull")
    return file


def read_text(path: PathLike, limit: int = MAX_TEXT_BYTES) -> str:
    """A config, label list or other small text file, with any BOM and line endings."""
    file = existing_file(path)
    if file.stat().st_size > limit:
        raise InputError(f"{file}: is larger than {limit >> 20} MiB, the limit for a text file")
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: is not UTF-8 text (byte {error.start})", "save it as UTF-8") from error


def refuse_overwrite(target: PathLike, inputs: Iterable[PathLike | None]) -> None:
    """Stop before an output replaces one of the command's inputs."""
    if not Path(target).exists():
        return
    for source in inputs:
        if source is not None and Path(source).exists() and Path(target).samefile(source):
            raise InputError(f"{target}: is an input of this command", "choose another output path")


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block has written it whole.

    The block may make it a folder if `path` does not exist yet or is an empty folder.
    """
    target = Path(path).resolve()
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise InputError(f"{path}: is a device or pipe, not a file")
    scratch = target.with_name(f".{uuid.uuid4().hex[:12]}.partial{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        scratch.replace(target)
    except (IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
    except OSError as error:
        raise SetupError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        elif scratch.exists():
            scratch.unlink()


def write_file(path: PathLike, content: bytes | str) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
