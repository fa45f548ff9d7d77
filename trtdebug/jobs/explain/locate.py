"""Judges a candidate layer by layer, each layer on the inputs that the candidate gave it.

To "tap" an inner tensor is to make it an output of the engine. That can change how TensorRT fuses layers.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Sequence

from trtdebug.jobs.backend import Backend
from trtdebug.jobs.candidate import Candidate
from trtdebug.jobs.explain.bisection import last_failing
from trtdebug.jobs.trial import Trial
from trtdebug.judge.layers import judge_layers
from trtdebug.judge.stability import DEFAULT_RUNS
from trtdebug.model.cut import Cutter, shapes_for
from trtdebug.model.segments import observable
from trtdebug.model.spec import Tensors
from trtdebug.report import LayerResult
from trtdebug.runners.base import Runner
from trtdebug.runners.tensorrt.conform import Conformed
from trtdebug.runners.tensorrt.taps import fused_ends
from trtdebug.text import count


@dataclass
class Located:
    """`hidden_by` is the tensor whose tapping makes the fault vanish, if there is one."""

    layers: list[LayerResult]
    hidden_by: str | None = None
    notes: list[str] = field(default_factory=list)


def locate(backend: Backend, candidate: Candidate, trial: Trial) -> Located:
    """Every layer's result for the sample of `trial`, which `candidate` ran with no taps."""
    runner = candidate.runner
    if isinstance(runner, Conformed):
        return _TappedEngines(backend, runner, trial).locate()
    model, feeds = backend.case.model, trial.expectation.feeds
    taps = _shared_tensors(backend, feeds)
    stepper = backend.stepper(taps, feeds)
    located = Located(judge_layers(model, feeds, taps, stepper.fetch, runner.precision))
    if len(taps) < len(observable(Cutter(model))):
        located.notes.append(
            f"the models share {count(len(taps), 'tensor name')}, so a layer spans several nodes"
        )
    return located


def _shared_tensors(backend: Backend, feeds: Tensors) -> list[str]:
    """The tensors that the reference and the judged model both have, under one name and in one shape."""
    ours = observable(Cutter(backend.case.model))
    if not backend.judges_another_model:
        return ours
    theirs = set(observable(Cutter(backend.model)))
    inputs = {name: values.shape for name, values in feeds.items()}
    our_shapes, their_shapes = shapes_for(backend.case.model, inputs), shapes_for(backend.model, inputs)
    reshaped = {name for name, shape in our_shapes.items() if their_shapes.get(name, shape) != shape}
    return [name for name in ours if name in theirs and name not in reshaped]


class _TappedEngines:
    """Builds the engine again with taps: by default, wherever one of its fused layers already ends."""

    def __init__(self, backend: Backend, untapped: Conformed, trial: Trial) -> None:
        self._backend, self._trial, self._precision = backend, trial, untapped.precision
        shared, outputs = _shared_tensors(backend, trial.expectation.feeds), trial.expectation.outputs
        # The Caffe and UFF parsers go wrong in single layers, so seeing each is worth breaking the fusion.
        native = backend.options.parser == "native"
        ends = set(shared if native else fused_ends(backend.model, untapped.engine.layers))
        self._outputs = [name for name in shared if name in outputs]
        self._taps = [name for name in shared if name in ends and name not in outputs]

    def locate(self) -> Located:
        taps = self._taps
        survived, layers = self._judge_with(taps)
        vanished = bool(self._trial.failed) and not survived and all(layer.ok for layer in layers)
        if not (vanished and taps):
            return Located(layers)
        # The fault is there with no taps and gone with all: find the first one that hides it.
        harmless = last_failing(0, len(taps), lambda number: self._fails_with(taps[:number]))
        hiding = taps[harmless]
        survived, layers_without = self._judge_with([name for name in taps if name != hiding])
        return Located(layers_without if survived else layers, hidden_by=hiding)

    def _fails_with(self, taps: Sequence[str]) -> bool:
        with self._backend.open(taps=taps) as runner:
            return self._run_until_failure(runner)

    def _judge_with(self, taps: Sequence[str]) -> tuple[bool, list[LayerResult]]:
        """Whether the fault survives these taps, and the layers of the run that shows it."""
        model, feeds = self._backend.case.model, self._trial.expectation.feeds
        with self._backend.open(taps=taps) as runner:
            assert isinstance(runner, Conformed)
            survived = self._run_until_failure(runner)
            present = [name for name in (*taps, *self._outputs) if runner.has(name)]
            return survived, judge_layers(model, feeds, present, runner.fetch, self._precision)

    def _run_until_failure(self, runner: Runner) -> bool:
        """Whether a run failed. An unstable engine gets several, and keeps the tensors of the bad one."""
        expectation = self._trial.expectation
        runs = DEFAULT_RUNS if self._trial.unstable else 1
        return any(
            not expectation.accepts(runner.run(expectation.feeds), self._precision) for _ in range(runs)
        )
