"""What `compare` judges: a fresh build, or whatever `--against` names."""

from __future__ import annotations

from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.jobs.backend import Backend, chosen_backend
from trtdebug.jobs.case import Case, check_path
from trtdebug.jobs.second_model import load_against
from trtdebug.model.formats import model_format
from trtdebug.model.spec import Tensors
from trtdebug.report import Report
from trtdebug.runners.base import Playback, Runner
from trtdebug.runners.tensorrt.conform import Conformed
from trtdebug.runners.tensorrt.engine import Engine, load_engine
from trtdebug.runners.tensorrt.plan import EngineFile, is_engine_file, open_engine_file


@dataclass
class Candidate:
    """What is being judged, ready to run.

    One that was made from a model has a `backend`, which can build it again with inner tensors as outputs.
    A deployed engine has a `file`. A recording has neither.
    """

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
        if isinstance(self.runner, Playback):
            return self.runner.play(index, like)
        return self.runner.run(feeds)

    def describe(self, report: Report) -> None:
        report.backend = self.runner.backend
        report.data["precision"] = self.precision
        if isinstance(self.runner, Playback):
            report.note(*self.runner.notes)
        if self.backend is not None:
            report.note(*self.backend.notes)
            if self.backend.calibration:
                self.backend.calibration.describe(report)
        if self.engine is not None:
            asked = self.backend.options.build_precision if self.backend else None
            describe_engine(self.engine, report, asked)
        if self.runner.backend == "emulated":
            report.summary += "; TensorRT did not run"
            report.note("a forecast finds overflow and precision loss, and can say nothing of a real engine")


def describe_engine(engine: Engine, report: Report, asked: str | None = None) -> None:
    """`asked` is the precision that it was built with, if we built it."""
    counts = engine.precision_counts
    layers = ", ".join(f"{number} {precision}" for precision, number in counts.items())
    report.about["engine"] = f"{engine.gpu.name}; layers: {layers or 'their precision is not recorded'}"
    report.data.update(precision=engine.precision, layer_precisions=counts)
    report.data["versions"] = {engine.backend: engine.trt.version, "gpu": engine.gpu.name}
    report.note(*engine.notes)
    fp16_graph = asked == "tf32" and engine.precision == "fp16"  # the default flag, and the model's own types
    if asked and asked != engine.precision and not fp16_graph:
        report.note(
            f"{asked} was asked for, and the engine runs in {engine.precision}: the budget follows the engine"
        )


class CandidatePlan:
    """How the candidate will be opened: enough to start on the reference while the engine builds.

    `backend` and `file` are those of the `Candidate` to come.
    """

    def __init__(self, case: Case, against: PathLike | None) -> None:
        self.case, self.against = case, against
        self.backend: Backend | None = None
        self.file: EngineFile | None = None
        options = case.engine_options
        if against is None:
            self.backend = Backend(case, chosen_backend(options))
            return
        check_path("--against", against)
        if not Path(against).exists():
            raise InputError(f"{against}: no such file or folder")
        if is_engine_file(against):
            self.file = open_engine_file(against)
        elif model_format(against):
            kind = chosen_backend(options) if options.backend else "onnxruntime"
            self.backend = Backend(case, kind, load_against(case, against))

    @property
    def likely_precision(self) -> str | None:
        """The precision whose budget is worth working out during the build. None if there is no build."""
        if self.backend is None or self.backend.kind != "tensorrt":
            return None
        return self.case.engine_options.build_precision

    @contextmanager
    def open(self) -> Iterator[Candidate]:
        case, path = self.case, self.against or ""
        name = Path(path).name
        if self.backend is not None:
            with self.backend.open() as runner:
                yield Candidate(runner, f"{name} in {runner.title}" if name else runner.title, self.backend)
        elif self.file is not None:
            with closing(load_engine(self.file, case.engine_options)) as engine:
                yield Candidate(Conformed(engine, case.model), f"{name} in {engine.title}", file=self.file)
        else:
            from trtdebug.runners.recorded import Recorded

            recording = Recorded(path, case.model, case.samples, case.engine_options.precision)
            yield Candidate(recording, name)
