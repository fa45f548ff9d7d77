"""Writes the JSON that Polygraphy's --load-inputs and --load-outputs read, one tensor at a time."""

from __future__ import annotations

import json
from typing import IO, Iterable, NamedTuple

import numpy as np

from trtdebug.tensors.npy import header_bytes

_CHUNK = 3 << 18  # pieces of base64 can be joined only at multiples of 3 bytes


class _Wrappers(NamedTuple):
    """The JSON that stands before and after each part."""

    file: tuple[bytes, bytes]
    iteration: tuple[bytes, bytes]
    array: tuple[bytes, bytes]


_INPUTS = _Wrappers(file=(b"[", b"]\n"), iteration=(b"\n{", b"}"), array=(b"", b""))
_RESULTS = _Wrappers(
    file=(b'{"lst": [["trtdebug", [', b']]], "polygraphy_class": "RunResults"}\n'),
    iteration=(
        b'\n{"outputs": {',
        b'}, "runtime": 0.0, "runner_name": "trtdebug", "polygraphy_class": "IterationResult"}',
    ),
    array=(b'{"values": ', b', "polygraphy_class": "LazyArray"}'),
)


class PolygraphyWriter:
    """Writes a file of inputs, or with `results` one of outputs."""

    def __init__(self, stream: IO[bytes], results: bool) -> None:
        self._stream, self._wrappers = stream, _RESULTS if results else _INPUTS
        self._comma = b""
        stream.write(self._wrappers.file[0])

    def add_iteration(self, tensors: Iterable[tuple[str, np.ndarray]]) -> None:
        write, (_, iteration, array) = self._stream.write, self._wrappers
        write(self._comma + iteration[0])
        for place, (name, values) in enumerate(tensors):
            write((b",\n" if place else b"\n") + json.dumps(name).encode() + b": " + array[0])
            _write_array(self._stream, values)
            write(array[1])
        write(iteration[1])
        self._comma = b","

    def finish(self) -> None:
        self._stream.write(self._wrappers.file[1])


def _write_array(stream: IO[bytes], values: np.ndarray) -> None:
    """One array as Polygraphy encodes it: a .npy in base64."""
    import pybase64

    data = values.reshape(-1).view(np.uint8)
    header = header_bytes(values.shape, values.dtype)
    filler = -len(header) % 3
    stream.write(b'{"array": "' + pybase64.b64encode(header + data[:filler].tobytes()))
    for start in range(filler, len(data), _CHUNK):
        stream.write(pybase64.b64encode(data[start : start + _CHUNK].data))
    stream.write(b'", "polygraphy_class": "ndarray"}')
