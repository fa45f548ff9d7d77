"""A buffer that starts right and ends in something else."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault

OTHER_FRAME = "another frame's"

_SHORT_COPIES = {
    Fraction(1, 4): "the size lacks sizeof(float)",
    Fraction(1, 3): "the size lacks the three channels",
    Fraction(1, 12): "the size lacks the channels and sizeof(float)",
    Fraction(1, 8): "the size lacks the 8 bytes of a value",
    Fraction(1, 2): "the size counts 2 bytes for a value",
}


def tail_fault(tail: np.ndarray, cut: int, size: int, side: str, frame: str = "") -> Fault:
    """`tail` is what follows the first `cut` of `size` values. `frame` names the frame that it belongs to."""
    share = next((share for share in _SHORT_COPIES if abs(share * size - cut) <= max(1, size // 2000)), None)
    kind = OTHER_FRAME if frame else tail_kind(tail)
    details = {"right_values": cut, "fraction": round(cut / size, 4), "tail": kind, "code": fixes.copy(side)}
    part = share or f"{cut / size:.1%}"
    evidence = f"the first {part} is right ({cut:,} of {size:,} values), and the rest is {kind}"
    evidence += f" ({frame})" if frame else ""
    # A copy that is always short leaves an old tail too, but stops at a telling place.
    old_tail, halfway = kind == OTHER_FRAME, share == Fraction(1, 2)
    if old_tail and (share is None or (halfway and frame)):
        fix = "wait for the copy to finish before the buffer is read or filled again"
        return Fault("stale-buffer", evidence, fix, {**details, "ties": ["truncated"]}, sure=bool(frame))
    if old_tail and halfway:
        evidence += "; a buffer that is read while it is being filled (stale-buffer) looks the same"
        details["ties"] = ["stale-buffer"]
    fix = "size the copy from the shape and the type"
    fix += f"; it looks as if {_SHORT_COPIES[share]}" if share else ""
    sure = not old_tail or share == Fraction(1, 4) or bool(frame)
    return Fault("truncated", evidence, fix, details, sure=sure)


def tail_kind(tail: np.ndarray) -> str:
    """What the values look like. Neighbours are alike in a frame, whether it is planar or interleaved."""
    if not tail.size:
        return "missing"
    if (tail == tail[0]).all():
        return "zeros" if tail[0] == 0 else "constant"
    values = tail.astype(np.float64)
    if values.size < 16 or not np.isfinite(values).all() or np.abs(values).max() > 1e6:
        return "junk"
    steps = min(np.abs(values[lag:] - values[:-lag]).mean() for lag in (1, 3))
    return OTHER_FRAME if steps < 0.5 * values.std() else "junk"
