"""NumPy's .npy files, checked before any memory is taken and never unpickled."""

from __future__ import annotations

import io
import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from trtdebug.errors import InputError
from trtdebug.model.spec import check_size
from trtdebug.tensors.entries import Record, ShapedValues, unnamed_record
from trtdebug.text import shape_text

MAGIC = b"\x93NUMPY"
ZIP_MAGIC = b"PK"
MAX_HEADER_BYTES = 1 << 14  # NumPy refuses a longer one
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError)
_HEADER_PARSERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
    (3, 0): np.lib.format.read_array_header_2_0,  # differs only in the field names of structured types
}


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_header(stream: IO[bytes], size: int, what: object) -> Header:
    """The header of a .npy of at most `size` bytes. The stream is left where the values start."""
    try:
        parse = _HEADER_PARSERS[np.lib.format.read_magic(stream)]
        header = Header(*parse(stream))
    except (ValueError, KeyError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise InputError(
            f"{what}: has no readable .npy header", "if it holds only the values (tofile), name it .raw"
        ) from error
    if header.dtype.hasobject:
        raise InputError(
            f"{what}: holds pickled Python objects, which are never loaded",
            "save each array on its own, or several with np.savez(file, name=array, ...)",
        )
    if header.dtype.kind not in "biuf":
        raise InputError(f"{what}: holds {header.dtype} values, not real numbers", "save it as float32")
    check_size(str(what), header.shape)
    if stream.tell() + header.nbytes > size:
        raise InputError(
            f"{what}: is cut short: {shape_text(header.shape)} {header.dtype} takes {header.nbytes:,} bytes, "
            f"and {size - stream.tell():,} are there"
        )
    return header


def header_bytes(shape: tuple[int, ...], dtype: np.dtype) -> bytes:
    """What goes before values in C order to make a .npy."""
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def load_stream(stream: IO[bytes], size: int, what: object) -> np.ndarray:
    read_header(stream, size, what)
    stream.seek(0)
    return native(np.lib.format.read_array(stream, allow_pickle=False))


def load_npy(path: Path) -> np.ndarray:
    with path.open("rb") as stream:
        return load_stream(stream, path.stat().st_size, path)


def read_npy(path: Path) -> list[Record]:
    with path.open("rb") as stream:
        read_header(stream, path.stat().st_size, path)
    return [unnamed_record(path, "npy", ShapedValues(lambda: load_npy(path)))]


def native(values: np.ndarray) -> np.ndarray:
    """In C order and this machine's byte order."""
    return np.require(values, values.dtype.newbyteorder("="), ["C", "A"])
