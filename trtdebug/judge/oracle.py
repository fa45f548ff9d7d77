"""What a model should give for an input, and whether a candidate's outputs are close enough to that."""

from __future__ import annotations

import threading
from typing import Collection, Iterator, Mapping

import numpy as np

from trtdebug.judge.classes import Classifier, check_decision
from trtdebug.judge.decisions import lists_in, recognise
from trtdebug.judge.detections import Detections
from trtdebug.judge.draws import Drawer, Draws, each_of
from trtdebug.judge.entries import Evidence
from trtdebug.judge.rows import RowLayout, selected_outputs
from trtdebug.judge.selections import MOST_VALUES, judge_selected, varies
from trtdebug.judge.task import Hints
from trtdebug.judge.tensor import ELEMENTS, OVERALL, ROUNDING, Tolerance, is_hopeless, judge_tensor
from trtdebug.model.model import Model
from trtdebug.model.spec import Tensors
from trtdebug.report import TensorResult
from trtdebug.runners.emulated import Emulated
from trtdebug.runners.onnx_runtime import OnnxRuntime


class Oracle:
    """The reference and the emulations of one model, each started when first needed. Safe to share."""

    def __init__(
        self, model: Model, tolerance: Tolerance | None = None, threads: int = 0, hints: Hints | None = None
    ) -> None:
        self.model, self.hints = model, hints
        self.selected = selected_outputs(model)
        self.tolerance = tolerance or Tolerance()
        self._threads = threads
        self._lock, self._reference_lock = threading.Lock(), threading.Lock()
        self._reference: OnnxRuntime | None = None
        self._emulations: dict[tuple[str, int, bool], Emulated] = {}

    @property
    def reference(self) -> OnnxRuntime:
        with self._reference_lock:
            self._reference = self._reference or OnnxRuntime(self.model, self._threads)
            return self._reference

    def emulation(self, precision: str, weight_draw: int = 0, harsh: bool = False) -> Emulated:
        with self._lock:
            if (precision, weight_draw, harsh) not in self._emulations:
                self._emulations[precision, weight_draw, harsh] = Emulated(
                    self.model,
                    precision,
                    ranged=False,
                    weight_draw=weight_draw,
                    harsh=harsh,
                    threads=self._threads,
                )
            return self._emulations[precision, weight_draw, harsh]

    def expect(self, feeds: Tensors, precision: str | None = None) -> Expectation:
        """Run the reference, and get the budget for `precision` ready if it is given."""
        expectation = Expectation(self.reference.run(feeds), feeds, self.tolerance, self)
        if precision:
            expectation.draws(precision)
        return expectation

    def release(self) -> None:
        """Free the sessions' memory. They start again if they are needed."""
        with self._lock, self._reference_lock:
            self._reference, self._emulations = None, {}


class Expectation:
    """The right outputs for one input.

    With no `oracle` there is no graph to emulate, and budgets are fixed unless `recorded` has the draws for
    each precision. `selected` names the outputs whose rows the graph chooses.
    """

    def __init__(
        self,
        outputs: Tensors,
        feeds: Tensors,
        tolerance: Tolerance,
        oracle: Oracle | None,
        hints: Hints | None = None,
        selected: Collection[str] = (),
        recorded: Mapping[str, Draws] | None = None,
    ) -> None:
        self.outputs, self.feeds, self.tolerance = outputs, feeds, tolerance
        self.replayable = oracle is not None
        self._drawer = Drawer(oracle.emulation, feeds, outputs) if oracle else None
        self._selected = oracle.selected if oracle else selected
        hints = hints or (oracle.hints if oracle else None) or Hints()
        self._draws = dict(recorded or {})
        self.lists = lists_in(outputs, self._selected, hints)
        self.task = recognise(outputs, feeds, hints, self.lists, self._selected)

    def draws(self, precision: str) -> list[Tensors]:
        if self.tolerance.given:
            return []
        draws = self._draws.setdefault(precision, Draws())
        if self._drawer is not None and not draws.fine:
            self._drawer.take_first(draws, precision, self._fewest_values())
        return draws.fine

    def judge(self, actual: Mapping[str, np.ndarray], precision: str) -> list[TensorResult]:
        """One result for each output. Before one fails for its size of error, more draws are taken."""
        results = self.first_opinion(actual, precision)
        doubtful = any(result.details.get("kind") in (OVERALL, ELEMENTS, ROUNDING) for result in results)
        if doubtful and not any(map(is_hopeless, results)) and self._second_opinion(precision):
            return self.first_opinion(actual, precision)
        return results

    def accepts(self, actual: Mapping[str, np.ndarray], precision: str) -> bool:
        return all(result.ok for result in self.judge(actual, precision))

    def first_opinion(self, actual: Mapping[str, np.ndarray], precision: str) -> list[TensorResult]:
        """The results by the draws that have been taken so far."""
        results = {}
        for layout in self.lists:
            results.update({result.name: result for result in self._rows(layout, actual, precision)})
        for name in self.outputs:
            results[name] = results.get(name) or self._tensor(name, actual, precision)
        if self._selected:
            results.update(self._entries(results, actual, precision))
        return [results[name] for name in self.outputs]

    def check_decision(self, result: TensorResult, actual: np.ndarray) -> None:
        """Fail a result that is within its budget and yet changes what the model clearly decides."""
        task = self.task
        if result.ok and isinstance(task, Classifier) and task.sure and task.output == result.name:
            check_decision(result, self.outputs[result.name], actual)

    def all_draws(self, precision: str) -> Draws:
        """Everything that `judge` could ask for, with the draws of each plain output merged into one."""
        first = len(self.draws(precision))
        self._second_opinion(precision)
        draws = self._draws[precision]
        listed = {name for layout in self.lists for name in layout.names}
        if any(varies(name, self.outputs, [*draws.fine, *draws.coarse]) for name in self._selected):
            listed.update(self._selected)
        if any(name in self._selected for name in listed):
            list(self._witnesses(precision))
        return draws.merged(self.outputs, listed, first)

    def _fewest_values(self) -> int:
        """A list's padding does not count, and its scores are judged apart from its boxes."""
        tables = (layout.read(self.outputs) for layout in self.lists)
        lengths = [max(len(table), 16) for table in tables if table is not None]
        listed = {name for layout in self.lists for name in layout.names}
        return min(lengths + [values.size for name, values in self.outputs.items() if name not in listed])

    def _second_opinion(self, precision: str) -> bool:
        """Whether there were more draws to take."""
        draws = self._draws.get(precision)
        if self._drawer is None or self.tolerance.given or draws is None or draws.coarse:
            return False
        self._drawer.take_second_opinion(draws, precision)
        return True

    def _witnesses(self, precision: str) -> Iterator[Tensors]:
        draws = self._draws.setdefault(precision, Draws())
        yield from list(draws.witnesses)
        if self._drawer is not None:
            detections = any(layout.score is not None for layout in self.lists)
            yield from self._drawer.more_witnesses(draws, precision, jitter_inputs=not detections)

    def _tensor(self, name: str, actual: Mapping[str, np.ndarray], precision: str) -> TensorResult:
        fine, got = each_of(name, self.draws(precision)), actual.get(name)
        draws = self._draws.get(precision, Draws())
        coarse, noise = each_of(name, draws.coarse), draws.noise.get(name)
        result = judge_tensor(name, self.outputs[name], got, precision, fine, coarse, self.tolerance, noise)
        if got is not None and not self.tolerance.given:
            self.check_decision(result, got)
        return result

    def _rows(
        self, layout: RowLayout, actual: Mapping[str, np.ndarray], precision: str
    ) -> list[TensorResult]:
        chosen = layout.names[0] in self._selected
        if not chosen:  # it may be no list at all, and that must cause no alarm
            plain = [self._tensor(name, actual, precision) for name in layout.names]
            if all(result.ok for result in plain):
                return plain
        fine, draws = self.draws(precision), self._draws.get(precision, Draws())
        detections = Detections(layout, self.outputs, precision, [*fine, *draws.harsh], self.tolerance)
        witnessed = chosen and (self.replayable or bool(draws.witnesses))
        results = detections.judge(actual, self._witnesses(precision) if witnessed else None)
        if layout.box is None and len(layout.parts) > 1 and all(result.ok for result in results):
            # TopK's values keep their order, whichever indices they belong to.
            results[1] = self._tensor(layout.names[1], actual, precision)
        return results

    def _entries(
        self, results: Mapping[str, TensorResult], actual: Mapping[str, np.ndarray], precision: str
    ) -> dict[str, TensorResult]:
        """New results for the selected outputs, other than detections, if entries may have come or gone."""
        draws = self._draws.setdefault(precision, Draws())
        names = [name for name in self.outputs if name in self._selected and name in actual]
        for layout in self.lists:
            if layout.score is not None and not any(layout.is_misread(x) for x in (actual, *draws.fine)):
                names = [name for name in names if name not in layout.names]
        if all(self._clearly_passes(results[name], actual[name], precision) for name in names):
            return {}
        small = sum(self.outputs[name].size for name in names) <= MOST_VALUES
        witnesses = [draw for draw in self._witnesses(precision) if set(names) <= set(draw)] if small else []
        evidence = Evidence(self.outputs, [*draws.fine, *draws.harsh], witnesses, precision, self.tolerance)
        first = {name: results[name] for name in names}
        for layout in self.lists:  # a failed list may have blamed one of its outputs for another's fault
            if not all(first[name].ok for name in layout.names if name in first):
                first.update({n: self._tensor(n, actual, precision) for n in layout.names if n in first})
        judged = judge_selected(first, actual, evidence)
        for name, result in judged.items():
            if actual[name].shape == self.outputs[name].shape and not self.tolerance.given:
                self.check_decision(result, actual[name])
        return judged

    def _clearly_passes(self, result: TensorResult, actual: np.ndarray, precision: str) -> bool:
        """A draw whose entries have moved up widens the budget, so the fixed one must hold as well."""
        if not result.ok or "rows" in result.details or self.tolerance.given:
            return result.ok
        return judge_tensor(result.name, self.outputs[result.name], actual, precision).ok
