"""A buffer that an application saved, and the types that its bytes may really hold."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault

_TYPES = tuple(map(np.dtype, ("u1", "i1", "f2", "i2", "f4", "i4", "f8", "i8")))
_FP16_ROUNDING = 2.0**-11
_WILD, _TINY = 1e6, 1e-20  # no picture has values beyond these, and misread bytes have many
_SAMPLE = 1 << 15
_SMOOTH = 0.6  # photos give under 0.3, and the bytes of another type about 1


@dataclass(frozen=True)
class Dump:
    """What an application saved. Unless it is `typed` by a header, the values are raw bytes.

    A stored value x lies within max(absolute, relative * |x|) of what was in memory. `as_uploaded` says that
    the header's type is that of an array which the application would copy to the engine as it is.
    """

    values: np.ndarray
    typed: bool = True
    relative: float = 0.0
    absolute: float = 0.0
    as_uploaded: bool = False

    def as_bound(self, dtype: np.dtype) -> np.ndarray:
        """The flat values, as whoever expects `dtype` gets them."""
        return self.values.reshape(-1) if self.typed else reinterpreted(self.values, dtype)

    def slot(self, slot: int, slots: int) -> Dump:
        """One of `slots` equal parts. A buffer that does not divide has only a first, which is all of it."""
        if slots == 1 or self.values.size % (slots if self.typed else 8 * slots):
            return self
        shaped = self.values.ndim > 1 and len(self.values) == slots
        return replace(self, values=(self.values if shaped else self.values.reshape(slots, -1))[slot])

    def like(self, expected: np.ndarray) -> np.ndarray:
        """In the shape of `expected` if it can be, and equal to it where printing explains the gap."""
        values = self.values if self.typed else self.as_bound(expected.dtype)
        sides = [[side for side in array.shape if side != 1] for array in (values, expected)]
        if values.size != expected.size or (len(sides[0]) > 1 and sides[0] != sides[1]):
            return values
        values = values.reshape(expected.shape)
        if not (self.relative or self.absolute) or expected.dtype.kind != "f":
            return values
        printing = np.maximum(np.abs(values) * self.relative, self.absolute) * 1.001
        return np.where(np.abs(values - expected) <= printing, expected, values)

    def slack(self, values: np.ndarray) -> np.ndarray:
        """How far printing, or a stay in FP16, may have moved each value."""
        return np.maximum(np.abs(values) * max(self.relative, _FP16_ROUNDING), self.absolute)


@dataclass(frozen=True)
class Reading:
    """Flat float32 values, NaN where they are junk.

    `written` is their real type, if that is the wrong one.
    """

    values: np.ndarray
    written: np.dtype | None = None

    @property
    def live(self) -> int:
        """Where the run of equal values at the end starts."""
        changes = self.values[::-1] != self.values[-1:]
        return self.values.size - int(changes.argmax()) if changes.any() else 0


def reinterpreted(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    return data[: data.size // dtype.itemsize * dtype.itemsize].view(dtype)


def sized(values: np.ndarray, size: int) -> np.ndarray:
    """What a zeroed buffer of `size` values holds after these were copied to it."""
    return np.pad(values[:size], (0, max(size - values.size, 0)))


def other_types(dump: Dump, dtype: np.dtype) -> list[np.dtype]:
    """Printed digits have lost the bits that another type would need."""
    held = dump.values.dtype if dump.typed else dtype
    return [] if dump.relative > 1e-7 or dump.absolute else [other for other in _TYPES if other != held]


def picture_readings(dump: Dump, dtype: np.dtype) -> list[Reading]:
    """The likeliest first. A wider type than the true one also looks smooth, and a narrower one does not."""
    declared = Reading(tamed(dump.as_bound(dtype)))
    size = dump.values.dtype.itemsize if dump.typed else dtype.itemsize
    smooth = is_smooth(declared.values)
    found = []
    for other in other_types(dump, dtype):
        values = reinterpreted(dump.values, other)
        if (other.itemsize < size or not smooth) and other != np.int16 and is_smooth(values):
            found.append(Reading(tamed(values), other))
    readings = [declared, *found[:2]] if smooth and not found else [*found[:2], declared]
    # A grainy picture is smooth in no type. Of the two usual mistakes, FP16 fills only half of the buffer.
    if size == 4 and dump.values.size and not (found or smooth):
        usual = np.dtype("f2" if 2 * declared.live <= declared.values.size else "f8")
        readings.append(Reading(tamed(reinterpreted(dump.values, usual)), usual))
    return [reading for reading in readings if reading.values.size]


def tamed(values: np.ndarray) -> np.ndarray:
    """As float32, with NaN in place of junk."""
    with np.errstate(all="ignore"):
        floats = values.astype(np.float32)
        size = np.abs(floats)
        floats[~(size < _WILD) | ((size < _TINY) & (values != 0))] = np.nan
    return floats


def dtype_fault(written: np.dtype, wanted: np.dtype, side: str = "input") -> Fault:
    details = {
        "dtype": written.name,
        "expected_dtype": wanted.name,
        "code": fixes.dtype(written, wanted, side),
    }
    if side != "input":
        evidence = f"the bytes are the right {written} values, and they are read as {wanted}"
        return Fault("dtype", evidence, f"read the output as {written}, the type of its binding", details)
    why = "; arithmetic with a list or an integer image makes float64" if written == np.float64 else ""
    evidence = f"the buffer holds {written} values, and the engine reads it as {wanted}"
    return Fault("dtype", evidence, f"convert to {wanted} just before the upload{why}", details)


def is_smooth(values: np.ndarray) -> bool:
    """Whether neighbours are alike, in planes or in interleaved pixels. The tail may be junk."""
    for start in (values.size // 8, values.size * 3 // 8):
        piece = tamed(values[start : start + min(_SAMPLE, max(values.size // 8, 512))])
        known = piece[~np.isnan(piece)]
        if known.size <= max(0.6 * piece.size, 8):
            return False
        spread = np.abs(known - np.median(known)).mean()
        if spread:
            return bool(min(np.abs(known[lag:] - known[:-lag]).mean() for lag in (1, 3)) < _SMOOTH * spread)
    return False
