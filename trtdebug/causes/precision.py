"""Rounding that is too much for a model, with nothing else wrong."""

from __future__ import annotations

from typing import Mapping, Sequence

import numpy as np

from trtdebug.judge.budget import CEILING
from trtdebug.judge.layers import judge_layers
from trtdebug.judge.oracle import Expectation
from trtdebug.model.cut import Cutter
from trtdebug.model.model import Model
from trtdebug.model.precision import PRECISIONS
from trtdebug.model.rounding import dials, with_rounding
from trtdebug.model.segments import observable
from trtdebug.model.spec import Tensors
from trtdebug.report import Certainty, Finding, LayerResult, TensorResult
from trtdebug.runners.stepper import Stepper
from trtdebug.text import listing

# Further than this from the emulation, a small fault could be hiding in the rounding.
_REPLAYED = 2.5
_MOST_LISTED = 5

# Where no node can be raised to a finer precision.
_FIXES = {
    "fp32": (
        "the model is ill-conditioned for this input even in FP32: look for a difference of near-equal values"
    ),
    "tf32": "build in strict FP32: --precision fp32, or trtexec --noTF32",
}


def lossiest_layers(
    model: Model, feeds: Tensors, precision: str, scales: Mapping[str, float] | None
) -> list[LayerResult]:
    """Every layer under emulated rounding, the one that loses most first."""
    taps = observable(Cutter(model))
    rounded = Stepper(with_rounding(model, precision, scales=scales), taps, {**feeds, **dials()})
    layers = judge_layers(model, feeds, taps, rounded.fetch, precision)
    return sorted(layers, key=lambda layer: -layer.error)


def precision_finding(
    worst: TensorResult, precision: str, lossiest: Sequence[LayerResult], command: str
) -> Finding:
    """For an output that fails although rounding can explain its error. `command` is the `fix` command."""
    noise = worst.details["noise"]
    why_it_fails = f"the limit is {CEILING:.0%}" if worst.error > worst.budget else worst.problem
    evidence = (
        f"emulated {precision} rounding moves it by {noise:.1%}, and it is off by {worst.error:.1%}; "
        f"{why_it_fails}"
    )
    losses = {layer.nodes[0]: layer.error for layer in lossiest[:_MOST_LISTED] if layer.error > 0}
    if losses:
        entries = [f"{node} ({error:.2g})" for node, error in losses.items()]
        evidence += f"\nthese lose most: {listing(entries, _MOST_LISTED)}"
    fix = _FIXES.get(precision, f"raise the fewest layers:  {command}")
    certainty: Certainty = "confirmed" if worst.error <= _REPLAYED * noise else "suspected"
    return Finding("precision", certainty, worst.name, evidence, fix, {"lossiest": losses})


def coarser_fit(
    expectation: Expectation, actual: Mapping[str, np.ndarray], precision: str, coarsest: str
) -> str | None:
    """The first precision after `precision`, up to `coarsest`, whose budget `actual` meets."""
    coarser = PRECISIONS[PRECISIONS.index(precision) + 1 : PRECISIONS.index(coarsest) + 1]
    return next((other for other in coarser if expectation.accepts(actual, other)), None)
