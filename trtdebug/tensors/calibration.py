"""TensorRT's INT8 calibration caches: text, with one scale for each tensor."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping

from trtdebug.errors import InputError
from trtdebug.files import PathLike, read_text, write_file

# DeepStream and trtexec read a cache only if it names their own calibrator.
_OUR_HEADER = "TRT-8502-EntropyCalibration2"
_HEADER = re.compile(r"TRT-(\d+)-(\w+)", re.IGNORECASE)
# A name, and a float32's bits in hex with no leading zero. Fewer digits mean that the file was cut short.
_ENTRY = re.compile(r"(.+):\s*([0-9a-fA-F]{7,8}|0)")


@dataclass(frozen=True)
class CalibrationCache:
    """A tensor's range is 127 times its scale."""

    version: str
    algorithm: str
    scales: dict[str, float]


def is_calibration_cache(path: PathLike) -> bool:
    with Path(path).open("rb") as file:
        return _HEADER.search(file.read(64).decode("ascii", "ignore")) is not None


def read_calibration(path: PathLike) -> CalibrationCache:
    stripped = map(str.strip, read_text(path).split("\n"))
    lines = [(number, line) for number, line in enumerate(stripped, 1) if line]
    header = _HEADER.fullmatch(lines[0][1]) if lines else None
    if header is None:
        raise InputError(f"{path}: is not a calibration cache, whose first line is like {_OUR_HEADER}")
    scales = {}
    for number, line in lines[1:]:
        entry = _ENTRY.fullmatch(line)
        if entry is None:
            raise InputError(f"{path}: line {number} is not a name and a scale, like `input: 3c010a14`")
        scales[entry[1].rstrip()] = struct.unpack(">f", bytes.fromhex(entry[2].zfill(8)))[0]
    if not scales:
        raise InputError(f"{path}: the calibration cache holds no scales")
    return CalibrationCache(header[1], header[2], scales)


def write_calibration(path: PathLike, scales: Mapping[str, float]) -> None:
    lines = [f"{name}: {struct.pack('>f', scale).hex()}" for name, scale in scales.items()]
    write_file(path, "\n".join([_OUR_HEADER, *lines, ""]))
