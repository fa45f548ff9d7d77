"""A report as one JSON document."""

from __future__ import annotations

import json
import math
import os
from dataclasses import asdict, is_dataclass
from typing import Any, Mapping

from trtdebug.errors import TrtdebugError
from trtdebug.report import SCHEMA, Report

Document = Mapping[str, Any]


def report_document(report: Report) -> dict[str, Any]:
    """Only JSON values: NaN and infinity, which JSON lacks, become null."""
    document = {
        "schema": SCHEMA,
        "command": report.command,
        "verdict": report.verdict,
        "backend": report.backend,
        "summary": report.summary,
        "findings": report.findings,
        "tensors": report.tensors,
        "layers": report.layers,
        "predictions": {"reference": [], "candidate": [], **report.predictions},
        "boxes": {"reference": [], "candidate": [], **report.boxes},
        "notes": report.notes,
        "about": report.about,
    }
    return _plain({**document, **report.data})


def error_document(command: str, error: TrtdebugError) -> dict[str, Any]:
    facts = {
        "message": error.message,
        "cause": error.cause or None,
        "fix": error.fix,
        "exit": error.exit_code,
    }
    return {**report_document(Report(command, error.message)), "verdict": "fail", "error": facts}


def json_text(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return _plain(asdict(value))
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):  # NumPy arrays and scalars
        return _plain(value.tolist())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
