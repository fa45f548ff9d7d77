"""ONNX Runtime with an engine's rounding: a forecast that needs no GPU, and the source of every budget."""

from __future__ import annotations

from typing import Collection, Mapping

from trtdebug.model.model import Model
from trtdebug.model.precision import built_precision
from trtdebug.model.rounding import dials, with_rounding
from trtdebug.model.spec import Tensors
from trtdebug.runners.onnx_runtime import OnnxRuntime

# Draws take their rounding steps from 0.8 to 1.15 times the true ones. Multiples of the golden ratio spread
# evenly over that span and never repeat.
_FINEST_STEPS, _STEPS_SPAN = 0.8, 0.35
_GOLDEN_RATIO = 0.6180339887


class Emulated:
    """Runs `with_rounding`'s graph, and takes that function's options.

    Budgets use `ranged=False`, which leaves out FP16's range, so that an overflow cannot widen them.
    """

    backend = "emulated"

    def __init__(
        self,
        model: Model,
        precision: str,
        *,
        ranged: bool = True,
        keep: Collection[str] = (),
        scales: Mapping[str, float] | None = None,
        weight_draw: int = 0,
        harsh: bool = False,
        threads: int = 0,
    ) -> None:
        self.precision = built_precision(model, precision)
        self.title = f"emulated {self.precision}"
        rounded = with_rounding(
            model, precision, ranged=ranged, keep=keep, scales=scales, weight_draw=weight_draw, harsh=harsh
        )
        self._runtime = OnnxRuntime(rounded, threads)

    def run(self, feeds: Tensors, draw: int = 0, coarser: float = 1.0) -> Tensors:
        """Draw 0 is the true rounding, and each later one gives other errors of about the same size.

        `coarser` multiplies the rounding steps.
        """
        steps = _FINEST_STEPS + _STEPS_SPAN * (draw * _GOLDEN_RATIO % 1) if draw else 1.0
        return self._runtime.run({**feeds, **dials(coarser * steps)})
