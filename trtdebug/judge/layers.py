"""Judges each layer on its own inputs, so that the error it inherits drops out.

A layer is one segment of the graph. Its *inherited* error compares its output with the reference's. Its
*own* error compares it with what the reference makes of the inputs that the candidate's layer had.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import Callable, Collection

import numpy as np

from trtdebug.judge.budget import FLOOR, MULTIPLE, UNEMULATED, overall_budget
from trtdebug.judge.metrics import inner_error
from trtdebug.model.cut import Cutter
from trtdebug.model.floats import outside_fp16, round_values
from trtdebug.model.int8 import round_weight
from trtdebug.model.model import Model
from trtdebug.model.precision import summing_loss
from trtdebug.model.rounding import dials, with_rounding
from trtdebug.model.segments import Segment, segments
from trtdebug.model.spec import Tensors
from trtdebug.progress import track
from trtdebug.report import LayerResult
from trtdebug.runners.stepper import Stepper

# One layer can be much further from the emulation than a whole network is.
LAYER_MULTIPLE = 12.0
# Kernels that sum in FP16 were measured at up to 0.85 times their summing loss.
_SUMMING_MULTIPLE = 1.7
_INT8_MULTIPLE = 5.0
_INT8_STORED_MULTIPLE = 3.0
# The rounding steps of a layer's draws, as multiples of the true ones.
_DRAW_STEPS = (1.0, 0.85, 1.15)

Fetch = Callable[[str], np.ndarray]


def judge_layers(
    model: Model, feeds: Tensors, taps: Collection[str], fetch: Fetch, precision: str
) -> list[LayerResult]:
    """`fetch` gives the candidate's value of each tap. It is called once for each, in running order."""
    cutter = Cutter(model)
    layers = segments(cutter, taps)
    judge = _LayerJudge(cutter, layers, feeds, precision)
    results = [result for layer in track("checking layers", layers) for result in judge.judge(layer, fetch)]
    _excuse_undone(layers, results)
    return results


class _LayerJudge:
    """Takes the layers in running order. It holds a candidate's tensor only while a later layer reads it."""

    def __init__(self, cutter: Cutter, layers: list[Segment], feeds: Tensors, precision: str) -> None:
        model, taps = cutter.model, [name for layer in layers for name in layer.outputs]
        self._precision = precision
        self._summing_losses = {node.name: summing_loss(node, cutter.types) for node in model.graph.node}
        self._exact = Stepper(model, taps, feeds)
        self._rounded = Stepper(with_rounding(model, precision), taps, {**feeds, **dials()})
        self._readers_left = Counter(name for layer in layers for name in layer.inputs)
        self._held: Tensors = {}
        self._inherited: dict[str, float] = {}

    def judge(self, layer: Segment, fetch: Fetch) -> list[LayerResult]:
        """A result for each of the layer's outputs."""
        inputs = self._take_inputs(layer)
        input_error = max((self._inherited[name] for name in inputs), default=0.0)
        # On inputs that are bit for bit the reference's, the reference's own outputs are the right ones.
        replayed = self._exact.replay(layer.outputs[0], inputs) if 0 < input_error < math.inf else {}
        results = []
        for name in layer.outputs:
            actual, expected = fetch(name), self._exact.fetch(name)
            result = self._inherited_result(layer, name, expected, actual)
            if math.isfinite(input_error):  # no layer is blamed for what it makes of NaN or inf
                right = replayed.get(name, expected)
                result.error = inner_error(right, actual) if replayed else result.inherited
                result.budget = self._own_budget(layer, result, inputs, right)
                result.ok = result.error <= result.budget
            if not result.ok and self._precision == "fp16":
                result.out_of_range = any(map(outside_fp16, (expected, *inputs.values())))
            results.append(result)
            self._inherited[name] = result.inherited
            if self._readers_left[name]:
                self._held[name] = actual
        return results

    def _take_inputs(self, layer: Segment) -> Tensors:
        """The candidate's values of the layer's inputs, other than the model's own inputs."""
        inputs = {name: self._held[name] for name in layer.inputs if name in self._held}
        for name in inputs:
            self._readers_left[name] -= 1
            if not self._readers_left[name]:
                del self._held[name]
        return inputs

    def _inherited_result(
        self, layer: Segment, name: str, expected: np.ndarray, actual: np.ndarray
    ) -> LayerResult:
        """A passing result with the inherited error, and no error of its own yet."""
        if self._precision == "fp32":  # its rounding is too small to be worth a run of the whole model
            inherited_budget = UNEMULATED["fp32"]
        else:
            inherited_budget = overall_budget(_noise(expected, self._rounded.fetch(name)), self._precision)
        return LayerResult(
            nodes=list(layer.nodes),
            tensor=name,
            ok=True,
            error=0.0,
            budget=FLOOR[self._precision],
            inherited=inner_error(expected, actual),
            inherited_budget=inherited_budget,
        )

    def _own_budget(self, layer: Segment, result: LayerResult, inputs: Tensors, right: np.ndarray) -> float:
        """Each draw is a run of the layer, so they are taken only until the budget covers the error."""
        budget = FLOOR[self._precision]
        if self._precision == "int8" and right.dtype.kind == "f" and right.size:
            # Any layer may hold its inputs and its output in INT8, even one that only moves values.
            budget = max(budget, _INT8_STORED_MULTIPLE * _int8_noise(right))
        if result.error <= budget:
            return budget
        inputs = {name: self._as_read(values) for name, values in inputs.items()}
        multiple = self._multiple(layer)
        for steps in _DRAW_STEPS:
            draw = self._rounded.replay(result.tensor, {**inputs, **dials(steps)})[result.tensor]
            budget = max(budget, multiple * _noise(right, draw))
            if result.error <= budget:
                break
        return budget

    def _as_read(self, values: np.ndarray) -> np.ndarray:
        """A tap may hand out more bits than the next layer read."""
        if self._precision in ("fp16", "bf16") and values.dtype.kind == "f":
            return round_values(values, self._precision)
        return values

    def _multiple(self, layer: Segment) -> float:
        """How many times its noise a layer may be off."""
        if self._precision == "int8":
            return _INT8_MULTIPLE
        if self._precision == "fp16":
            loss = max(self._summing_losses[node] for node in layer.nodes)
            return max(LAYER_MULTIPLE, _SUMMING_MULTIPLE * loss)
        return LAYER_MULTIPLE


def _noise(expected: np.ndarray, draw: np.ndarray) -> float:
    """A draw that broke altogether must not widen a budget."""
    error = inner_error(expected, draw)
    return error if math.isfinite(error) else 0.0


def _int8_noise(values: np.ndarray) -> float:
    row = values.reshape(1, -1)
    with np.errstate(invalid="ignore"):
        return _noise(row, round_weight(row, axis=0))


def _excuse_undone(layers: list[Segment], results: list[LayerResult]) -> None:
    """In place. A difference that a later layer undoes is no fault, in either layer.

    It is a tensor that has the same name in two models and another meaning, as when batch norm is folded in.
    """
    inputs_of = {name: layer.inputs for layer in layers for name in layer.outputs}
    for result in results:
        if not _undoes_a_difference(result):
            continue
        result.ok = True
        upstream = set(inputs_of[result.tensor])
        for earlier in reversed(results):
            if earlier.tensor in upstream and earlier.inherited > earlier.inherited_budget:
                earlier.ok = True
                upstream.update(inputs_of[earlier.tensor])


def _undoes_a_difference(result: LayerResult) -> bool:
    """Whether the layer is far off on its own inputs, and yet its output agrees with the reference's."""
    agrees = result.inherited <= result.inherited_budget
    return not result.ok and agrees and result.error > MULTIPLE * result.inherited
