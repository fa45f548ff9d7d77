"""`diagnose`: what did the application do wrong?"""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from trtdebug.causes.application.response import range_finding_in
from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.jobs.case import as_list, open_case
from trtdebug.jobs.diagnosis.exam import Exam
from trtdebug.jobs.diagnosis.recipes import add_ranking, check_config
from trtdebug.jobs.diagnosis.session import Session
from trtdebug.jobs.diagnosis.subject import UFF_RULE, Subject, takes_planes
from trtdebug.judge.decisions import lists_in, recognise
from trtdebug.judge.task import Hints
from trtdebug.judge.tensor import Tolerance
from trtdebug.model.model import Model
from trtdebug.preprocess.labels import load_labels
from trtdebug.preprocess.sources.deepstream_config import read_deepstream_config
from trtdebug.report import Exhibit, Report
from trtdebug.tensors.captures import Execution, read_capture
from trtdebug.text import listing

_GIVE = "give --app-input, --app-output, --app-config or --capture"


@np.errstate(all="ignore")  # junk in a buffer is evidence here
def diagnose(
    model: PathLike,
    inputs: Any = (),
    *,
    app_input: Any = None,
    app_output: Any = None,
    app_config: PathLike | None = None,
    capture: PathLike | None = None,
    frame: int | None = None,
    labels: PathLike | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    **options: Any,
) -> Report:
    """Name the mistakes that an application made with `inputs`, from whatever it saved. It needs no GPU.

    `app_input` and `app_output` are a path, an array, a mapping of those by name, or a list of `NAME=PATH`.
    """
    tolerance, case = Tolerance(atol, rtol), open_case(model, inputs, options)
    if capture is not None and (as_list(app_input) or as_list(app_output)):
        raise InputError("--capture holds both sides already", "leave out --app-input and --app-output")
    config = None if app_config is None else read_deepstream_config(app_config)
    runs = [] if capture is None else _executions(capture, case.model)
    captured = [tensor.shape for run in runs[:1] for tensor in run.tensors if tensor.role == "input"]
    subject = Subject(case, takes_planes(case.model, captured), tolerance)
    session = Session(subject, capture or app_input, capture or app_output, runs)
    int8 = config is not None and config.precision.startswith("int8")
    precision = case.engine_options.precision or ("int8" if int8 else "fp16")
    report = Report("diagnose", "", "recorded" if session.recordings else "onnxruntime")
    exam = session.examine(
        load_labels(labels, case.model.path, case.model.metadata), precision, frame, report
    )
    given = [recording.title for recording in session.recordings]
    if config is not None:
        check_config(exam, config)
        given.append(config.path.name)
    _check_recipe(exam, report)
    if not (given or exam.findings or report.tables):
        raise InputError("there is nothing of the application to check", _GIVE)
    _tell_scope(report, exam, given)
    _fill(report, exam)
    return report


def _executions(capture: PathLike, model: Model) -> Sequence[Execution]:
    return read_capture(capture).of_model({spec.name for spec in (*model.inputs, *model.outputs)})


def _check_recipe(exam: Exam, report: Report) -> None:
    """A guessed recipe is ranked among the usual ones, and a stated one is held against the model."""
    samples = exam.subject.samples
    normalisations = [finding for finding in exam.findings if finding.cause == "normalization"]
    if samples.random:
        return
    if samples.guessed:
        add_ranking(exam, report)
    elif not any(finding.certainty == "suspected" for finding in normalisations):
        wrong = range_finding_in(exam.subject.oracle, exam.feeds, "the recipe" if samples.recipe else "INPUT")
        if wrong and normalisations:
            exam.notes.append(f"the recipe may be what is wrong: {wrong.evidence}")
        elif wrong:
            exam.findings.append(wrong)


def _tell_scope(report: Report, exam: Exam, given: list[str]) -> None:
    """Says what of the application was checked, so that finding nothing is not read as more than it is."""
    case = exam.subject.case
    report.data["checked"] = exam.checked
    report.judged = bool(exam.checked)
    report.summary = f"{case.model.path.name}, {listing(list(dict.fromkeys(given))) or 'the recipe alone'}"
    if not case.samples.random:
        report.summary += f", on {case.samples.title}"
    if not given:
        report.summary = f"no application was checked: {report.summary}"
        report.note(f"this does not show that an application is right: to check one, {_GIVE}")
    elif not exam.checked:
        report.summary = f"only the range of the values was checked: {report.summary}"


def _fill(report: Report, exam: Exam) -> None:
    subject = exam.subject
    report.findings, report.tensors = exam.findings, exam.results
    report.about.update(exam.about)
    if "side" in exam.about:
        report.data["side"] = exam.about["side"].partition(":")[0]
    subject.case.describe(report)
    if subject.samples.random:
        report.notes = [note for note in report.notes if "random data" not in note]
        report.about["recipe"] = "none"
    report.note(*exam.notes, *([UFF_RULE] if subject.planar else []))
    if report.passed and exam.sent and not exam.received:
        report.note(
            "this covers the input alone: --app-output or --capture also checks the upload and the engine"
        )
    _show(report, exam)


def _show(report: Report, exam: Exam) -> None:
    """The pictures and predictions of both sides."""
    subject, right, expected = exam.subject, exam.feeds, exam.expected
    if subject.samples.random:
        right = {**exam.feeds, **exam.sent}
        expected = exam.effects.outputs(right) or {}
    actual = exam.received or (exam.effects.outputs(exam.sent) if exam.sent else None) or {}
    report.exhibits += [Exhibit(name, "input", values, exam.sent.get(name)) for name, values in right.items()]
    report.exhibits += [
        Exhibit(name, "output", values, actual.get(name)) for name, values in expected.items()
    ]
    hints = Hints(labels=exam.labels)
    task = recognise(expected, right, hints, lists_in(expected, subject.oracle.selected, hints))
    if task is not None:
        task.show(expected, "reference", report)
        if actual:
            task.show(actual, "candidate", report)
