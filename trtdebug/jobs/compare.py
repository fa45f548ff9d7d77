"""`compare`: preprocess, build, run, judge against the reference, explain."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from numbers import Integral
from typing import Any

import numpy as np

from trtdebug.causes.engine import version_finding
from trtdebug.causes.export import hidden_training_finding
from trtdebug.errors import InputError, SetupError
from trtdebug.files import PathLike
from trtdebug.jobs.candidate import Candidate, CandidatePlan
from trtdebug.jobs.case import Case, open_case
from trtdebug.jobs.reference import Reference
from trtdebug.jobs.trial import Trial, WorstResults, run_trial
from trtdebug.judge.decisions import Agreements
from trtdebug.judge.task import Hints
from trtdebug.judge.tensor import Tolerance
from trtdebug.preprocess.labels import load_labels
from trtdebug.progress import track
from trtdebug.report import Exhibit, Report
from trtdebug.runners.tensorrt.api import load_tensorrt


def compare(
    model: PathLike,
    inputs: Any = (),
    *,
    against: PathLike | None = None,
    reference: Any = None,
    layers: bool = False,
    labels: PathLike | None = None,
    task: str | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    runs: int | None = None,
    **options: Any,
) -> Report:
    """Judge a fresh engine, or `against`, by what `model` gives for `inputs`, and name the cause if it fails.

    `inputs` is a path, an array, a mapping of arrays by name, or a list of those.
    """
    tolerance = Tolerance(atol, rtol)
    if runs is not None and not (isinstance(runs, Integral) and runs >= 1):
        raise InputError(f"--runs is {runs!r}, and must be a whole number, 1 or more")
    case = open_case(model, inputs, options, against=against, atol=atol, rtol=rtol)
    hints = Hints(task, load_labels(labels, case.model.path, case.model.metadata))
    plan, truth = CandidatePlan(case, against), Reference(case, reference, tolerance, hints)
    report = Report("compare", f"{case.model.path.name}, on {case.samples.title}")
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        # The reference and the budget are worked out while the engine builds or loads.
        first_expected = pool.submit(truth.expect, 0, case.samples[0].tensors, plan.likely_precision)
        wrong_range = pool.submit(truth.range_finding, case)
        candidate = open_candidate(plan, stack, report)
        if candidate is not None:
            report.summary = (
                f"{case.model.path.name}, {candidate.title}, against {truth.title}, on {case.samples.title}"
            )
            trial = _judge_samples(case, candidate, truth, report, first_expected=first_expected, runs=runs)
            if finding := wrong_range.result():
                report.findings.insert(0, finding)
            _find_causes(case, candidate, trial, report, layers)
            show_trial(trial, report)
            candidate.describe(report)
    case.describe(report)
    report.note(*truth.notes)
    if report.passed and candidate is not None and candidate.engine is not None:
        report.note(
            "this covers the engine, not your application: for that, see `trtdebug capture` and `diagnose`"
        )
    return report


def open_candidate(plan: CandidatePlan, stack: ExitStack, report: Report) -> Candidate | None:
    """The candidate, which closes with `stack`. None if a finding keeps it from running at all."""
    if plan.backend is not None and (finding := plan.backend.scales_finding()):
        report.backend = plan.backend.name
        report.findings.append(finding)
        return None
    try:
        return stack.enter_context(plan.open())
    except SetupError as error:
        if plan.file is None or error.cause != "engine-version":
            raise
        report.backend = load_tensorrt().backend
        report.findings.append(version_finding(plan.file, error, plan.case.build_command(plan.file.path)))
        return None


def _judge_samples(
    case: Case,
    candidate: Candidate,
    truth: Reference,
    report: Report,
    *,
    first_expected: Future,
    runs: int | None,
) -> Trial:
    """Fill in the worst result for each output. Returns the first trial that fails, or else the first."""
    worst, agreements, shown = WorstResults(), Agreements(), None
    for index, sample in enumerate(track("comparing", case.samples)):
        if index == 0:
            expectation, source_outputs = first_expected.result()
        else:
            expectation, source_outputs = truth.expect(index, sample.tensors, None)
        # Only the first sample is run repeatedly, to expose an unstable engine.
        trial = run_trial(candidate, index, sample.name, expectation, runs if index == 0 else 1)
        results = trial.results
        if source_outputs is not None:
            results = truth.check_export(expectation, source_outputs, trial.actual, results, report)
        worst.add(results)
        agreements.add(expectation.task, trial.agreement(sample))
        if trial.repeats is not None:
            report.about["runs"] = trial.stability
        if shown is None or (trial.failed and not shown.failed):
            shown = trial
    assert shown is not None
    report.tensors = worst.results
    agreements.describe(report)
    report.data["samples"] = {"count": len(case.samples), "failed": worst.failed, "shown": shown.sample}
    if len(case.samples) > 1:
        report.about["samples"] = f"{worst.failed} of {len(case.samples)} fail; shown: {shown.sample}"
    return shown


def _find_causes(case: Case, candidate: Candidate, trial: Trial, report: Report, layers: bool) -> None:
    if trial.failed or layers:
        from trtdebug.jobs.explain.search import explain  # slow to import, and a pass never needs it

        explain(case, candidate, trial, report, layers)
    if report.passed and (finding := hidden_training_finding(case.model, trial.expectation)):
        report.findings.append(finding)


def show_trial(trial: Trial, report: Report) -> None:
    """Put both sides' answers in the report, with the tensors for its pictures."""
    expected, task = trial.expectation.outputs, trial.expectation.task
    if task is not None:
        task.show(expected, "reference", report)
        task.show(trial.actual, "candidate", report)
    for name, values in trial.expectation.feeds.items():
        report.exhibits.append(Exhibit(name, "input", values))
    for name, values in expected.items():
        report.exhibits.append(Exhibit(name, "output", values, trial.actual.get(name)))
    if report.passed and all(map(_is_blank, expected.values())):
        report.note("every output is constant or empty for this input, so agreeing on it proves little")


def _is_blank(values: np.ndarray) -> bool:
    return values.size == 0 or (values.size > 1 and values.min() == values.max())
