"""Reads numbers from text as people print them, and works out how much the printing rounded them."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, NamedTuple

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import read_text
from trtdebug.model.spec import TensorSpec
from trtdebug.tensors.entries import Rounding, Split, StoredValues, file_stamp
from trtdebug.tensors.headerless import ShapeError, fit_shape

MAX_BYTES = 512 << 20  # a 4K image printed with 9 digits is 330 MB
_CHUNK = 1 << 20
_SAMPLE_SIZE = 500  # numbers per chunk whose digits are counted
_LEAST_SHARE_OF_NUMBERS = 0.8  # below 1, so that a dump with a bad line gets a message and is not skipped

_SEPARATORS = b',;[](){}"\t'
_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
_PLAIN_BYTES = b"0123456789+-.eE \n\r" + _SEPARATORS
_NUMBER = re.compile(rb"[-+]?(?:(\d*)(?:\.(\d*))?(?:e([-+]?\d{1,4}))?|nan|inf|infinity)", re.IGNORECASE)
_EMPTY_FIELD = re.compile(rb"[,\n][ \t]{0,20},(?=[ \t,]{0,99}[-+.\d])")
_SPACE = re.compile(rb"\s")

# What surrounds the numbers, and what replaces it. Line ends stay, so that messages can name the line.
_CLEAN_UPS = [
    (re.compile(pattern, re.MULTILINE), plain)
    for pattern, plain in {
        rb"\xc2\xa0": b" ",  # a no-break space, from a web page
        rb"1\.#INF0*": b"inf",  # Microsoft's C library
        rb"1\.#(?:QNAN|SNAN|IND)0*|nan\(\w{0,9}\)": b"nan",
        rb"(?:#(?!N/A|[A-Z/0]{3,6}[!?])|//).*": b"",  # a comment, but not a spreadsheet's #DIV/0!
        # The repr of a NumPy or PyTorch tensor.
        rb"(?:dtype|device|grad_fn|requires_grad)=[^ ,)\n]*|(?:shape|size)=\([\d, ]{0,99}\)": b"",
        rb"(?:np\.\w{1,9}|array|tensor)\(": b"[",
        rb"^ {0,20}(?:\d{1,10} ?:|\w{0,99}(?:\[\d{1,10}\]){1,8} ?[:=])": b"",  # `12: 0.5`, `out[12] = 0.5`
        # One title, unless it introduces a shape, whose numbers would pass for values.
        rb"\A(\s*)(?!(?i:\w*(?:shape|size|dim)))[A-Za-z_/][\w /.-]{0,99}(?::0)?[:=]": rb"\1",
        rb"f(?<=[\d.]f)\b": b"",  # C's 1.5f
        rb"[Tt]rue": b"1",
        rb"[Ff]alse": b"0",
    }.items()
]


class Numbers(NamedTuple):
    values: np.ndarray  # float64, or int64 if all are written as integers
    rounding: Rounding


def looks_like_numbers(start: str) -> bool:
    words = _cleaned(start.encode()).translate(_TO_SPACES).split()
    numbers = sum(_is_number(word) or word == b"..." for word in words)
    return numbers > _LEAST_SHARE_OF_NUMBERS * len(words)


def parse(text: bytes, what: object) -> Numbers:
    """The numbers in `text`, flat."""
    is_plain = not text.translate(None, _PLAIN_BYTES).replace(b"nan", b"").replace(b"inf", b"")
    text = text if is_plain else _cleaned(text)  # which is slow
    _refuse_ambiguity(text, what)
    text = text.translate(_TO_SPACES)
    # Only a float can hold -0.
    integers = not text.translate(None, b"0123456789+- \n\r") and not re.search(rb"-0\b", text)
    convert, dtype = (int, np.int64) if integers else (float, np.float64)
    parts, sample = [], set()
    for start, chunk in _chunks(text):
        words = chunk.split()
        try:
            if b"_" in chunk:  # Python reads 1_000 as a number
                raise ValueError
            parts.append(np.fromiter(map(convert, words), dtype))
        except (ValueError, OverflowError):
            raise _bad_word(text, start, what) from None
        if not integers:
            sample.update(_sample(words))
    return Numbers(np.concatenate(parts), _rounding(sample))


def in_spec_type(values: np.ndarray, spec: TensorSpec | None) -> np.ndarray:
    """A copy in the spec's type, or in float32 without one, unless that would change more than rounding."""
    dtype = np.dtype(np.float32 if spec is None else spec.dtype)
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        if dtype.kind == "f" and (spec is not None or values.dtype.kind == "f"):
            kept = np.array_equal(np.isinf(cast), np.isinf(values))
        else:
            kept = np.array_equal(cast.astype(values.dtype), values)
    return cast if kept else values.copy()


@dataclass(frozen=True)
class PrintedValues(StoredValues):
    """A text file of numbers, for one frame or several."""

    path: Path

    def split(self, spec: TensorSpec | None) -> Split:
        if spec is None:
            return Split(1, lambda _: self.whole())
        count = self._numbers().values.size
        try:
            frames, shape = fit_shape(count, spec)
        except ShapeError as error:
            problem, fix = error.args
            return Split(1, lambda _: self.whole(), f"holds {count:,} numbers, but {problem}", fix)

        def read(index: int) -> np.ndarray:
            return in_spec_type(self._numbers().values.reshape(frames, -1)[index], spec).reshape(shape)

        return Split(frames, read)

    def rounding(self) -> Rounding:
        return self._numbers().rounding

    def whole(self) -> np.ndarray:
        """In float32 if the numbers have at most its nine digits, or if that loses nothing."""
        values, (relative, absolute) = self._numbers()
        single = in_spec_type(values, None)
        if relative > 1e-9 or np.allclose(single, values, 2 * relative, 2 * absolute, equal_nan=True):
            return single
        return values.copy()

    def _numbers(self) -> Numbers:
        return _parsed(self.path, file_stamp(self.path))


@functools.lru_cache(maxsize=2)
def _parsed(path: Path, _stamp: object) -> Numbers:
    """Kept, because each frame of a file would otherwise parse all of it. Two files serve a diff."""
    numbers = parse(read_text(path, MAX_BYTES).encode(), path)
    if not numbers.values.size:
        raise InputError(f"{path}: holds no numbers")
    return numbers


def _cleaned(text: bytes) -> bytes:
    for pattern, plain in _CLEAN_UPS:
        text = pattern.sub(plain, text)
    return text


def _refuse_ambiguity(text: bytes, what: object) -> None:
    if b"..." in text:
        raise InputError(
            f"{what}: line {_line(text, text.index(b'...'))} has '...' where the print left values out",
            "save the tensor with np.save, or with np.savetxt(file, x.ravel())",
        )
    if bracketed := re.search(rb"\([\d.,]{1,30}\d\)", text):
        problem = f"line {_line(text, bracketed.start())} has {bracketed[0].decode()}, which may be negative"
        raise InputError(f"{what}: {problem}", "write it with a minus sign, or without brackets")
    if b"," in text:
        _refuse_doubtful_commas(text, what)


def _refuse_doubtful_commas(text: bytes, what: object) -> None:
    if gap := _EMPTY_FIELD.search(b"\n" + text):
        problem = f"line {_line(text, gap.start())} has an empty field"
        raise InputError(f"{what}: {problem}", "fill in or remove it")
    if b"[" in text or b"{" in text:  # a program's list, whose commas separate
        return
    comma = re.search(rb",\d(?<=\d,\d)", text)  # between digits; starting with the comma is far faster
    if not comma:
        return
    only_pairs = b"." not in text and not re.search(rb",[-+\deE]+,", text)  # as in 0,5 0,25
    if only_pairs or re.search(rb'[;\t"][-+]?[\d.]{1,20},\d', text):  # as in 0,5;0,25 or "1,234.5"
        raise InputError(
            f"{what}: on line {_line(text, comma.start())} a comma may be inside a number or between two",
            "write decimals with a point and no thousands separator, or put a space after each comma",
        )


def _chunks(text: bytes) -> Iterator[tuple[int, bytes]]:
    """Pieces that end between numbers. A list of all the words would take 50 bytes for each."""
    start = 0
    while True:
        space = _SPACE.search(text, start + _CHUNK)
        yield start, text[start : space.start() if space else None]
        if not space:
            return
        start = space.start()


def _sample(words: list[bytes]) -> list[bytes]:
    """Distinct words from all over the list, so that a flat background does not crowd out the others."""
    spread = words[:: len(words) // (20 * _SAMPLE_SIZE) + 1]
    distinct = list(dict.fromkeys(spread))
    return distinct[:: len(distinct) // _SAMPLE_SIZE + 1]


def _is_number(word: bytes) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return b"_" not in word


def _bad_word(text: bytes, start: int, what: object) -> InputError:
    for word in re.compile(rb"\S+").finditer(text, start, start + 2 * _CHUNK):
        if not _is_number(word[0]):
            shown = word[0][:40].decode(errors="replace")
            return InputError(
                f"{what}: line {_line(text, word.start())} has {shown!r}, which is not a number",
                "remove it, or start its line with #",
            )
    return InputError(f"{what}: holds an integer that does not fit in 64 bits")


def _line(text: bytes, offset: int) -> int:
    return text.count(b"\n", 0, offset) + 1


def _rounding(words: set[bytes]) -> Rounding:
    """Printers keep a number of decimals (%.4f) or of digits (%g, cout). Trailing zeros may be left off."""
    places, digits, exponents = set(), 0, False
    for found in filter(None, map(_NUMBER.fullmatch, words)):
        whole, decimals, exponent = (part or b"" for part in found.groups())
        if whole or decimals:
            places.add(int(exponent or 0) - len(decimals))
            digits = max(digits, len((whole + decimals).lstrip(b"0")))
            exponents |= bool(exponent)
    if not digits or (min(places) >= 0 and not exponents):
        return Rounding()  # whole numbers, such as pixels and labels, lost nothing
    # A few round values say little about the printer, and nobody prints fewer than 3 digits.
    relative = 0.0 if len(places) == 1 and not exponents else 5 * 10.0 ** -max(digits, 3)
    return Rounding(relative, 0.0 if exponents else 0.5 * 10.0 ** min(places))
