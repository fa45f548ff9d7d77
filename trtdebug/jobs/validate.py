"""`validate`: the CI gate, which runs the checks in a trtdebug.toml."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Sequence

from trtdebug.errors import InputError, Interrupted, TrtdebugError
from trtdebug.files import PathLike, refuse_overwrite, write_file
from trtdebug.jobs.gate.check import Gate
from trtdebug.jobs.gate.config import Check, read_checks
from trtdebug.jobs.gate.shard import Shard
from trtdebug.jobs.gate.summary import Outcome, combined
from trtdebug.render.junit import JUNIT, junit_text
from trtdebug.render.markdown import markdown_text
from trtdebug.render.targets import check_target
from trtdebug.report import Report


def validate(
    config: PathLike = "trtdebug.toml",
    *,
    junit: PathLike | None = None,
    markdown: PathLike | None = None,
    shard: str | None = None,
    record: bool = False,
    jobs: int | None = None,
) -> Report:
    """Run every check, or with `record` save the references of those that name a recording.

    A check that cannot run does not stop the others: the report then fails, and `data["error"]` says why.
    If none can run, the first one's error is raised. `junit` and `markdown` are written either way.
    """
    files = _Files(config, junit, markdown)
    outcomes: list[Outcome] = []
    part = Shard()
    try:
        part = Shard.parse(shard)
        if jobs is not None and not 1 <= jobs <= 1024:
            raise InputError(f"--jobs is {jobs}, and must be from 1 to 1024")
        checks = read_checks(config)
        files.protect([file for check in checks for file in check.files])
        for check in _recordable(checks, config) if record else checks:
            outcomes.append(_run(check, part, record, jobs, files))
        if all(outcome.status == "skipped" for outcome in outcomes):
            raise InputError(
                f"no sample falls to shard {part}, and checking nothing is no pass", "use fewer shards"
            )
    except BaseException as error:  # whatever ends the run, CI must not find an older file that passes
        kind = Interrupted if isinstance(error, KeyboardInterrupt) else TrtdebugError
        problem = error if isinstance(error, TrtdebugError) else kind(f"the run ended with {error!r}")
        files.write([*outcomes, Outcome(Path(config).name, error=problem)], part)
        raise
    files.write(outcomes, part)
    return _report(outcomes, Path(config).name, part)


class _Files:
    """The JUnit and Markdown files, which must never replace something that a check reads."""

    def __init__(self, config: PathLike, junit: PathLike | None, markdown: PathLike | None) -> None:
        self._junit, self._markdown = junit, markdown
        self.refusal: InputError | None = None
        if junit is not None:
            check_target(junit, JUNIT)
        if junit is not None and markdown is not None and Path(junit).resolve() == Path(markdown).resolve():
            raise InputError(f"{junit}: is given for both --junit and --markdown")
        self.protect([config])

    def protect(self, inputs: Sequence[PathLike | None]) -> None:
        try:
            for target in filter(None, (self._junit, self._markdown)):
                refuse_overwrite(target, inputs)
        except InputError as error:
            self.refusal = error
            raise

    def write(self, outcomes: Sequence[Outcome], shard: Shard) -> None:
        checks = [outcome.document() for outcome in outcomes]
        part = f"shard {shard}" if shard.total > 1 else ""
        for target, render in ((self._junit, junit_text), (self._markdown, markdown_text)):
            if target is not None and self.refusal is None:
                write_file(target, render(checks, part))


def _recordable(checks: Sequence[Check], config: PathLike) -> list[Check]:
    chosen = [check for check in checks if check.recording]
    if not chosen:
        raise InputError(f"{config}: no check names a recording", 'add to a check: recording = "references/"')
    if len({Path(check.recording or "").resolve() for check in chosen}) < len(chosen):
        raise InputError(f"{config}: two checks name the same recording", "give each a folder of its own")
    return chosen


def _run(check: Check, shard: Shard, record: bool, jobs: int | None, files: _Files) -> Outcome:
    outcome, start = Outcome(check.name), time.perf_counter()
    try:
        gate = Gate(check, shard, jobs)
        files.protect(gate.case.files)
        if gate.indices:
            outcome.report = gate.record() if record else gate.judge()
    except TrtdebugError as error:
        if error is files.refusal:
            raise
        outcome.error = type(error)(f"check {check.name}: {error.message}", error.fix, error.cause)
    outcome.seconds = time.perf_counter() - start
    return outcome


def _report(outcomes: Sequence[Outcome], title: str, shard: Shard) -> Report:
    errors = [outcome.error for outcome in outcomes if outcome.error]
    if not any(outcome.report for outcome in outcomes):
        raise errors[0]
    report = combined(outcomes, title)
    report.data["checks"] = checks = [outcome.document() for outcome in outcomes]
    report.data["shard"] = str(shard)
    if shard.total > 1:
        report.summary += f" (shard {shard})"
    if errors:
        report.data["error"] = next(check["error"] for check in checks if "error" in check)
    return report
