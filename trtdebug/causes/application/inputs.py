"""What is wrong with the tensor that an application made for one input, slot by slot and frame by frame."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Callable, Mapping

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.picture.faults import picture_faults
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.reading import Dump, dtype_fault, reinterpreted, tamed
from trtdebug.causes.application.tensor.faults import TensorSearch
from trtdebug.causes.application.tensor.likeness import is_dead, is_largely_infinite, sampled
from trtdebug.causes.application.tensor.slots import slot_fault
from trtdebug.text import shape_text

INPUT_BUDGET = 1e-3  # a stay in FP16 costs 3e-4

_MOST_STRAY_SLOTS = 8  # that are searched for among the other pictures
_MOST_RIVALS = 4  # other slots or frames that one picture is held against
# These move the start of every later slot, so slots cannot be judged apart.
_MOVING_LATER_SLOTS = {"dtype", "row-pitch", "truncated", "stale-buffer"}
_OF_THE_WHOLE_BUFFER = {"batch", "stale-buffer", "dtype", "truncated"}
_PICTURE_CAUSES = (
    "dtype, layout, row-pitch, truncated, shift, rotation, flip, crop, letterbox, "
    "resize, channel-order, color-space, normalization and clipping"
)
TENSOR_CAUSES = (
    "dtype, layout, row-pitch, truncated, shift, flip, batch, activation, normalization and clipping"
)


@dataclass
class RightInput:
    """The right tensor for one input. `scene` gives the picture behind a slot, or None if it has none."""

    tensor: np.ndarray
    scene: Callable[[int], Scene | None] = field(repr=False)

    @property
    def slots(self) -> int:
        scene = self.scene(0)
        return 1 if scene is None else self.tensor.size // scene.values


def input_faults(
    right: RightInput, dump: Dump, others: Mapping[str, RightInput] | None = None
) -> list[Fault]:
    """Empty if the dump is right within rounding. `others` are the other frames that the application saw."""
    wanted, held = right.tensor.dtype, dump.values.dtype
    # An FP16 engine may have an FP16 binding, and TensorRT 8 takes int32 for int64.
    excused = (wanted.name, held.name) in (("float32", "float16"), ("int64", "int32"))
    retyped = []
    if dump.as_uploaded and held != wanted and not excused:
        retyped = [dtype_fault(held, wanted)]
        retyped[0].alone = lambda: reinterpreted(right.tensor.astype(held), wanted)
    if is_same(right.tensor, dump):
        return retyped
    with np.errstate(all="ignore"):
        faults = _InputSearch(right, dump, others or {}).faults()
    return faults if any(fault.cause == "dtype" for fault in faults) else retyped + faults


def is_same(expected: np.ndarray, dump: Dump) -> bool:
    """Whether the engine gets the right values, whatever shape the file gives them."""
    got, want = dump.as_bound(expected.dtype), expected.reshape(-1)
    if got.size != want.size:
        return False
    if expected.dtype.kind != "f":
        return bool((got == want).all())
    want = want.astype(np.float32, copy=False)
    with np.errstate(all="ignore"):
        limit = 2.01 * dump.slack(want) + 1e-6 * np.abs(want).max(initial=0)
        return bool(((np.abs(got - want) <= limit) | (got == want)).all())


def unexplained(expected: np.ndarray, dump: Dump, ruled_out: str, fix: str) -> Fault:
    got = dump.as_bound(expected.dtype)
    if got.size != expected.size:
        held = f"is {shape_text(dump.values.shape)}" if dump.typed else f"has {dump.values.nbytes:,} bytes"
        facts = (
            f"it {held}, where {shape_text(expected.shape)} {expected.dtype} "
            f"({expected.nbytes:,} bytes) is right"
        )
    elif not np.isfinite(got).all():
        facts = f"{np.count_nonzero(~np.isfinite(got)):,} of its {got.size:,} values are NaN or inf"
    else:
        facts = (
            f"its values span {float(got.min()):.3g} to {float(got.max()):.3g}, "
            f"and the right ones {float(expected.min()):.3g} to {float(expected.max()):.3g}"
        )
    details = {"ruled_out": ruled_out.replace(" and ", ", ").split(", ")}
    evidence = f"nothing reproduces it; {facts}\nruled out: {ruled_out}"
    return Fault("unexplained", evidence, fix, details, sure=False)


class _InputSearch:
    def __init__(self, right: RightInput, dump: Dump, others: Mapping[str, RightInput]) -> None:
        self.right, self.dump, self.others = right, dump, others
        self.scene, self.slots = right.scene(0), right.slots
        self.values = dump.as_bound(right.tensor.dtype)

    def faults(self) -> list[Fault]:
        if self.scene is None:
            return self._tensor_faults or self._unexplained(TENSOR_CAUSES)
        arithmetic = self._arithmetic_fault()
        if arithmetic:
            return [arithmetic]
        if self.slots > 1 or self.others or self._was_cast(self.scene):
            plain = self._tensor_faults
            if plain and all(fault.sure and fault.cause in _OF_THE_WHOLE_BUFFER for fault in plain):
                return plain
        found = self._picture_faults(self.scene)
        if found is None:
            return self._tensor_faults or self._other_frame() or self._unexplained(_PICTURE_CAUSES)
        if self.slots > 1 and not _all_sure(found) and _all_sure(self._tensor_faults):
            return self._tensor_faults or found  # such as a batch whose axes are in another order
        return found or self._surplus()

    def _arithmetic_fault(self) -> Fault | None:
        """A division or a cast that leaves too little of the picture to search for."""
        if is_largely_infinite(self.values):
            infinite = np.count_nonzero(np.isinf(self.values))
            evidence = (
                f"{infinite:,} of its {self.values.size:,} values are infinite, as after a division by zero"
            )
            fix = "give every channel a std that is not 0; cv::Scalar(s) sets only the first"
            return Fault("normalization", evidence, fix, sure=False)
        right = self.right.tensor
        takes_pixels = right.dtype == np.uint8 and right.max() > 1
        if takes_pixels and self.values.size == right.size and self.values.max() == 1:
            evidence = "its values are only 0 and 1, as when pixels are divided by 255 and cast back to uint8"
            return Fault("normalization", evidence, "send the pixels as they are, from 0 to 255", sure=False)
        # The bits of an integer up to 255 are an FP16 value below 2e-5, far under any normalised pixel.
        if self.values.dtype == np.float16 and 0 < self.values.view(np.uint16).max(initial=0) <= 255:
            fault = dtype_fault(np.dtype(np.uint16), right.dtype)
            return replace(fault, sure=False)
        return None

    def _was_cast(self, scene: Scene) -> bool:
        """Whether it has only whole numbers, where they leave few of the picture's levels."""
        sample = sampled(self.values)
        return scene.tone.gain.max() < 0.1 and bool((sample == np.rint(sample)).all())

    def _picture_faults(self, scene: Scene) -> list[Fault] | None:
        """None if no slot holds a picture of INPUT."""
        held, spare = divmod(self.values.size, scene.values)
        few = self._first_slots_only(scene, held) if 0 < held < self.slots and not spare else None
        if few:
            return few
        part = self.dump.slot(0, self.slots)
        first = None if is_dead(self.dump.values) else picture_faults(scene, part)
        if part is self.dump or any(map(_moves_later_slots, first or ())):
            return first
        return self._with_other_slots(first)

    def _first_slots_only(self, scene: Scene, held: int) -> list[Fault] | None:
        """For a dump with the size of `held` slots, which a narrower type may also give it."""
        first = picture_faults(scene, self.dump.slot(0, held))
        if first is None or any(map(_moves_later_slots, first)):
            return None
        missing = slot_fault([*range(held), *[None] * (self.slots - held)], self.values[:0])
        return [*filter(None, [missing]), *first]

    @cached_property
    def _tensor_faults(self) -> list[Fault]:
        """What can be told without the picture."""
        others = {name: other.tensor for name, other in self.others.items()}
        return TensorSearch(self.right.tensor, self.dump, INPUT_BUDGET, "input", others).faults()

    def _surplus(self) -> list[Fault]:
        """A right start with more after it. Whole frames more are no fault."""
        spare = self.values.size % self.right.tensor.size
        if not spare:
            return []
        evidence = f"it starts with the right values, and has {spare:,} more than the input holds"
        return [Fault("unexplained", evidence, "size the buffer from the shape and the type", sure=False)]

    def _other_frame(self) -> list[Fault]:
        for name, other in list(self.others.items())[:_MOST_RIVALS]:
            scene = other.scene(0)
            faults = picture_faults(scene, self.dump.slot(0, other.slots), quick=True) if scene else None
            if faults is not None:
                fix = "fill the input buffer with the new frame, and wait for the copy, before each run"
                details = {"frame": name, "code": fixes.upload()}
                return [Fault("stale-buffer", f"it holds the picture of {name}", fix, details), *faults]
        return []

    def _with_other_slots(self, first: list[Fault] | None) -> list[Fault] | None:
        """`first` are the faults of slot 0, or None if it does not hold its picture."""
        faults = {fault.cause: fault for fault in first or ()}
        holders: list[int | None] = [] if first is None else [0]
        strays = 0
        for slot in range(len(holders), self.slots):
            part, right = self.dump.slot(slot, self.slots), self.right.tensor.reshape(self.slots, -1)[slot]
            if is_dead(part.values) and not is_dead(right):
                holders.append(None)
            elif is_same(right, part):
                holders.append(slot)
            else:
                rivals = _MOST_RIVALS if strays < _MOST_STRAY_SLOTS else 0
                holder, found = self._holder(slot, part, rivals, thorough=bool(rivals) and first is not None)
                strays += holder != slot
                holders.append(holder)
                faults = {**{fault.cause: fault for fault in found}, **faults}
        if all(holder is None for holder in holders):
            return None
        stray = self.dump.slot(holders.index(None) if None in holders else 0, self.slots)
        misplaced = slot_fault(holders, tamed(stray.as_bound(self.right.tensor.dtype)))
        return [*([misplaced] if misplaced else []), *faults.values()]

    def _holder(self, slot: int, part: Dump, rivals: int, thorough: bool) -> tuple[int | None, list[Fault]]:
        """The slot whose picture `part` holds, and with which faults."""
        likeliest = dict.fromkeys([slot, 0, max(slot - 1, 0), self.slots - 1, *range(self.slots)])
        tries = [(holder, True) for holder in list(likeliest)[: 1 + rivals]]
        for holder, quick in [*tries, (slot, False)] if thorough else tries:
            scene = self.right.scene(holder)
            faults = picture_faults(scene, part, quick) if scene else None
            if faults is not None:
                return holder, faults
        return None, []

    def _unexplained(self, ruled_out: str) -> list[Fault]:
        fix = "check that it was made from this very INPUT; `trtdebug show` draws a tensor file"
        return [unexplained(self.right.tensor, self.dump, ruled_out, fix)]


def _all_sure(faults: list[Fault]) -> bool:
    return all(fault.sure for fault in faults)


def _moves_later_slots(fault: Fault) -> bool:
    return fault.cause in _MOVING_LATER_SLOTS or "channels" in fault.details
