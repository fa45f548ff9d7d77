"""Why one tensor differs from another, with no model and no photo."""

from __future__ import annotations

from typing import Mapping

import numpy as np

from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.picture.faults import tensor_picture_faults
from trtdebug.causes.application.reading import Dump
from trtdebug.causes.application.tensor.faults import TensorSearch

# For these a picture gives what a plain tensor cannot: the constants, the pixels moved, and the code.
_BETTER_IN_PICTURES = {"normalization", "channel-order", "layout", "shift", "flip", "rotation", "clipping"}


def difference_faults(
    expected: np.ndarray, dump: Dump, budget: float, others: Mapping[str, np.ndarray]
) -> list[Fault]:
    """Empty if nothing known turns `expected` into the dump. `others` is the same tensor in other frames."""
    plain = TensorSearch(expected, dump, max(budget, 1e-4), "output", others).faults()
    causes = {fault.cause for fault in plain}
    if plain and not (causes & _BETTER_IN_PICTURES and causes <= _BETTER_IN_PICTURES | {"dtype"}):
        return plain
    pictured = [f for f in tensor_picture_faults(expected, dump) or () if f.cause != "unexplained"]
    for fault in pictured:
        fault.evidence = fault.evidence.replace("the model takes", "the first has")
        if fault.cause in ("crop", "letterbox", "resize"):  # the first tensor does not tell how it was fitted
            fault.details.pop("code", None)
            fault.fix = "resize, crop and pad both in the same way"
    return pictured if pictured and (not plain or len(pictured) <= len(plain)) else plain
