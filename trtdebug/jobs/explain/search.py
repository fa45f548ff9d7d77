"""The order in which causes are looked for."""

from __future__ import annotations

from trtdebug.causes.raw_pixels import unscaled_input
from trtdebug.jobs.candidate import Candidate
from trtdebug.jobs.case import Case
from trtdebug.jobs.explain.failure import Failure
from trtdebug.jobs.explain.inside import inner_causes
from trtdebug.jobs.explain.outside import outer_causes
from trtdebug.jobs.trial import Trial
from trtdebug.report import Finding, Report


def explain(
    case: Case,
    candidate: Candidate,
    trial: Trial,
    report: Report,
    layers: bool = False,
    *,
    despite_slow_builds: bool = False,
) -> None:
    """Add to `report` the findings, layers and notes for one trial.

    `layers` has every layer checked. Without it they are checked if no cheaper cause is found, and then only
    where builds are quick, or `despite_slow_builds`.
    """
    failure, backend = Failure(case, candidate, trial, report), candidate.backend
    findings = outer_causes(failure, layers) if trial.failed else []
    last_resort: list[Finding] = []
    if backend is not None:
        # A faulty layer is a better explanation than rounding that is only suspected.
        last_resort = [f for f in findings if f.cause == "precision" and f.certainty == "suspected"]
        if last_resort:
            findings = []
        cause_missing = bool(trial.failed) and not findings
        if layers or (cause_missing and (despite_slow_builds or backend.builds_quickly)):
            findings += inner_causes(failure, backend, findings[0] if findings else None)
    elif layers:
        report.note("a file cannot be tapped: --layers needs a fresh build, or --against a model")
    if trial.failed and not findings:
        findings = last_resort or [_unexplained(failure)]
    if findings and findings[0].cause == "overflow" and not case.samples.random:
        findings[:1] = _root_of_overflow(failure, findings[0])
    report.findings += findings


def _root_of_overflow(failure: Failure, overflow: Finding) -> list[Finding]:
    """What to report in place of `overflow`: the unscaled input that causes it, if there is one."""
    known = next((f for f in failure.report.findings if f.cause == "normalization"), None)
    root = unscaled_input(failure.model, failure.trial.expectation, overflow, known)
    if root is None:
        return [overflow]
    if failure.case.samples.guessed:
        overflow.evidence += f"\nthe recipe is a guess, and {root.where} divided by 255 causes no overflow"
        return [overflow]
    return [] if root is known else [root]  # a known one is in the report already


def _unexplained(failure: Failure) -> Finding:
    worst, candidate, layers = failure.worst, failure.candidate, failure.report.layers
    evidence = f"on {failure.trial.sample}: {worst.problem}"
    if worst.error < float("inf"):
        evidence += f"; the error is {worst.error:.2g} and the budget {worst.budget:.2g}"
    if layers:
        evidence += "\nno single layer is over its own budget"
        drifted = [layer for layer in layers if layer.inherited > layer.inherited_budget]
        if drifted:
            evidence += f"; the error first passes its budget at {drifted[0].nodes[0]}"
        fix = "try --precision fp32: if that passes, rounding adds up more than the emulation expects"
    elif candidate.backend is not None:
        fix = f"find the layer:  {failure.case.command('compare', layers=True)}"
    elif candidate.file is not None:
        fix = f"check that {candidate.file.path.name} was built from this model"
    else:
        fix = (
            "check that it was recorded from these inputs; `trtdebug diagnose` looks for an "
            "application's mistake"
        )
    return Finding("unexplained", "suspected", worst.name, evidence, fix)
