"""Where two files start to differ, and why."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Mapping, Sequence

from trtdebug.causes.application.difference import difference_faults
from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.inputs import TENSOR_CAUSES
from trtdebug.causes.application.outputs import one_for_each_cause, swapped
from trtdebug.jobs.differing.pairs import Frame, Pair
from trtdebug.judge.budget import CEILING, UNEMULATED
from trtdebug.judge.tensor import MISSING, OVERALL, SHAPE
from trtdebug.report import Exhibit, Finding, Report, TensorResult
from trtdebug.text import count, listing

_FEW = 4  # more tensors than this are a network's layers
_MOST_ROUNDING = max(UNEMULATED.values())
_EXHIBIT_BYTES = 16 << 20
# No layer of a network causes these.
_IN_BUFFERS = {
    "layout",
    "dtype",
    "truncated",
    "activation",
    "batch",
    "row-pitch",
    "binding-order",
    "stale-buffer",
}


@dataclass(frozen=True)
class _FirstDifference:
    """The first tensor that differs, the right ones before it, and how many differ after it."""

    first: TensorResult
    before: Sequence[TensorResult]
    after: int

    def finding(self, remarks: Sequence[Fault]) -> Finding:
        first, kind = self.first, self.first.details["kind"]
        evidence = f"it {first.problem}" if kind == SHAPE else first.problem
        if kind == OVERALL:
            evidence = f"it is off by {first.error:.2g}, and the budget is {first.budget:.2g}"
        evidence = "; ".join([evidence, *(fault.evidence for fault in remarks)])
        if len(self.before) <= _FEW:
            evidence += f"\nruled out: {TENSOR_CAUSES}"
            return Finding("unexplained", "suspected", first.name, evidence, _advice(first))
        largest = max(result.error for result in self.before)
        evidence += f"\nthe {len(self.before)} tensors before it agree within {largest:.2g}; "
        evidence += f"{count(self.after, 'later one')} also failed"
        if first.error < 4 * largest:
            fix = "the error grows by degrees, as rounding does: allow for it with --precision"
            return Finding("precision", "suspected", first.name, evidence, fix)
        fix = "look at the node that makes it; `trtdebug compare --layers` judges each on its own inputs"
        return Finding("layer", "suspected", first.name, evidence, fix)


def _advice(result: TensorResult) -> str:
    """A looser budget helps only with a small difference."""
    if result.details["kind"] == SHAPE:
        return "save both in one shape, with or without the batch axis"
    if not math.isfinite(result.error):
        return "look for a division by zero, an FP16 overflow or a buffer that was never written"
    if result.error > _MOST_ROUNDING:
        return "check that both come from the same input and step; `trtdebug show` draws a tensor file"
    return "if rounding is expected, allow for it with --precision, or --atol and --rtol"


def explain(
    pairs: Sequence[Pair],
    results: Sequence[TensorResult],
    near: Mapping[str, Frame],
    titles: tuple[str, str],
    report: Report,
) -> None:
    """`near` holds the right tensors of the frames around this one."""
    common = [(pair, result) for pair, result in zip(pairs, results) if result.details.get("kind") != MISSING]
    failed = [(pair, result) for pair, result in common if not result.ok]
    if failed:
        place = next(place for place, (_, result) in enumerate(common) if not result.ok)
        start = _FirstDifference(failed[0][1], [result for _, result in common[:place]], len(failed) - 1)
        name = report.data["first_difference"] = start.first.name
        faults = _faults(failed if len(failed) <= _FEW else failed[:1], near, report)
        # Inside a network, a gain or a clamp is a layer's doing.
        inside = place > _FEW and not any(fault.cause in _IN_BUFFERS for fault in faults[name])
        if inside or not faults[name]:
            report.findings.append(start.finding(faults.pop(name)))
        report.findings += one_for_each_cause(faults)
        if len(common) > 1:
            frame = f", in {start.first.sample}" if start.first.sample else ""
            report.about["starts at"] = f"{name}, tensor {place + 1} of {len(common)}{frame}"
    report.findings += _missing(pairs, bool(common), titles)


def _faults(
    failed: Sequence[tuple[Pair, TensorResult]], near: Mapping[str, Frame], report: Report
) -> dict[str, list[Fault]]:
    expected, dumps = {}, {}
    for pair, result in failed:
        expected[result.name], dumps[result.name] = pair.read()
    budgets = {result.name: min(result.budget, CEILING) for _, result in failed}
    exchanged = swapped(expected, dumps, budgets)
    faults: dict[str, list[Fault]] = {}
    for name, values in expected.items():
        others = {label: frame[name] for label, frame in near.items() if name in frame}
        if name in exchanged:
            found = [exchanged[name]]
        else:
            found = difference_faults(values, dumps[name], budgets[name], others)
        if not faults and values.nbytes <= _EXHIBIT_BYTES:
            report.exhibits.append(Exhibit(name, "output", values, dumps[name].like(values)))
        # What else is wrong with a later tensor may only follow from the first.
        faults[name] = [fault for fault in found if not faults or (fault.sure and fault.cause in _IN_BUFFERS)]
    return faults


def _missing(pairs: Sequence[Pair], any_common: bool, titles: tuple[str, str]) -> list[Finding]:
    lacking = [[p.name for p in pairs if p.first is None], [p.name for p in pairs if p.second is None]]
    told = [f"{title} lacks {listing(names, 3)}" for title, names in zip(titles, lacking) if names]
    if not told:
        return []
    evidence = "; ".join(told if any_common else ["they have no tensor in common", *told])
    fix = "save the same tensors under the same names"
    return [Finding("unexplained", "suspected", (lacking[1] or lacking[0])[0], evidence, fix)]
