"""Keeps converted graphs, so that only the first command on one waits for TensorFlow."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from trtdebug import __version__
from trtdebug.errors import TrtdebugError
from trtdebug.files import cache_folder
from trtdebug.model.model import Model
from trtdebug.model.onnx_file import read_onnx, write_onnx

_MAX_ENTRIES = 8


def cache_key(path: Path, *settings: object) -> str:
    versions = [__version__]
    with suppress(metadata.PackageNotFoundError):
        versions.append(metadata.version("tf2onnx"))
    key = hashlib.sha256(repr((versions, settings)).encode())
    key.update(path.read_bytes())
    return key.hexdigest()[:32]


def fetch(key: str) -> Model | None:
    with suppress(OSError, TrtdebugError):
        for file in _folder().glob(f"{key}-*.onnx"):
            model = read_onnx(file)
            if _entry(key, model) == file:  # the name holds a checksum
                with suppress(OSError):
                    file.touch()
                return model
    return None


def keep(key: str, model: Model) -> None:
    """A cache that cannot be written only costs time."""
    with suppress(OSError, TrtdebugError):
        write_onnx(model, _entry(key, model))
        newest_first = sorted(_folder().glob("*-*.onnx*"), key=lambda file: -file.stat().st_mtime)
        for old in newest_first[_MAX_ENTRIES:]:
            old.unlink()


def _entry(key: str, model: Model) -> Path:
    return _folder() / f"{key}-{model.digest[:16]}.onnx"


def _folder() -> Path:
    return cache_folder() / "tensorflow"
