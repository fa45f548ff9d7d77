"""What `compare` judges: a fresh build, or whatever `--against` names."""

from __future__ import annotations

from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.jobs.backend import Backend, chosen_backend
from trtdebug.jobs.case import Case
from trtdebug.model.formats import model_format
from trtdebug.model.functions import inlined
from trtdebug.model.graph import given_names, producers, rename
from trtdebug.model.load import load_model
from trtdebug.model.model import Model
from trtdebug.model.spec import Tensors
from trtdebug.report import Report
from trtdebug.runners.base import Playback, Runner
from trtdebug.runners.tensorrt.conform import Conformed
from trtdebug.runners.tensorrt.engine import Engine, load_engine
from trtdebug.runners.tensorrt.plan import EngineFile, is_engine_file, open_engine_file
from trtdebug.text import listing


@dataclass
class Candidate:
    """`backend` can build it again, with taps. `file` is the deployed engine, if it is one."""

    runner: Runner | Playback
    title: str
    backend: Backend | None = None
    file: EngineFile | None = None

    @property
    def engine(self) -> Engine | None:
        return self.runner.engine if isinstance(self.runner, Conformed) else None

    @property
    def recorded(self) -> bool:
        return isinstance(self.runner, Playback)

    @property
    def precision(self) -> str:
        return self.runner.precision

    def outputs(self, index: int, feeds: Tensors, like: Tensors) -> Tensors:
        """For the sample at `index`. A recording may lack its shapes, and takes them from `like`."""
        return self.runner.play(index, like) if isinstance(self.runner, Playback) else self.runner.run(feeds)

    def describe(self, report: Report) -> None:
        report.backend = self.runner.backend
        report.data["precision"] = self.precision
        if isinstance(self.runner, Playback):
            report.note(*self.runner.notes)
        if self.backend is not None:
            report.note(*self.backend.notes)
            if self.backend.calibration:
                report.about["scales"] = f"INT8 scales from {self.backend.calibration.origin}"
        if self.engine is not None:
            describe_engine(
                self.engine, report, self.backend.options.build_precision if self.backend else None
            )
        if self.runner.backend == "emulated":
            report.summary += "; TensorRT did not run"
            report.note("a forecast finds overflow and precision loss, and can say nothing of a real engine")


def describe_engine(engine: Engine, report: Report, asked: str | None = None) -> None:
    counts = engine.precision_counts
    layers = ", ".join(f"{number} {precision}" for precision, number in counts.items())
    report.about["engine"] = f"{engine.gpu.name}; layers: {layers or 'their precision is not recorded'}"
    report.data.update(precision=engine.precision, layer_precisions=counts)
    report.data["versions"] = {engine.backend: engine.trt.version, "gpu": engine.gpu.name}
    report.note(*engine.notes)
    if asked and asked != engine.precision and (asked, engine.precision) != ("tf32", "fp16"):
        report.note(
            f"{asked} was asked for, and the engine runs in {engine.precision}: the budget follows the engine"
        )


class Plan:
    """A candidate before it is opened: enough to start on the reference while the engine builds."""

    def __init__(self, case: Case, against: PathLike | None) -> None:
        self.case, self.against = case, against
        self.backend: Backend | None = None
        self.file: EngineFile | None = None
        options = case.engine_options
        if against is None:
            self.backend = Backend(case, chosen_backend(options))
        elif not Path(against).exists():
            raise InputError(f"{against}: no such file or folder")
        elif is_engine_file(against):
            self.file = open_engine_file(against)
        elif model_format(against):
            other = load_model(against, replace(case.model_options, weights=None))
            other = other if options.plugin else inlined(other)
            _match_ends(other, case)
            self.backend = Backend(case, chosen_backend(options) if options.backend else "onnxruntime", other)

    @property
    def likely_precision(self) -> str | None:
        return (
            self.case.engine_options.build_precision
            if self.backend and self.backend.kind == "tensorrt"
            else None
        )

    @contextmanager
    def open(self) -> Iterator[Candidate]:
        case, name = self.case, Path(self.against or "").name
        if self.backend is not None:
            with self.backend.open() as runner:
                yield Candidate(runner, f"{name} in {runner.title}" if name else runner.title, self.backend)
        elif self.file is not None:
            with closing(load_engine(self.file, case.engine_options)) as engine:
                yield Candidate(Conformed(engine, case.model), f"{name} in {engine.title}", file=self.file)
        else:
            from trtdebug.runners.recorded import Recorded

            yield Candidate(
                Recorded(self.against or "", case.model, len(case.samples), case.engine_options.precision),
                name,
            )


def _match_ends(other: Model, case: Case) -> None:
    """In place. A lone input or output needs no name."""
    graph, own = other.graph, case.model.graph
    for theirs, ours in ((graph.input, own.input), (graph.output, own.output)):
        if len(theirs) == len(ours) == 1 and ours[0].name not in {*given_names(graph), *producers(graph)}:
            rename(graph, theirs[0].name, ours[0].name)
            theirs[0].name = ours[0].name
    extra = [spec.name for spec in other.inputs if spec.name not in {own.name for own in case.model.inputs}]
    if extra:
        raise InputError(
            f"{other.path}: takes {listing(extra)}, and {case.model.path.name} has no such input"
        )
