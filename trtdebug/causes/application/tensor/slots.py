"""Batches whose slots hold the wrong thing."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.tail import OTHER_FRAME, tail_kind
from trtdebug.text import listing

_FIX = (
    "export with a dynamic batch axis, build with a profile, "
    "set the input shape before each run, and copy every slot"
)


def slot_fault(holders: Sequence[int | None], strays: np.ndarray) -> Fault | None:
    """None if all slots are right, or none is recognised.

    `holders` gives for each slot the slot whose values it holds, or None. `strays` are values of the latter.
    """
    slots, wrong = len(holders), [slot for slot, held in enumerate(holders) if held != slot]
    if not wrong or all(held is None for held in holders):
        return None
    details = {"wrong_slots": wrong, "holds": list(holders)}
    lagging = all(held == slot - 1 for slot, held in enumerate(holders) if slot) and holders[0] != slots - 1
    if set(holders) == {slots - 1} or (lagging and (slots > 2 or holders[0] is None)):
        evidence = (
            "each slot holds the one before it" if lagging else "every slot holds the last one's values"
        )
        fix = "wait for each run to finish, and copy its result out of the reused buffer"
        return Fault("stale-buffer", evidence, fix, {**details, "code": fixes.read_back()})
    names = listing([str(slot) for slot in wrong])
    these = f"slots {names} of {slots} hold" if len(wrong) > 1 else f"slot {names} of {slots} holds"
    if all(holders[slot] is not None for slot in wrong):
        held = listing(list(dict.fromkeys(str(holders[slot]) for slot in wrong)))
        return Fault(
            "batch", f"{these} the values of slot {held}", "give each slot its own offset, in order", details
        )
    kind = tail_kind(strays)
    content = {OTHER_FRAME: "something else", "missing": "nothing", "constant": "one value"}.get(kind, kind)
    evidence = f"{these} {content}, and the others are right"
    if slots in (2, 3, 4) and len(wrong) == slots - 1:
        evidence += f"; a copy of 1/{slots} of the bytes (truncated) would look the same"
    at_the_end = wrong == list(range(wrong[0], slots))
    return Fault("batch", evidence, _FIX, details, sure=at_the_end and kind != OTHER_FRAME)
