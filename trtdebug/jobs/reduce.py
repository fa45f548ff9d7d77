"""`reduce`: the smallest part of a graph that still fails, fed with the tensors that it really gets."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from trtdebug.errors import InputError
from trtdebug.files import PathLike, refuse_overwrite, write_file
from trtdebug.jobs.backend import Backend
from trtdebug.jobs.candidate import Candidate, CandidatePlan
from trtdebug.jobs.case import Case, open_case
from trtdebug.jobs.explain.search import explain
from trtdebug.jobs.options import as_flags
from trtdebug.jobs.subgraph import Subgraph, SubgraphSearch
from trtdebug.jobs.trial import Trial, run_trial
from trtdebug.judge.oracle import Oracle
from trtdebug.judge.tensor import Tolerance
from trtdebug.model.onnx_file import write_onnx
from trtdebug.report import Finding, Report
from trtdebug.tensors.calibration import write_calibration
from trtdebug.tensors.write import Frame, write_dump
from trtdebug.text import command_line, count, listing

_MODEL = "reduced.onnx"
_AGAINST = "reduced.against.onnx"
_INPUTS = "reduced.npz"
_SCALES = "reduced.cache"
_SCRIPT = "reduced.sh"


def reduce(
    model: PathLike,
    inputs: Any = (),
    *,
    to: PathLike,
    against: PathLike | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    **options: Any,
) -> Report:
    """Write into the folder `to` a subgraph, its inputs, and a command that shows its fault."""
    tolerance = Tolerance(atol, rtol)
    case = open_case(model, inputs, options, against=against, atol=atol, rtol=rtol)
    plan = CandidatePlan(case, against)
    backend = plan.backend
    if backend is None or case.engine_options.parser == "native":
        raise InputError(
            "only what is built from ONNX can be cut into parts", "leave out --against and --parser"
        )
    for name in (_MODEL, _AGAINST, _INPUTS, _SCALES, _SCRIPT):
        refuse_overwrite(Path(to, name), [*case.files, *backend.model.files])
    report = Report("reduce", f"{case.model.path.name}: nothing was written")
    finding = backend.scales_finding()
    if finding is None:
        with plan.open() as candidate:
            _reduce(backend, candidate, Oracle(case.model, tolerance), Path(to), report)
            candidate.describe(report)
    else:
        report.backend, report.findings = backend.name, [finding]
    case.describe(report)
    return report


def _reduce(backend: Backend, candidate: Candidate, oracle: Oracle, folder: Path, report: Report) -> None:
    case, name = backend.case, backend.case.model.path.name
    trial = _failing_trial(case, candidate, oracle)
    # Where the outputs pass, a layer may still be wrong on its own.
    explain(case, candidate, trial, report, layers=not trial.failed, despite_slow_builds=True)
    report.tensors, report.layers = trial.results, []
    if not report.findings:
        report.summary = f"{name} does not fail on {case.samples.title}: nothing was written"
        return
    part = SubgraphSearch(backend, trial).smallest(_suspects(report.findings[0]))
    if part is None:
        report.summary = f"{name}: no part of it fails on its own, so nothing was written"
        return
    _write(backend, part, folder)
    _describe(backend, part, folder, report)


def _failing_trial(case: Case, candidate: Candidate, oracle: Oracle) -> Trial:
    """The first sample that fails, or else the last."""
    for index, sample in enumerate(case.samples):
        trial = run_trial(candidate, index, sample.name, oracle.expect(sample.tensors), runs=None)
        if trial.failed:
            break
    return trial


def _suspects(finding: Finding) -> list[str]:
    """The nodes that the finding blames: those to keep in FP32, or else the one that is wrong."""
    node = finding.details.get("node")
    return finding.details.get("keep") or ([node] if node else [])


def _write(backend: Backend, part: Subgraph, folder: Path) -> None:
    write_dump(folder / _INPUTS, [Frame(part.trial.sample, part.trial.expectation.feeds)])
    write_onnx(part.model, folder / _MODEL)
    if backend.judges_another_model:
        write_onnx(part.judged, folder / _AGAINST)
    if backend.scales:
        write_calibration(folder / _SCALES, backend.scales)
    command = _reproducing_command(backend, Path())
    write_file(folder / _SCRIPT, f'#!/bin/sh\ncd "$(dirname "$0")" && exec {command}\n')
    (folder / _SCRIPT).chmod(0o755)


def _reproducing_command(backend: Backend, folder: Path) -> str:
    """The `compare` that shows the fault with the files in `folder`."""
    given = backend.case.keywords
    keywords = {
        **{key: given.get(key) for key in ("precision", "dla", "workspace", "atol", "rtol")},
        "plugin": [Path(library).resolve() for library in backend.options.plugin],
        "backend": None if backend.kind == "onnxruntime" else backend.kind,
        "against": folder / _AGAINST if backend.judges_another_model else None,
        "calibration_cache": folder / _SCALES if backend.scales else None,
    }
    return command_line("trtdebug", "compare", folder / _MODEL, folder / _INPUTS, *as_flags(keywords))


def _describe(backend: Backend, part: Subgraph, folder: Path, report: Report) -> None:
    whole, command = backend.case.model, _reproducing_command(backend, folder)
    share = f"{len(part.nodes)} of the {count(len(whole.graph.node), 'node')}"
    report.summary = f"{folder / _MODEL}: {share} of {whole.path.name} still fail"
    report.tensors = part.trial.results
    report.about.update(nodes=listing(part.nodes, 8), reproduce=command)
    report.data.update(nodes=part.nodes, reduced=folder / _MODEL, inputs=folder / _INPUTS, reproduce=command)
