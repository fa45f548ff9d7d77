"""`run`: a model or an engine on some inputs, with its predictions and latency."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any, Collection

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.jobs.backend import Backend, chosen_backend
from trtdebug.jobs.candidate import Candidate, describe_engine
from trtdebug.jobs.case import input_list, open_case
from trtdebug.jobs.options import split_options
from trtdebug.jobs.samples import FeedOptions, Sample, Samples, open_samples
from trtdebug.jobs.statistics import STATISTICS_HEADER, statistics, statistics_cells
from trtdebug.judge.classes import Classifier, top_classes
from trtdebug.judge.decisions import lists_in, recognise
from trtdebug.judge.detectors import Detector
from trtdebug.judge.rows import selected_outputs
from trtdebug.judge.task import Hints, Task
from trtdebug.model.load import ModelOptions
from trtdebug.model.spec import Tensors
from trtdebug.preprocess.labels import load_labels
from trtdebug.progress import track
from trtdebug.report import Finding, Report, Table
from trtdebug.runners.base import Runner
from trtdebug.runners.options import EngineOptions
from trtdebug.runners.tensorrt.engine import Engine, load_engine
from trtdebug.runners.tensorrt.plan import is_engine_file, open_engine_file


def run(
    model: PathLike,
    inputs: Any = (),
    *,
    labels: PathLike | None = None,
    task: str | None = None,
    **options: Any,
) -> Report:
    """Run an engine file, or build a model and run that. Nothing is judged, except that NaN fails."""
    if is_engine_file(model):
        return _run_file(Path(model), inputs, labels, task, options)
    case = open_case(model, inputs, options)
    hints = Hints(task, load_labels(labels, case.model.path, case.model.metadata))
    backend = Backend(case, chosen_backend(case.engine_options))
    finding = backend.scales_finding()
    if finding is None:
        with backend.open() as runner:
            candidate, selected = Candidate(runner, runner.title, backend), selected_outputs(case.model)
            report = _new_report(case.model.path, runner, case.samples)
            _predict(runner, case.samples, hints, report, engine=candidate.engine, selected=selected)
            candidate.describe(report)
    else:
        report = Report("run", f"{case.model.path.name}: nothing was run", backend.name, findings=[finding])
    case.describe(report)
    return report


def _run_file(
    path: Path, inputs: Any, labels: PathLike | None, task: str | None, options: dict[str, Any]
) -> Report:
    cuts, feed_options, engine_options = split_options(options, ModelOptions, FeedOptions, EngineOptions)
    if cuts != ModelOptions():
        raise InputError(f"{path}: an engine cannot be cut", "give the model that it was built from")
    file = open_engine_file(path)
    hints = Hints(task, load_labels(labels, path, file.metadata))
    with closing(load_engine(file, engine_options)) as engine:
        given = input_list(inputs)
        # With nothing to settle its dynamic axes, it runs in the shapes that it was tuned for.
        specs = engine.inputs if given or feed_options.shape or feed_options.batch else engine.usual_inputs
        samples = open_samples(given, specs, feed_options, beside=path, metadata=file.metadata)
        report = _new_report(path, engine, samples)
        _predict(engine, samples, hints, report, engine=engine)
        describe_engine(engine, report)
    samples.describe(report)
    return report


def _new_report(path: Path, runner: Runner, samples: Samples) -> Report:
    return Report("run", f"{path.name}, {runner.title}, on {samples.title}", runner.backend)


def _predict(
    runner: Runner,
    samples: Samples,
    hints: Hints,
    report: Report,
    *,
    engine: Engine | None,
    selected: Collection[str] = (),
) -> None:
    """`engine` is the one behind `runner`, to be timed. `selected` are the outputs of NMS, TopK and such."""
    results: list[dict[str, Any]] = []
    for index, sample in enumerate(track("running", samples)):
        outputs = runner.run(sample.tensors)
        if index == 0:
            _describe_outputs(outputs, report)
            if engine is not None:
                _describe_latency(engine, report)
        if not report.findings and (finding := _nan_finding(outputs, sample)):
            report.findings.append(finding)
        task = recognise(outputs, sample.tensors, hints, lists_in(outputs, selected, hints), selected)
        if task is None:
            continue
        if not results:
            report.data["task"] = task.name
            task.show(outputs, "candidate", report)
        results += [_result(task, outputs, slot, name) for slot, name in enumerate(_slot_names(sample))]
    report.data["results"] = results
    already_shown = len(results) == 1 and (report.predictions or report.boxes.get("candidate"))
    if results and not already_shown:
        rows = [[result["sample"], result["answer"]] for result in results]
        report.tables.append(Table("", ["sample", "answer"], rows))


def _slot_names(sample: Sample) -> list[str]:
    """A name for each real image of a batch. Anything else has one answer, under the sample's name."""
    for files in sample.images_of.values():
        if len(files) == sample.count > 1:
            return [file.name for file in files]
    return [sample.name]


def _nan_finding(outputs: Tensors, sample: Sample) -> Finding | None:
    for name, values in outputs.items():
        if values.dtype.kind == "f" and np.isnan(values).any():
            fix = "`trtdebug compare` on the model names the cause"
            return Finding("unexplained", "suspected", name, f"it holds NaN on {sample.name}", fix)
    return None


def _result(task: Task, outputs: Tensors, slot: int, sample: str) -> dict[str, Any]:
    result: dict[str, Any] = {"sample": sample, "answer": task.answer(outputs, slot)}
    if isinstance(task, Classifier):
        result["predictions"] = top_classes(outputs[task.output], task.labels, slot)
    if isinstance(task, Detector):
        result["boxes"] = task.shown(outputs, slot)
    return result


def _describe_outputs(outputs: Tensors, report: Report) -> None:
    facts = [{"name": name, **statistics(values)} for name, values in outputs.items()]
    report.data["outputs"] = facts
    rows = [[output["name"], *statistics_cells(output)] for output in facts]
    report.tables.append(Table("", ["output", *STATISTICS_HEADER], rows))


def _describe_latency(engine: Engine, report: Report) -> None:
    times = [1000 * seconds for seconds in engine.latencies()]
    report.data["latency_ms"] = {"median": median(times), "max": max(times), "runs": len(times)}
    report.about["latency"] = f"{median(times):.3g} ms, the median of {len(times)} runs, without copies"
