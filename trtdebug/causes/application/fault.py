"""A departure from the right tensor, before it is known whether anyone is to blame for it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, Iterable

import numpy as np

from trtdebug.report import Certainty, Finding


@dataclass
class Fault:
    """`step` is the step of the recipe that it departs from; None if no recipe could make it right.

    `sure` says that replaying it reproduced the data. `alone` makes the tensor that has this fault only.
    """

    cause: str
    evidence: str
    fix: str
    details: dict[str, Any] = field(default_factory=dict)
    step: str | None = None
    sure: bool = True
    alone: Callable[[], np.ndarray] | None = field(default=None, repr=False)

    def finding(self, where: str) -> Finding:
        certainty: Certainty = "confirmed" if self.sure else "suspected"
        return Finding(self.cause, certainty, where, self.evidence, self.fix, dict(self.details))


def merged(faults: Iterable[Fault]) -> list[Fault]:
    """One fault for each cause, in the order of first mention."""
    by_cause: dict[str, Fault] = {}
    for fault in faults:
        first = by_cause.setdefault(fault.cause, fault)
        if fault.evidence not in first.evidence:
            first.evidence += f"; {fault.evidence}"
            first.details = {**fault.details, **first.details}
    return list(by_cause.values())


def rounded(values: Iterable[float], digits: int = 5) -> list[float]:
    """To significant digits. Adding 0.0 turns -0 into 0."""
    return [float(f"{value:.{digits}g}") + 0.0 for value in values]


def numbers(values: Iterable[float], digits: int = 4) -> str:
    """One number if all are alike."""
    texts = [f"{value + 0.0:.{digits}g}" for value in values]
    return texts[0] if len(set(texts)) == 1 else ",".join(texts)
