"""The reports of all the checks as one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Sequence

from trtdebug.errors import TrtdebugError
from trtdebug.render.document import error_document, report_document
from trtdebug.report import Report, Table
from trtdebug.text import count


@dataclass
class Outcome:
    """A check has a report or an error, or neither if none of its samples fell to this shard."""

    name: str
    report: Report | None = None
    error: TrtdebugError | None = None
    seconds: float = 0.0

    @property
    def status(self) -> str:
        if self.report:
            return self.report.verdict
        return "error" if self.error else "skipped"

    def document(self) -> dict[str, Any]:
        """The check's entry under `checks`: the keys of a whole report, and its name and status."""
        if self.error:
            document = error_document("validate", self.error)
        elif self.report:
            document = report_document(self.report)
        else:
            document = {
                **report_document(Report("validate", "no sample fell to this shard")),
                "verdict": None,
            }
        return {"name": self.name, "status": self.status, "seconds": round(self.seconds, 3), **document}


def combined(outcomes: Sequence[Outcome], title: str) -> Report:
    """It shows the answers and the pictures of the first check that fails, or else of the first."""
    reports = [(outcome.name, outcome.report) for outcome in outcomes if outcome.report]
    shown = next((report for _, report in reports if not report.passed), reports[0][1])
    if len(outcomes) == 1:
        return replace(shown, data=dict(shown.data), about=dict(shown.about))
    # The whole is a forecast only if every check is one.
    real_backends = [report.backend for _, report in reports if report.backend != "emulated"]
    whole = replace(
        shown,
        summary=_summary(outcomes, title),
        backend=real_backends[0] if real_backends else "emulated",
        findings=[],
        tensors=[],
        tables=[Table("", ["check", "result", "samples", ""], [_row(outcome) for outcome in outcomes])],
        notes=[],
        about={},
        data={},
        ready=not any(outcome.error for outcome in outcomes),
    )
    for outcome in outcomes:
        if outcome.error and outcome.error.fix:
            whole.note(f"{outcome.name}: {outcome.error.fix}")
    for name, report in reports:
        _add_check(whole, name, report)
    return whole


def _summary(outcomes: Sequence[Outcome], title: str) -> str:
    failed = sum(outcome.status in ("fail", "error") for outcome in outcomes)
    forecasts = sum(outcome.report.backend == "emulated" for outcome in outcomes if outcome.report)
    summary = f"{title}: {failed} of {count(len(outcomes), 'check')} fail"
    return f"{summary}; TensorRT did not run for {count(forecasts, 'forecast')}" if forecasts else summary


def _add_check(whole: Report, name: str, report: Report) -> None:
    """Copy one check's results into `whole`, each marked with the check's name."""
    for finding in report.findings:
        details = {**finding.details, "check": name}
        whole.findings.append(replace(finding, evidence=f"{name}: {finding.evidence}", details=details))
    whole.tensors += [replace(tensor, details={**tensor.details, "check": name}) for tensor in report.tensors]
    if not report.passed:
        whole.tables += [replace(table, title=name) for table in report.tables]
    whole.note(*report.notes)


def _row(outcome: Outcome) -> list[str]:
    report = outcome.report
    if report is None:
        return [outcome.name, outcome.status.upper(), "", outcome.error.message if outcome.error else ""]
    result = report.headline if report.passed else "FAIL"  # a failing forecast's headline is FORECAST
    samples = report.about.get("samples", "").split(";")[0]  # without the name of the one that is explained
    facts = "; ".join(report.about[key] for key in ("agreement", "latency") if key in report.about)
    return [outcome.name, result, samples, facts]
