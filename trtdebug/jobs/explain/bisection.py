"""The search for the point at which a fault stops showing. Each step of it may cost an engine build."""

from __future__ import annotations

from typing import Callable


def last_failing(failing: int, passing: int, fails: Callable[[int], bool]) -> int:
    """The number nearest to `passing` that still fails. Either bound may be the larger; neither is tried."""
    while abs(failing - passing) > 1:
        middle = (failing + passing) // 2
        if fails(middle):
            failing = middle
        else:
            passing = middle
    return failing
