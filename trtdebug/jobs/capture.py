"""`capture`: record what an application feeds TensorRT and gets back."""

from __future__ import annotations

import os
import shlex
import shutil
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Sequence

from trtdebug.errors import InputError, SetupError
from trtdebug.files import PathLike
from trtdebug.report import Finding, Report, Table
from trtdebug.tensors import recorder
from trtdebug.tensors.captures import Capture, CapturedEngine, Execution, read_capture
from trtdebug.text import command_line, listing, shape_text
from trtdebug.text import count as counted

_MOST_REMARKS = 5


def capture(
    command: str | Sequence[PathLike],
    out: PathLike,
    *,
    count: int = recorder.DEFAULT_COUNT,
    max_mb: float = recorder.DEFAULT_MEGABYTES,
    skip: int = 0,
    stdout: int | None = None,
) -> Report:
    """Run `command` and record its TensorRT executions in the folder `out`.

    The application's exit code is `data["exit_code"]`. `stdout` is a file descriptor for what it prints.
    """
    words = shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
    if not words:
        raise InputError("there is no command to run", "give one: trtdebug capture -o run -- python app.py")
    try:
        code = recorder.launch(words, Path(out), count=count, megabytes=max_mb, skip=skip, stdout=stdout)
    except recorder.CaptureError as error:
        needs_python = words[0].endswith(".py") and not shutil.which(words[0])
        fix = f"run it as: {command_line('python', *words)}" if needs_python else ""
        raise InputError(str(error), fix) from error
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(f"{out}: is a file, and a folder is needed") from error
    except OSError as error:
        raise SetupError(f"{error.filename or out}: {error.strerror}") from error
    return _report(read_capture(out), code)


def _report(captured: Capture, code: int) -> Report:
    executions = captured.executions
    recorded = f"recorded {counted(len(executions), 'execution')}" if executions else "nothing was recorded"
    report = Report("capture", f"{recorded} in {captured.folder}; the application exited with {code}")
    report.data = {"folder": captured.folder, "exit_code": code, "executions": list(map(asdict, executions))}
    if not executions:
        reason, fix = recorder.why_empty(captured.events)
        report.findings.append(Finding("unexplained", "suspected", "the application", reason, fix))
        return report
    report.tables = [_table(executions)]
    report.about["engine"] = "\n".join(dict.fromkeys(_engine_text(run.engine) for run in executions))
    report.about["next"] = f"trtdebug diagnose MODEL IMAGE --capture {command_line(captured.folder)}"
    remarks = [remark for run in executions for remark in run.remarks]
    more = [f"and {len(remarks) - _MOST_REMARKS} more, in --json"] if len(remarks) > _MOST_REMARKS else []
    report.note(*remarks[:_MOST_REMARKS], *more, *captured.notes)
    return report


def _table(executions: Sequence[Execution]) -> Table:
    """One row for each kind of execution, since a video makes the same call again and again."""
    kinds = Counter(
        (run.method, run.status, _tensors_text(run, "input"), _tensors_text(run, "output"))
        for run in executions
    )
    rows = [[str(times), *kind] for kind, times in kinds.items()]
    return Table("", ["times", "call", "status", "inputs", "outputs"], rows)


def _tensors_text(run: Execution, role: str) -> str:
    tensors = [tensor for tensor in run.tensors if tensor.role == role]
    return listing([f"{t.name} {shape_text(t.shape)} {t.dtype.lower()}" for t in tensors], most=3)


def _engine_text(engine: CapturedEngine) -> str:
    plan = f"{engine.size:,} bytes, sha256 {engine.sha256[:12]}" if engine.sha256 else "not loaded from bytes"
    return ", ".join(filter(None, [engine.path, plan, f"{engine.library} {engine.version}"]))
