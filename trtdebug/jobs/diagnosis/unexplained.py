"""The finding for an output that no known fault gives: what was ruled out, and what to do next."""

from __future__ import annotations

import math

from trtdebug.causes.application.replayed import Replayed
from trtdebug.jobs.diagnosis.exam import Exam
from trtdebug.judge.tensor import ELEMENTS, NOT_FINITE, SHAPE
from trtdebug.report import Finding, TensorResult
from trtdebug.text import count

_OUTPUT_CAUSES = "layout dtype truncated shift activation binding-order batch stale-buffer".split()
_INT8_ERROR = 0.1  # a healthy INT8 engine stays under this


def unexplained_output(exam: Exam, worst: TensorResult, found: Replayed | None, dumped: bool) -> Finding:
    """`found` is the replay, if one was made. `dumped` says that the application's input is known."""
    if worst.details.get("kind") == ELEMENTS:
        evidence = f"it has {worst.problem}"
    elif math.isfinite(worst.error):
        evidence = (
            f"it is off by {worst.error:.2g}, and {exam.precision} rounding explains {worst.budget:.2g}"
        )
    else:
        evidence = f"it {'' if worst.details.get('kind') == SHAPE else 'has '}{worst.problem}"
    evidence += f"\nruled out in the output: {', '.join(_OUTPUT_CAUSES)}"
    if found:
        replays = count(found.runs, "replay")
        evidence += f"\nruled out in the input, by {replays} of their usual forms: {', '.join(found.tried)}"
    ruled_out = list(dict.fromkeys([*_OUTPUT_CAUSES, *(found.tried if found else ())]))
    fix = "; ".join(_next_steps(exam, worst, dumped))
    return Finding("unexplained", "suspected", worst.name, evidence, fix, {"ruled_out": ruled_out})


def _next_steps(exam: Exam, worst: TensorResult, dumped: bool) -> list[str]:
    case, kind = exam.subject.case, worst.details.get("kind")
    if dumped:
        steps = [f"check the deployed engine:  {case.command('compare', against='ENGINE')}"]
    else:
        steps = [
            "save the input too (`trtdebug capture`, or --app-input): "
            "that shows faults with free parameters, or clears the application"
        ]
        if exam.subject.samples.guessed:
            steps.append("and state the recipe, which is a guess")
        if kind == SHAPE and not all(spec.static for spec in case.model.inputs):
            steps.append("--shape gives the application's input size")
    if kind == NOT_FINITE:
        steps.append(
            "NaN usually comes from a float64 upload, or from an FP16 overflow, which `compare` finds"
        )
    if exam.precision != "int8" and worst.error < _INT8_ERROR:
        steps.append("for an INT8 engine give --precision int8")
    return steps
