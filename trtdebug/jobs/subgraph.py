"""The search behind `reduce`: the shortest run of consecutive nodes that still fails."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection

from trtdebug.errors import TrtdebugError
from trtdebug.jobs.backend import Backend
from trtdebug.jobs.candidate import Candidate
from trtdebug.jobs.explain.bisection import last_failing
from trtdebug.jobs.trial import Trial, run_trial
from trtdebug.judge.oracle import Oracle
from trtdebug.model.cut import Cutter
from trtdebug.model.graph import ancestors, data_tensors, reads
from trtdebug.model.model import Model
from trtdebug.model.spec import Tensors
from trtdebug.progress import task
from trtdebug.runners.onnx_runtime import OnnxRuntime

# Each try may be a build, so the range around the suspects grows fast.
_GROWTH = 4


@dataclass
class Subgraph:
    """A part that fails in `trial`. `judged` is the same part of the model after `--against`, if any."""

    model: Model
    judged: Model
    trial: Trial

    @property
    def nodes(self) -> list[str]:
        return [node.name for node in self.model.graph.node]


class SubgraphSearch:
    """Tries ranges of the nodes that lie between the inputs and the outputs. `whole` is the model's trial."""

    def __init__(self, backend: Backend, whole: Trial) -> None:
        model = backend.case.model
        self._backend, self._whole = backend, whole
        self._cutter = Cutter(model)
        self._judged_cutter = Cutter(backend.model) if backend.judges_another_model else self._cutter
        self._outputs = list(whole.expectation.outputs)
        data = data_tensors(model.graph)
        needed = {node.name for node in ancestors(self._cutter.made_by, self._outputs, ())}
        self._nodes = [
            node for node in model.graph.node if node.name in needed and data.intersection(node.output)
        ]
        self._tried: dict[tuple[int, int], Subgraph | None] = {}

    def smallest(self, suspects: Collection[str]) -> Subgraph | None:
        """Start at the nodes named in `suspects`, grow until the fault shows, then trim each end."""
        total = len(self._nodes)
        places = [place for place, node in enumerate(self._nodes) if node.name in suspects]
        start, stop = (places[0], places[-1] + 1) if places else (0, total)
        with task("reducing"):
            margin = 1
            while not self._fails(start, stop):
                if stop - start == total:
                    return None
                start, stop = max(start - margin, 0), min(stop + margin, total)
                margin *= _GROWTH
            stop = last_failing(stop, start, lambda end: self._fails(start, end))
            start = last_failing(start, stop, lambda first: self._fails(first, stop))
        return self._tried[start, stop]

    def _fails(self, start: int, stop: int) -> bool:
        if (start, stop) not in self._tried:
            try:
                self._tried[start, stop] = self._try(start, stop)
            except TrtdebugError:  # a part that cannot be built or run shows nothing
                self._tried[start, stop] = None
        return self._tried[start, stop] is not None

    def _try(self, start: int, stop: int) -> Subgraph | None:
        """The nodes from `start` up to `stop`, if they fail."""
        outputs = self._outputs_of(start, stop)
        if not all(name in self._judged_cutter.made_by for name in outputs):
            return None
        values = self._inputs_of(start, outputs)
        shapes = {name: tensor.shape for name, tensor in values.items()}
        model, judged = self._cutter.part(shapes, outputs), self._judged_cutter.part(shapes, outputs)
        # The other model may read an input of the whole that this part does not.
        values = {**self._whole.expectation.feeds, **values}
        feeds = {spec.name: values[spec.name].astype(spec.dtype) for spec in (*model.inputs, *judged.inputs)}
        runs = None if self._whole.unstable else 1
        with self._backend.open(judged, feeds) as runner:
            expectation = Oracle(model, self._whole.expectation.tolerance).expect(feeds)
            trial = run_trial(Candidate(runner, ""), 0, self._whole.sample, expectation, runs)
        return Subgraph(model, judged, trial) if trial.failed else None

    def _outputs_of(self, start: int, stop: int) -> list[str]:
        """The tensors that these nodes make for later nodes, or as the model's outputs."""
        wanted = {*self._outputs, *(name for node in self._nodes[stop:] for name in reads(node))}
        return [name for node in self._nodes[start:stop] for name in node.output if name in wanted]

    def _inputs_of(self, start: int, outputs: list[str]) -> Tensors:
        """The reference's values for the tensors from before `start` that `outputs` need."""
        feeds = self._whole.expectation.feeds
        earlier = (name for node in self._nodes[:start] for name in node.output)
        in_both_models = {*feeds, *(name for name in earlier if name in self._judged_cutter.made_by)}
        part = self._cutter.part(dict.fromkeys(in_both_models), outputs)
        needed = [value.name for value in part.graph.input]
        inner = [name for name in needed if name not in feeds]
        values = dict(feeds)
        if inner:
            values.update(OnnxRuntime(self._cutter.part({}, inner)).run(feeds))
        return {name: values[name] for name in needed}
