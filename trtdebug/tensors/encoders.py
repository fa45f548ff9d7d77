"""Writes one tensor as a .npy, raw or text file."""

from __future__ import annotations

from typing import IO

import numpy as np

from trtdebug.tensors.npy import header_bytes

_TEXT_CHUNK = 1 << 16


def write_raw(stream: IO[bytes], values: np.ndarray) -> None:
    stream.write(values.reshape(-1).view(np.uint8).data)


def write_npy(stream: IO[bytes], values: np.ndarray) -> None:
    stream.write(header_bytes(values.shape, values.dtype))
    write_raw(stream, values)


def write_text(stream: IO[bytes], values: np.ndarray) -> None:
    """One number a line, which C++ streams and np.loadtxt both read, with the digits to give it back."""
    # Exponent form keeps trailing zeros, from which a reader can tell that 0.5 was not rounded.
    float_line = b"%.8e\n" if values.itemsize <= 4 else b"%.16e\n"
    line = float_line if values.dtype.kind == "f" else b"%d\n"
    flat = values.reshape(-1)
    for start in range(0, flat.size, _TEXT_CHUNK):
        numbers = tuple(flat[start : start + _TEXT_CHUNK].tolist())
        stream.write(line * len(numbers) % numbers)


# For each format with one file to a tensor: the suffix and the writer.
ENCODERS = {
    "npy": (".npy", write_npy),
    "raw": (".raw", write_raw),
    "trtexec": (".raw", write_raw),
    "text": (".txt", write_text),
}
