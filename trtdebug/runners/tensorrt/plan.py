"""Engine files, and what their headers tell without a GPU. The headers are undocumented: these are hints."""

from __future__ import annotations

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

from trtdebug.errors import InputError
from trtdebug.files import PathLike, existing_file
from trtdebug.model.engine_format import ENGINE_MAGIC, ENGINE_SUFFIXES

_SERIALISATIONS = {205: "8.2", 213: "8.4", 232: "8.5", 236: "8.6"}
_HEADER_BYTES = 28
_MOST_METADATA_BYTES = 16 << 20


@dataclass(frozen=True)
class EngineFile:
    """`metadata` is what Ultralytics puts before the engine, with values as in its ONNX files."""

    path: Path
    offset: int
    built_by: str
    metadata: dict[str, str] = field(default_factory=dict)

    def from_another(self, release: str) -> bool:
        """Whether the header names a release, and not this one."""
        return "serialisation" not in self.built_by and not f"{release}.".startswith(f"{self.built_by}.")

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read()


def is_engine_file(path: PathLike) -> bool:
    file = Path(path)
    return file.suffix.lower() in ENGINE_SUFFIXES or (
        file.is_file() and _header(existing_file(file))[2][:4] in ENGINE_MAGIC
    )


def open_engine_file(path: PathLike) -> EngineFile:
    file = existing_file(path)
    offset, metadata, header = _header(file)
    if header[:4] not in ENGINE_MAGIC or len(header) < _HEADER_BYTES:
        raise InputError(
            f"{file}: is not a TensorRT engine", "make one with `trtdebug build MODEL -o x.engine`"
        )
    declared = struct.unpack_from("<Q", header, 16)[0]
    if header[:4] == b"vtrt" and file.stat().st_size - offset < declared:
        raise InputError(f"{file}: is cut short: its header declares {declared} bytes", "copy it again")
    return EngineFile(file, offset, _built_by(header), metadata)


def _header(path: Path) -> tuple[int, dict[str, str], bytes]:
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
        length = int.from_bytes(start[:4], "little")
        if start[4:5] != b"{" or length > _MOST_METADATA_BYTES:
            return 0, {}, start
        file.seek(4)
        try:
            metadata = json.loads(file.read(length))
        except ValueError:
            return 0, {}, start
        return 4 + length, {key: str(value) for key, value in metadata.items()}, file.read(_HEADER_BYTES)


def _built_by(header: bytes) -> str:
    product = ENGINE_MAGIC[header[:4]]
    flags, serialisation = struct.unpack_from("<II", header, 4)
    if header[:4] == b"vtrt" or (header[:4] == b"ftrt" and flags == 0 and header[24] >= 10):
        return f"{product} {'.'.join(map(str, header[24:27]))}"
    if serialisation in _SERIALISATIONS:
        return f"{product} {_SERIALISATIONS[serialisation]}"
    return f"{product} of serialisation version {serialisation}"
