"""`diff`: two tensor files or folders, compared one tensor at a time."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.jobs.diagnosis.recording import numbers_in
from trtdebug.jobs.differing.pairs import Frame, Pair, paired_tensors
from trtdebug.judge.budget import UNEMULATED
from trtdebug.judge.metrics import relative_error
from trtdebug.judge.tensor import MISSING, OVERALL, Tolerance, judge_tensor
from trtdebug.progress import track
from trtdebug.report import Finding, Report, TensorResult
from trtdebug.tensors.read import read_tensors
from trtdebug.text import count

_CHUNK = 1 << 16


@np.errstate(all="ignore")
def diff(
    a: Any, b: Any, *, precision: str | None = None, atol: float | None = None, rtol: float | None = None
) -> Report:
    """Judge `b` by `a`, and explain where they differ.

    Each is a path, an array, or a mapping of arrays by name.
    """
    chosen = None if precision is None else precision.strip().lower()
    if chosen is not None and chosen not in UNEMULATED:
        raise InputError(f"there is no precision called {precision}", f"choose from {', '.join(UNEMULATED)}")
    first, second = _Side(a, "A"), _Side(b, "B")
    if first.title == second.title:
        first.title, second.title = str(a), str(b)
    judge = _Judge(chosen, Tolerance(atol, rtol))
    report = Report("diff", f"{second.title} against {first.title}", "recorded")
    report.note(*first.notes, *second.notes)
    frames = _paired_frames(first, second, report)
    worst: dict[str, TensorResult] = {}
    for index, (left, right) in enumerate(frames):
        pairs = paired_tensors(left, right, report)
        results = [judge.result(pair) for pair in track("comparing", pairs)]
        for result in results:
            result.sample = f"frame {index}" if len(frames) > 1 else ""
            earlier = worst.get(result.name, result)
            worst[result.name] = max(earlier, result, key=lambda r: (not r.ok, r.error))
        if not report.findings and not all(result.ok for result in results):
            from trtdebug.jobs.differing.explain import explain  # it loads ONNX, which a pass never needs

            explain(pairs, results, _frames_around(first, index), (first.title, second.title), report)
    report.tensors = list(worst.values())
    report.summary += f": {_tally(report.tensors, len(frames))}"
    return report


class _Side:
    """The frames of A or of B."""

    def __init__(self, given: Any, letter: str) -> None:
        self.frames: Sequence[Frame]
        if isinstance(given, (str, os.PathLike)):
            self.frames, self.title = read_tensors(given, strict=False), Path(given).name or str(given)
        else:
            named = given if isinstance(given, Mapping) else {"tensor": given}
            self.frames, self.title = [{name: numbers_in(values) for name, values in named.items()}], letter
        if not len(self.frames[0]):
            raise InputError(f"{self.title}: holds no tensors")
        self.notes = getattr(self.frames[0], "notes", [])


@dataclass(frozen=True)
class _Judge:
    precision: str | None
    tolerance: Tolerance

    def result(self, pair: Pair) -> TensorResult:
        if pair.first is None or pair.second is None:
            problem = f"missing from {'A' if pair.first is None else 'B'}"
            return TensorResult(pair.name, False, math.inf, 0, problem, details={"kind": MISSING})
        expected, dump = pair.read()
        half = np.float16 in (expected.dtype, dump.values.dtype)
        other_shape = dump.typed and dump.values.ndim > 1 and dump.values.shape != expected.shape
        actual = dump.values if other_shape else dump.like(expected)
        precision = self.precision or ("fp16" if half else "tf32")
        quick = (
            None
            if self.tolerance.given
            else _clear_result(pair.name, expected, actual, UNEMULATED[precision])
        )
        return quick or judge_tensor(pair.name, expected, actual, precision, tolerance=self.tolerance)


def _clear_result(name: str, expected: np.ndarray, actual: np.ndarray, budget: float) -> TensorResult | None:
    """The verdict on a large tensor that is clearly right or clearly wrong, with no copy of it."""
    alike = expected.shape == actual.shape and expected.dtype == actual.dtype == np.float32
    if expected.size < _CHUNK or not alike:
        return None
    error, details = relative_error(expected, actual), {"shape": list(expected.shape)}
    if budget < error < math.inf:
        return TensorResult(name, False, error, budget, "over budget", details={**details, "kind": OVERALL})
    want, got = expected.reshape(-1), actual.reshape(-1)
    pieces = (slice(start, start + _CHUNK) for start in range(0, want.size, _CHUNK))
    limit = budget * min(float(np.abs(want[:_CHUNK]).max()), 1e6)
    if error <= budget and all(np.abs(got[piece] - want[piece]).max() <= limit for piece in pieces):
        return TensorResult(name, True, error, budget, details=details)
    return None


def _paired_frames(first: _Side, second: _Side, report: Report) -> list[tuple[Frame, Frame]]:
    if len(first.frames) != len(second.frames):
        evidence = (
            f"{first.title} holds {count(len(first.frames), 'frame')}, "
            f"and {second.title} holds {len(second.frames)}"
        )
        fix = "save both from the same inputs"
        report.findings.append(Finding("unexplained", "suspected", second.title, evidence, fix))
    return list(zip(first.frames, second.frames))


def _frames_around(side: _Side, index: int) -> dict[str, Frame]:
    """Those that a stale buffer may hold in place of this one."""
    last = len(side.frames) - 1
    return {
        f"frame {i}": side.frames[i] for i in (index - 1, index + 1, last) if 0 <= i <= last and i != index
    }


def _tally(results: Sequence[TensorResult], frames: int) -> str:
    failed, tensors = sum(not result.ok for result in results), count(len(results), "tensor")
    text = f"{failed} of {tensors} differ" if failed else f"{tensors} alike"
    return text + (f", in {count(frames, 'frame')}" if frames > 1 else "")
