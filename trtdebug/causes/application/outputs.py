"""Faults that arise after the engine has run, and so need no replay through the model."""

from __future__ import annotations

import itertools
from typing import Mapping, Sequence

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.picture.faults import tensor_picture_faults
from trtdebug.causes.application.reading import Dump
from trtdebug.causes.application.tensor.faults import TensorSearch
from trtdebug.causes.application.tensor.likeness import Likeness
from trtdebug.judge.oracle import Expectation
from trtdebug.report import Finding, TensorResult
from trtdebug.text import listing

Frames = Mapping[str, Mapping[str, np.ndarray]]

BIND_BY_NAME = "bind each buffer by its tensor's name, not by position"

_GROSS_GAIN = 0.45  # halved or doubled; a smaller gain is as likely a fault in the last layer
_MOST_OUTPUTS = 16
_FAR = 6  # budgets; a second opinion seldom widens one by more
_LEAST_BUDGET = 1e-4
_MOST_PICTURES = 2  # each takes a search
_EXACT_LEVELS = 0.5
_SEEN_IN_PICTURES = "shift flip rotation layout channel-order clipping row-pitch normalization".split()


def output_findings(
    expectation: Expectation, actual: Mapping[str, np.ndarray], precision: str
) -> list[Finding]:
    """The output-side causes of a recording that fails. Empty if none gives it."""
    failed = [result for result in expectation.judge(actual, precision) if not result.ok]
    dumps = {name: Dump(values) for name, values in actual.items()}
    faults = output_faults(expectation.outputs, dumps, failed)
    findings = one_for_each_cause(faults)
    rest = [result.name for result in failed[:_MOST_OUTPUTS] if result.name not in faults]
    if not (findings and rest):
        return findings
    for finding in findings:
        if finding.cause == "normalization":  # whatever spoils the rest may also have scaled this one
            finding.certainty = "suspected"
    evidence = f"no fault in the read-back explains {listing(rest)}"
    fix = "check that it was recorded from these inputs; `trtdebug diagnose` replays the usual input faults"
    return [*findings, Finding("unexplained", "suspected", rest[0], evidence, fix)]


def judged(expectation: Expectation, actual: Mapping[str, np.ndarray], precision: str) -> list[TensorResult]:
    """More draws take seconds, and cannot excuse an output that is far over its budget."""
    results = expectation.first_opinion(actual, precision)
    far = [result.error > _FAR * result.budget for result in results if not result.ok]
    return results if not far or any(far) else expectation.judge(actual, precision)


def output_faults(
    expected: Mapping[str, np.ndarray],
    dumps: Mapping[str, Dump],
    failed: Sequence[TensorResult],
    others: Frames | None = None,
) -> dict[str, list[Fault]]:
    """The faults of each failed output that has some. `others` holds the right outputs of other frames."""
    budgets = {result.name: result.budget for result in failed[:_MOST_OUTPUTS] if result.name in dumps}
    found = {name: [fault] for name, fault in swapped(expected, dumps, budgets).items()}
    for name, budget in budgets.items():
        if name not in found:
            rivals = {frame: tensors[name] for frame, tensors in (others or {}).items() if name in tensors}
            search = TensorSearch(
                expected[name], dumps[name], max(budget, _LEAST_BUDGET), others=rivals, least_gain=_GROSS_GAIN
            )
            found[name] = search.faults()
    return {name: faults for name, faults in found.items() if faults}


def faults_in_pictures(
    expected: Mapping[str, np.ndarray], dumps: Mapping[str, Dump], failed: Sequence[TensorResult]
) -> dict[str, list[Fault]]:
    """Outputs that are pictures show a shift or a flip even if it was made before the engine."""
    found = {}
    for result in [result for result in failed if result.name in dumps][:_MOST_PICTURES]:
        faults = tensor_picture_faults(expected[result.name], dumps[result.name]) or []
        faults = [fault for fault in faults if fault.cause in _SEEN_IN_PICTURES]
        exact = all(fault.details["residual_levels"] < _EXACT_LEVELS for fault in faults)
        # A net answers a moved picture with slightly other values, which any gain and offset partly fit.
        moved = [fault for fault in faults if fault.cause != "normalization"]
        found[result.name] = faults if exact else moved or faults
        for fault in found[result.name]:
            _reword_for_output(fault, exact)
    return {name: faults for name, faults in found.items() if faults}


def _reword_for_output(fault: Fault, exact: bool) -> None:
    fault.sure &= exact
    fault.step = fault.alone = None
    if fault.cause == "normalization":  # an output has no recipe to quote
        fault.evidence, fault.sure = "it is the right picture with other levels", False
        fault.fix = "check the scale and mean of the input, and any rescaling of the output"
    if not exact:
        fault.evidence += "; the rest is not exact, so this may have happened to the input"
    if fault.cause != "shift":  # the fixes are written for inputs
        fault.details.pop("code", None)


def swapped(
    expected: Mapping[str, np.ndarray], dumps: Mapping[str, Dump], budgets: Mapping[str, float]
) -> dict[str, Fault]:
    """For each tensor in `budgets` that holds the right values of another, that fault."""
    holds = {
        name: other
        for name, other in itertools.permutations(budgets, 2)
        if _holds(dumps[name], expected[other], budgets[other])
    }
    evidence = listing([f"{name} holds the values of {other}" for name, other in holds.items()], 4)
    details = {"holds": holds, "code": fixes.by_name()}
    return {name: Fault("binding-order", evidence, BIND_BY_NAME, details) for name in holds}


def _holds(dump: Dump, right: np.ndarray, budget: float) -> bool:
    got = dump.as_bound(right.dtype)
    size = min(right.size, got.size)  # buffers of unequal size still start alike
    want, got = (values.reshape(-1)[:size].astype(np.float32) for values in (right, got))
    return bool(size and np.ptp(want)) and Likeness(max(budget, _LEAST_BUDGET), dump).matches(want, got)


def one_for_each_cause(faults: Mapping[str, Sequence[Fault]]) -> list[Finding]:
    """A cause that several tensors share is told once, at the first that proves it."""
    groups: dict[str, list[tuple[str, Fault]]] = {}
    for name, found in faults.items():
        for fault in found:
            groups.setdefault(fault.cause, []).append((name, fault))
    findings = []
    for group in groups.values():
        name, fault = max(group, key=lambda pair: pair[1].sure)
        finding, names = fault.finding(name), [other for other, _ in group]
        if len(names) > 1:
            finding.details["tensors"] = names
            if fault.cause != "binding-order":  # its evidence names them all
                finding.evidence += f"\nlikewise {listing([other for other in names if other != name])}"
        findings.append(finding)
    return findings
