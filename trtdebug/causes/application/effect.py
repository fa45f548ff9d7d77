"""How much a fault in the input matters: what it does to the model's outputs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Sequence

import numpy as np

from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.reading import sized
from trtdebug.errors import InputError
from trtdebug.judge.classes import scores_output, top_classes
from trtdebug.judge.metrics import relative_error
from trtdebug.judge.oracle import Oracle
from trtdebug.model.spec import Tensors

LONGEST_LABEL = 28  # ImageNet's names list every synonym


@dataclass
class Effects:
    """`feeds` are the right inputs, and `expected` their outputs."""

    oracle: Oracle
    feeds: Tensors
    expected: Tensors
    labels: Sequence[str]

    def outputs(self, changed: Tensors) -> Tensors | None:
        """None if the model refuses the input, as it may for junk indices."""
        try:
            return self.oracle.reference.run({**self.feeds, **changed})
        except InputError:
            return None

    def add(
        self, faults: Sequence[Fault], name: str, together: Tensors | None, slots: int, stacked: bool
    ) -> None:
        """Say with each fault what it does alone. `together` are the outputs with all of them."""
        for fault in faults:
            if stacked and fault.alone is not None:
                outputs = self.outputs({name: self._in_first_slot(name, fault, slots)})
                self._tell(fault, "alone, it", outputs, first_slot=slots > 1)
            else:
                self._tell(fault, "with the others, it" if stacked else "it", together)

    def _in_first_slot(self, name: str, fault: Fault, slots: int) -> np.ndarray:
        assert fault.alone is not None
        tensor = self.feeds[name].copy()
        with np.errstate(all="ignore"):
            tensor.reshape(slots, -1)[0] = sized(fault.alone(), tensor.size // slots)
        return tensor

    def _tell(self, fault: Fault, subject: str, outputs: Tensors | None, first_slot: bool = False) -> None:
        if outputs is None:
            return
        part = slice(1) if first_slot else ...
        errors = {
            name: relative_error(values[part], outputs[name][part])
            for name, values in self.expected.items()
            if values.ndim or not first_slot
        }
        worst = max(errors, key=errors.__getitem__)
        error = fault.details["output_error"] = errors[worst]
        if not math.isfinite(error):
            fault.evidence += f"\n{subject} turns {worst} into NaN or another shape"
            return
        fault.evidence += f"\n{subject} moves {worst} by {_size_text(error)}"
        self._tell_class(fault, outputs)

    def _tell_class(self, fault: Fault, outputs: Tensors) -> None:
        scores = scores_output(self.expected, self.labels)
        if scores is None:
            return
        before, after = (
            top_classes(tensors[scores], self.labels, most=1) for tensors in (self.expected, outputs)
        )
        if not (before and after):
            return
        changes = fault.details["changes_class"] = before[0].index != after[0].index
        old, new = (best[0].label[:LONGEST_LABEL] or str(best[0].index) for best in (before, after))
        fault.evidence += f", and the top class from {old} to {new}" if changes else "; the top class stays"


def _size_text(error: float) -> str:
    if error >= 10:
        return f"{error:.3g} times its size"
    return f"{100 * error:.2g}%" if error < 0.1 else f"{100 * error:.3g}%"
