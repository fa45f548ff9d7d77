"""An input left at 0 to 255, as the root of an FP16 overflow."""

from __future__ import annotations

import numpy as np

from trtdebug.causes.application.response import LOUD, PIXELS, Response
from trtdebug.causes.raising import Forecast
from trtdebug.judge.oracle import Expectation, Oracle
from trtdebug.model.model import Model
from trtdebug.report import Finding

_BRIGHTEST_PIXEL = 255


def unscaled_input(
    model: Model, expectation: Expectation, overflow: Finding, known: Finding | None
) -> Finding | None:
    """The finding that takes the place of `overflow`, if that goes away once raw pixels are divided by 255.

    `known` is an earlier finding about the input's range, if there is one. It is then extended and returned.
    """
    oracle, feeds = Oracle(model), expectation.feeds
    for name, values in feeds.items():
        if values.dtype.kind != "f" or not PIXELS < np.abs(values).max(initial=0) <= _BRIGHTEST_PIXEL:
            continue
        # Many detectors are trained on raw pixels, and their first layer's outputs then have a usual size.
        too_large = values.min() >= 0 and (Response(oracle, feeds, name).spread(values) or 0) > LOUD
        if not known and not too_large:
            continue
        scaled = oracle.expect({**feeds, name: values / values.dtype.type(_BRIGHTEST_PIXEL)})
        if Forecast(model, "fp16", [scaled]).passes():
            span = f"it spans {values.min():.3g} to {values.max():.3g}, as raw pixels do"
            root = known or Finding("normalization", "suspected", name, span, "normalise it as in training")
            consequence = f"so {overflow.where} overflows: {overflow.evidence}"
            root.evidence += f"\n{consequence}; divided by 255, it does not"
            root.details["overflow"] = overflow.details
            return root
    return None
