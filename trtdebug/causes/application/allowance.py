"""How many replays a search may make. Work is counted, not timed, so every machine gives the same answer."""

from __future__ import annotations

import math
from typing import Mapping

from trtdebug.causes.application.inputs import RightInput
from trtdebug.causes.application.mistake import Stack
from trtdebug.model.cut import shapes_for
from trtdebug.model.model import Model

# Work is in multiply-adds, of which one desktop core does about this many in a second.
_SECOND = 1.25e11
_USUAL_WORK, _MOST_WORK = 6 * _SECOND, 60 * _SECOND
_FEWEST_RUNS, _MOST_RUNS = 200, 1200

# What else takes about as long as this many multiply-adds.
_PER_ACTIVATION = 30
_PER_INPUT_VALUE = 1200  # making and hashing it
_PER_PHOTO_PIXEL = 600  # turning and resizing it
_PER_STACK = 5e7  # choosing it, and Python's share
_PER_WEIGHT = 200  # where shapes are unknown; ResNet-18 uses each weight 155 times
_RESIZING = ("range", "matrix", "turn", "fit", "filter")


class Allowance:
    """A cheap model gets more runs than a costly one, which may work longer to get the fewest that help."""

    def __init__(self, model: Model, inputs: Mapping[str, RightInput], name: str) -> None:
        scene = inputs[name].scene(0)
        self.runs = 0
        self._work = 0.0
        self._per_run = _model_work(model, {key: right.tensor.shape for key, right in inputs.items()})
        self._per_stack = _PER_STACK + _PER_INPUT_VALUE * sum(right.tensor.size for right in inputs.values())
        self._per_resize = (
            _PER_PHOTO_PIXEL * math.prod(scene.size_of_source) * inputs[name].slots if scene else 0
        )
        self._resized: set[Stack] = set()

    @property
    def planned_runs(self) -> int:
        return min(max(int(_USUAL_WORK / (self._per_run + self._per_stack)), _FEWEST_RUNS), _MOST_RUNS)

    @property
    def spent(self) -> bool:
        enough = self.runs >= _FEWEST_RUNS and self._work >= _USUAL_WORK
        return enough or self.runs >= _MOST_RUNS or self._work >= _MOST_WORK

    def charge(self, stack: Stack, ran: bool) -> None:
        """A stack whose tensor has been seen before is made, but not run."""
        resize = tuple(mistake for mistake in stack if mistake.family in _RESIZING)
        self._work += self._per_stack + self._per_run * ran + self._per_resize * (resize not in self._resized)
        self._resized.add(resize)
        self.runs += ran


def _model_work(model: Model, inputs: Mapping[str, tuple[int, ...]]) -> float:
    shapes, work = shapes_for(model, inputs), 0
    for node in model.graph.node:
        made = math.prod(shapes.get(node.output[0], ()))
        work += _PER_ACTIVATION * made
        if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            continue
        data, weights = shapes.get(node.input[0]), shapes.get(node.input[1], ())
        if not data:
            work += _PER_WEIGHT * math.prod(weights)
        elif node.op_type in ("Gemm", "MatMul"):
            work += made * data[-1]
        else:
            work += (made if node.op_type == "Conv" else math.prod(data)) * math.prod(weights[1:])
    return work
