"""Where the fields of a protobuf message lie, so that large ones can be left in their file."""

from __future__ import annotations

import mmap
from typing import Iterator, NamedTuple

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5  # the wire types, in the low three bits of a field's tag
_LONGEST_VARINT = 10


class Field(NamedTuple):
    number: int
    start: int
    body: int  # where the value starts, after the tag and any length
    end: int
    is_bytes: bool  # a message, a string or packed numbers


def fields(data: bytes | mmap.mmap, start: int, end: int) -> Iterator[Field]:
    """The fields of the message in `data[start:end]`. Raises ValueError if it is not one."""
    while start < end:
        tag, body = _varint(data, start, end)
        number, kind = tag >> 3, tag & 7
        if kind == _VARINT:
            stop = _varint(data, body, end)[1]
        elif kind == _BYTES:
            length, body = _varint(data, body, end)
            stop = body + length
        elif kind in (_FIXED64, _FIXED32):
            stop = body + (8 if kind == _FIXED64 else 4)
        else:
            raise ValueError(f"no protobuf field starts at byte {start}")
        if stop > end or number == 0:
            raise ValueError(f"the field at byte {start} is incomplete")
        yield Field(number, start, body, stop, kind == _BYTES)
        start = stop


def field_head(number: int, length: int) -> bytes:
    """The bytes that go before a message or a string of `length` bytes."""
    head = bytearray()
    for value in (number << 3 | _BYTES, length):
        while value > 127:
            head.append(value & 127 | 128)
            value >>= 7
        head.append(value)
    return bytes(head)


def _varint(data: bytes | mmap.mmap, start: int, end: int) -> tuple[int, int]:
    """The number at `start`, and where it ends. Each byte gives seven bits, and says if more follow."""
    value = 0
    for position in range(start, min(start + _LONGEST_VARINT, end)):
        value |= (data[position] & 127) << (7 * (position - start))
        if data[position] < 128:
            return value, position + 1
    raise ValueError(f"the number at byte {start} is incomplete")
