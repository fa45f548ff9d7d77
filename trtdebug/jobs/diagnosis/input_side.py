"""The tensors that the application sent, against those that it should have."""

from __future__ import annotations

from typing import Mapping

import numpy as np

from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.inputs import INPUT_BUDGET, input_faults, is_same
from trtdebug.causes.application.outputs import one_for_each_cause, swapped
from trtdebug.causes.application.reading import Dump
from trtdebug.causes.application.response import range_finding_in
from trtdebug.jobs.diagnosis.exam import Exam, as_tensor, excuse
from trtdebug.judge.metrics import relative_error
from trtdebug.report import TensorResult
from trtdebug.text import listing


def check_inputs(exam: Exam, dumps: Mapping[str, Dump], whole: Mapping[str, Dump] | None) -> None:
    """`whole` holds the same raw files in one piece, in case their frames are really one."""
    dumps = exam.real_slots(dumps, exam.feeds)
    found = {} if exam.subject.samples.random else _faults(exam, dumps, whole)
    if not exam.subject.samples.random:
        exam.checked.append("input")
    for name, dump in dumps.items():
        _take_as_sent(exam, name, dump, found.get(name, []))
    blamed = {name: _judge(exam, name, faults) for name, faults in found.items()}
    exam.findings += one_for_each_cause(blamed)
    missing = [name for name in exam.feeds if name not in dumps]
    if missing:
        exam.notes.append(f"input {listing(missing)} was not saved, and is taken to be right")
    _check_range(exam)


def _faults(
    exam: Exam, dumps: Mapping[str, Dump], whole: Mapping[str, Dump] | None
) -> dict[str, list[Fault]]:
    wrong = [name for name, dump in dumps.items() if not is_same(exam.feeds[name], dump)]
    exchanged = swapped(exam.feeds, dumps, dict.fromkeys(wrong, INPUT_BUDGET))
    found = {}
    for name, dump in dumps.items():
        if name in exchanged:
            found[name] = [exchanged[name]]
            continue
        others = {}
        if name in wrong:
            others = {frame: exam.subject.inputs(place)[name] for frame, place in exam.neighbours.items()}
        saved = whole[name] if whole and name in wrong else dump
        found[name] = input_faults(exam.inputs[name], saved, others)
    return found


def _take_as_sent(exam: Exam, name: str, dump: Dump, faults: list[Fault]) -> None:
    """An array of the wrong type reaches the engine as its bytes."""
    held = dump.values.dtype
    retyped = any(fault.cause == "dtype" and fault.details.get("dtype") == held.name for fault in faults)
    exam.sent[name] = as_tensor(dump, exam.feeds[name], convert=not (dump.typed and retyped))
    if dump.as_uploaded and held == np.float16 != exam.feeds[name].dtype:
        exam.notes.append(
            f"{name} was saved as float16, which is right only if the engine's binding is FP16 too"
        )


def _judge(exam: Exam, name: str, faults: list[Fault]) -> list[Fault]:
    """Records the input's result, and returns the faults that are blamed, each with its effect."""
    blamed = exam.blame(faults, name, f"the dump of {name}")
    if blamed:
        together = exam.effects.outputs({name: exam.sent[name]})
        exam.effects.add(blamed, name, together, exam.inputs[name].slots, stacked=len(faults) > 1)
    exam.results.append(_result(exam, name, blamed, guessed=bool(faults)))
    exam.note_what_is_hidden(name)
    return blamed


def _result(exam: Exam, name: str, blamed: list[Fault], guessed: bool) -> TensorResult:
    error = relative_error(exam.feeds[name], exam.sent[name])
    problem = ", ".join(fault.cause for fault in blamed)
    result = TensorResult(name, not blamed, error, INPUT_BUDGET, problem, details={"role": "input"})
    if not blamed:
        excuse(result, "it differs only in guessed steps" if guessed else "the pixels differ by rounding")
    return result


def _check_range(exam: Exam) -> None:
    """Where no recipe states the range, or the application follows one that is wrong, the model still can."""
    if any(finding.cause in ("normalization", "dtype", "unexplained") for finding in exam.findings):
        return
    finding = range_finding_in(exam.subject.oracle, {**exam.feeds, **exam.sent}, "the application's input")
    exam.findings += [finding] if finding else []
