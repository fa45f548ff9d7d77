"""Stacks a type, an arrangement and a change of values to turn the right tensor into the observed one."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Iterator, Mapping

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.reading import (
    Dump,
    dtype_fault,
    is_smooth,
    other_types,
    reinterpreted,
    tamed,
)
from trtdebug.causes.application.tail import tail_fault
from trtdebug.causes.application.tensor.likeness import Likeness, is_dead, is_largely_infinite
from trtdebug.causes.application.tensor.order import likely_arrangements, pitch_fault, shift_fault
from trtdebug.causes.application.tensor.scaling import cast_fault, clamp_fault, gain_fault
from trtdebug.causes.application.tensor.slots import slot_fault
from trtdebug.causes.application.tensor.values import activation_fault
from trtdebug.judge.metrics import norm
from trtdebug.text import shape_text

_MOST_SLOTS = 128
_LARGE = 1 << 16  # values of a picture, past which only the types that leave it smooth are worth a search
_LEAST_JUNK = 32  # values


@dataclass
class TensorSearch:
    """`side` is "input" or "output". `others` holds the right tensors of other frames, by their names.

    A gain nearer to 1 than `least_gain` is not named: a faulty layer can make one.
    """

    expected: np.ndarray
    dump: Dump
    budget: float
    side: str = "output"
    others: Mapping[str, np.ndarray] = field(default_factory=dict)
    least_gain: float = 0.0

    def faults(self) -> list[Fault]:
        """Empty if nothing known gives the dump."""
        if not self.expected.size or not self.dump.values.size or not np.isfinite(self.expected).all():
            return []
        self._likeness = Likeness(self.budget, self.dump)
        want = np.atleast_1d(self.expected).astype(np.float32)
        with np.errstate(all="ignore"):
            fault = self._unchanged_values(want)
            found = [fault] if fault else self._likeliest(self._stacked(want))
        for fault in found:
            if fault.cause == "shift":
                fault.details["code"] = fixes.copy(self.side)
        return found

    @staticmethod
    def _likeliest(stacks: Iterator[list[Fault]]) -> list[Fault]:
        """The first, unless it is a doubtful tail: other orders of the axes also start with right values."""
        first = next(stacks, [])
        if first and not first[-1].sure and "tail" in first[-1].details:
            return next((stack for stack in stacks if stack[-1].sure), first)
        return first

    def _unchanged_values(self, want: np.ndarray) -> Fault | None:
        """An empty buffer, the right values in another shape, or another frame's."""
        got = self.dump.as_bound(self.expected.dtype)
        if is_dead(got) and not is_dead(want):
            evidence = (
                f"every value is {got[0]:g}: the buffer was never written, or read before the run ended"
            )
            fix = (
                "check the result of the enqueue and of each copy, and synchronise the stream before reading"
            )
            return Fault("stale-buffer", evidence, fix, {"code": fixes.copy(self.side)}, sure=False)
        if self._likeness.matches(want, got):
            shape = self.dump.values.shape
            if self.dump.like(want).shape == want.shape:
                return None
            evidence = (
                f"the right values are viewed as {shape_text(shape)}, and they are {shape_text(want.shape)}"
            )
            fix = f"reshape to {want.shape}, and transpose from there"
            return Fault("layout", evidence, fix, {"shape": list(shape)})
        frame = self._frame_with(got)
        if not frame:
            return None
        fix = "synchronise the stream before reading, and copy each result out of the reused buffer"
        details = {"frame": frame, "code": fixes.read_back()}
        sure = self._likeness.proves(self.others[frame], got)
        return Fault("stale-buffer", f"these are the values of {frame}", fix, details, sure=sure)

    def _frame_with(self, values: np.ndarray, start: int = 0) -> str:
        """The name of another frame that has these values from `start` on, if there is one."""
        frames = self.others.items()
        return next((name for name, x in frames if self._likeness.matches(x.reshape(-1)[start:], values)), "")

    def _stacked(self, want: np.ndarray) -> Iterator[list[Fault]]:
        for got, types in self._readings(want):
            for arranged, moved in likely_arrangements(want, got):
                rest = self._last_step(np.ascontiguousarray(arranged), got, bool(types), bool(moved))
                if rest is None or not (types or moved or rest):
                    continue
                if moved and rest and not types and self._is_near(want, got):  # the steps undo each other
                    continue
                if moved and rest and "tail" in rest[0].details and self._ends_right(want, got):
                    continue
                size = min(got.size, want.size)
                if rest:
                    sure = rest[0].sure
                else:
                    sure = not moved or self._likeness.proves(arranged.reshape(-1)[:size], got[:size])
                yield [replace(fault, sure=sure) for fault in (*types, moved, *rest) if fault]
            itemsize = self.expected.dtype.itemsize
            moved = pitch_fault(want, got, self._likeness, itemsize) or shift_fault(want, got, self._likeness)
            if moved:
                yield [*types, moved]

    def _is_near(self, want: np.ndarray, got: np.ndarray) -> bool:
        return self._likeness.matches(want, got, 3 * self.budget)

    def _ends_right(self, want: np.ndarray, got: np.ndarray) -> bool:
        """If so, only a part was rearranged, and the rest is not a tail that was never copied."""
        end = want.reshape(-1)[-max(want.size // 4, 1) :]
        return got.size == want.size and not is_dead(end) and self._likeness.matches(end, got[-end.size :])

    def _readings(self, want: np.ndarray) -> Iterator[tuple[np.ndarray, list[Fault]]]:
        """As declared, and as each other type whose first values have a likely size."""
        dtype, largest = self.expected.dtype, float(np.abs(want).max())
        held = self.dump.values.dtype if self.dump.typed else dtype
        declared = self.dump.as_bound(dtype)
        if declared.size:
            yield declared.astype(np.float32), []
        others = sorted(
            other_types(self.dump, dtype), key=lambda other: (other != dtype, other.kind != dtype.kind)
        )
        smooth = self.side == "input" and want.size > _LARGE and is_smooth(want.reshape(-1))
        for other in others:
            values = reinterpreted(self.dump.values, other)
            start = tamed(values[: max(min(values.size, want.size) // 4, 2)])
            likely = values.size and 0 < np.abs(start).max() <= 1.1 * largest + 1
            if likely and (not smooth or is_smooth(values)):
                yield values.astype(np.float32), [dtype_fault(other, held, self.side)]
        # Bytes that were read as another type and then converted, as a text dump or a list has them.
        for wrong in map(np.dtype, ("i4", "f4", "f2")):
            cast = declared.astype(wrong)
            if wrong not in (held, dtype) and (cast == declared).all() and cast.nbytes >= dtype.itemsize:
                yield reinterpreted(cast, dtype).astype(np.float32), [dtype_fault(dtype, wrong, self.side)]

    def _last_step(self, want: np.ndarray, got: np.ndarray, retyped: bool, moved: bool) -> list[Fault] | None:
        """What still separates them, which may be nothing. None if that is not known."""
        size = min(got.size, want.size)
        # With a wider type, only part of the values fit into the buffer.
        enough = size == want.size or (retyped and size >= want.size // 4)
        start = want.reshape(-1)[:size]
        if enough and start.any() and self._likeness.matches(start, got[:size]):  # any tiny junk is near 0
            return []
        fault = None
        if size == want.size:
            shaped = got[:size].reshape(want.shape)
            fault = None if moved else self._slots(want, shaped)
            fault = fault or self._changed_values(want, shaped)
        fault = fault or self._cut(want.reshape(-1), got[:size])
        return [fault] if fault else None

    def _changed_values(self, want: np.ndarray, got: np.ndarray) -> Fault | None:
        if not np.isfinite(got).all() or not np.ptp(got) or not np.ptp(want):
            return None
        return (
            activation_fault(want, got, self._likeness)
            or clamp_fault(want, got, self._likeness)
            or cast_fault(want, got)
            or gain_fault(want, got, self._likeness, self.least_gain)
        )

    def _slots(self, want: np.ndarray, got: np.ndarray) -> Fault | None:
        colour_planes = want.ndim == 3 and len(want) == 3
        if want.ndim < 2 or not 1 < len(want) <= _MOST_SLOTS or colour_planes:
            return None
        slots = range(len(want))
        holders = [
            next((held for held in (slot, *slots) if self._likeness.matches(want[held], got[slot])), None)
            for slot in slots
        ]
        strays = [slot for slot in slots if holders[slot] is None]
        if any(self._is_partly_right(want[slot], got[slot]) for slot in strays):
            return None
        if len(want) > 4 and strays and 4 * strays[0] == len(want):  # a size that lacks sizeof(float)
            return None
        fault = slot_fault(holders, got[strays].reshape(-1))
        if fault and strays:
            fault.sure &= _is_surely_lost(got[strays])
        return fault

    def _is_partly_right(self, want: np.ndarray, got: np.ndarray) -> bool:
        return (
            self._right_values(want.reshape(-1), got.reshape(-1)) > 2 or self._likeness.error(want, got) < 0.2
        )

    def _right_values(self, want: np.ndarray, got: np.ndarray) -> int:
        """The length of the start that agrees."""
        typical = norm(want) / np.sqrt(want.size)
        limit = 3 * self.budget * (np.abs(want) + np.float32(typical)) + self.dump.absolute
        wrong = ~(np.abs(want - got) <= limit)
        if not self.dump.absolute:  # only printing rounds a small value to exactly 0
            wrong |= (got == 0) & (np.abs(want) > 1e-6)
        if not wrong.any():
            return want.size
        # Where wrong values start to be more than one in nine.
        cut = int(np.argmin(np.concatenate([[0], np.cumsum(np.where(wrong, 8, -1))])))
        return cut if self._likeness.matches(want[:cut], got[:cut]) and not is_dead(want[:cut]) else 0

    def _cut(self, want: np.ndarray, got: np.ndarray) -> Fault | None:
        cut = self._right_values(want[: got.size], got)
        live = got.size - int(
            np.argmax(got[::-1] != got[-1])
        )  # where a run of equal values at the end starts
        if live < min(cut, got.size - 1) and self._likeness.matches(want[:live], got[:live]):
            cut = live
        tail, right = got[cut:], want[cut : got.size]
        if cut < max(2, want.size // 50) or cut == want.size or cut < got.size < want.size:
            return None
        frame = self._frame_with(tail, cut)
        if is_largely_infinite(tail):
            return None
        if not tail.size:
            return tail_fault(tail, cut, want.size, self.side)
        # A tail that is near the right one, or wrong only here and there, was computed and not lost.
        lost = is_dead(tail) or not np.median(np.abs(tail - right)) <= 0.05 * np.median(np.abs(right))
        if not frame and (not lost or tail.size < 2):
            return None
        fault = tail_fault(tail, cut, want.size, self.side, frame)
        fault.sure &= self._likeness.proves(want[:cut], got[:cut]) and (bool(frame) or _is_surely_lost(tail))
        return fault


def _is_surely_lost(values: np.ndarray) -> bool:
    """Junk cannot be replayed, and a few values of it may as well have been miscomputed."""
    return is_dead(values) or values.size >= _LEAST_JUNK
