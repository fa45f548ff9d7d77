"""The structure of a JSON file of tensors, read without the gigabytes of values inside it.

`json.load` would hold the whole file in memory. So each tensor's values, its payload, are skipped, and only
what remains goes to `json`.
"""

from __future__ import annotations

import base64
import io
import json
import re
import sys
from pathlib import Path
from typing import IO, Any, NamedTuple

from trtdebug.errors import InputError
from trtdebug.tensors import npy

MAX_OUTLINE_BYTES = 256 << 20  # Polygraphy spends 250 bytes on a tensor, so this is a million of them

# Polygraphy's payloads are strings, and trtexec's are lists of numbers.
PAYLOAD_START = re.compile(rb'"(?:array|tensor)"\s{0,64}:\s{0,64}"|"values"\s{0,64}:\s{0,64}\[')
_OVERLAP = 160  # longer than any match of PAYLOAD_START
_WINDOW = 4096
_CHUNK = 1 << 20
_SPAN_KEY = "\0span"  # marks the object that stands in for a payload


class Span(NamedTuple):
    """Where a payload lies in the file, without its quotes or brackets."""

    start: int
    end: int

    def read(self, path: Path) -> bytes:
        with path.open("rb") as stream:
            stream.seek(self.start)
            return stream.read(self.end - self.start)


def outline(path: Path) -> Any:
    """The document, with a `Span` in place of each payload."""
    with path.open("rb", buffering=0) as stream:
        text = _without_payloads(stream, path)
    try:
        return json.loads(text.decode("utf-8-sig"), object_hook=_span_or_object)
    except json.JSONDecodeError as error:
        place = repr(error.doc[error.pos :][:20]) if error.doc[error.pos :].strip() else "the end"
        raise InputError(f"{path}: is cut short or is not JSON: {error.msg} at {place}") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: is not JSON in UTF-8") from error


def _span_or_object(item: dict[str, Any]) -> Any:
    return Span(*item[_SPAN_KEY]) if _SPAN_KEY in item else item


def _without_payloads(stream: IO[bytes], path: Path) -> bytearray:
    text, position = bytearray(), 0
    while len(text) < MAX_OUTLINE_BYTES:
        stream.seek(position)
        window = stream.read(_WINDOW)
        found = PAYLOAD_START.search(window)
        if found:
            start = position + found.end()
            end = _payload_end(stream, start, found[0][-1:], path)
            text += window[: found.end() - 1] + json.dumps({_SPAN_KEY: [start, end]}).encode()
            position = end + 1
        elif len(window) < _WINDOW:
            return text + window
        else:
            text += window[:-_OVERLAP]
            position += _WINDOW - _OVERLAP
    raise InputError(f"{path}: has over {MAX_OUTLINE_BYTES >> 20} MiB of JSON that is not tensor values")


def _payload_end(stream: IO[bytes], start: int, opening: bytes, path: Path) -> int:
    """Where the string or the flat list that `opening` began is closed."""
    if opening == b'"' and (end := _predicted_end(stream, start)):
        return end
    stream.seek(start)
    position, size, escaped = start, _WINDOW, b""
    while chunk := stream.read(size):
        # Escapes are blanked out, including one whose backslash ended the chunk before.
        plain = (escaped + chunk).replace(b"\\\\", b"__").replace(b'\\"', b"__")[len(escaped) :]
        place = plain.find(b'"' if opening == b'"' else b"]")
        if place >= 0:
            return position + place
        position, size = position + len(chunk), min(2 * size, _CHUNK)
        escaped = b"\\" if plain.endswith(b"\\") else b""
    raise InputError(f"{path}: is cut short in the middle of a tensor")


def _predicted_end(stream: IO[bytes], start: int) -> int:
    """A base64 .npy states its own length in its first bytes, so the rest need not be read. Else 0."""
    stream.seek(start)
    try:
        head = io.BytesIO(base64.b64decode(stream.read(512).partition(b'"')[0], validate=True))
        size = npy.read_header(head, sys.maxsize, "").nbytes + head.tell()
    except (ValueError, InputError):
        return 0
    end = start + (size + 2) // 3 * 4
    stream.seek(end)
    return end if stream.read(1) == b'"' else 0
