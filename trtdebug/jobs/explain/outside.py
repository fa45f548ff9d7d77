"""The causes that can be told from a candidate's outputs, without looking inside it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from trtdebug.causes.application.outputs import output_findings
from trtdebug.causes.calibration import calibration_finding
from trtdebug.causes.engine import nondeterminism_finding, stale_finding
from trtdebug.causes.export import training_nodes_finding
from trtdebug.causes.overflow import overflow_finding
from trtdebug.causes.postprocess import postprocess_finding
from trtdebug.causes.precision import coarser_fit, lossiest_layers, precision_finding
from trtdebug.causes.quantisers import quantiser_finding
from trtdebug.causes.raising import Forecast
from trtdebug.errors import InputError, SetupError
from trtdebug.jobs.backend import Backend
from trtdebug.jobs.calibrate import Calibration
from trtdebug.jobs.explain.failure import Failure
from trtdebug.jobs.repair import repaired_model
from trtdebug.judge.tensor import MISSING, REFERENCE_NOT_FINITE, ROUNDING, SHAPE
from trtdebug.model.precision import is_quantised, node_precisions
from trtdebug.report import Finding, TensorResult
from trtdebug.tensors.calibration import read_calibration


def outer_causes(failure: Failure, layers: bool) -> list[Finding]:
    """The first cause that is confirmed, or else the first that is suspected."""
    # If either side's outputs cannot be repeated, no replay could confirm anything else.
    unrepeatable = _broken_reference(failure) or _instability(failure, layers)
    if unrepeatable:
        return [unrepeatable]
    steps = [_postprocess, _misread]
    if failure.trial.expectation.replayable and not failure.of_kind(MISSING, SHAPE):
        steps += [_assumed_precision, _overflow, _calibration, _quantisers, _rounding, _stale]
    elif failure.trial.expectation.replayable and not failure.of_kind(MISSING):
        steps += [_overflow]  # it can change how many entries pass a threshold
    suspected: list[Finding] = []
    for step in steps:
        findings = step(failure)
        confirmed = any(finding.certainty == "confirmed" for finding in findings)
        # The later steps replay the precision, so they mean nothing while that is in doubt.
        if confirmed or (findings and step is _assumed_precision):
            return findings
        suspected = suspected or findings
    return suspected


def _broken_reference(failure: Failure) -> Finding | None:
    for broken in failure.of_kind(REFERENCE_NOT_FINITE):
        evidence = f"the model itself gives no number for this input in FP32: {broken.problem}"
        fix = "check the input and its preprocessing; nothing can be judged until the reference is finite"
        return Finding("unexplained", "suspected", broken.name, evidence, fix)
    feeds = failure.trial.expectation.feeds
    return training_nodes_finding(failure.case.model, feeds) or training_nodes_finding(failure.model, feeds)


def _instability(failure: Failure, layers: bool) -> Finding | None:
    if not failure.trial.unstable or failure.trial.repeats is None:
        return None
    can_look_further = failure.candidate.backend is not None and not layers
    command = failure.case.command("compare", layers=True) if can_look_further else None
    return nondeterminism_finding(failure.trial.repeats, failure.worst, command)


def _postprocess(failure: Failure) -> list[Finding]:
    """A fresh build of the model itself has no steps of its own after the network."""
    trial, candidate = failure.trial, failure.candidate
    if candidate.backend is not None and not candidate.backend.judges_another_model:
        return []
    placement = failure.case.samples.placement(trial.index)
    return _listed(postprocess_finding(trial.expectation, trial.actual, candidate.precision, placement))


def _misread(failure: Failure) -> list[Finding]:
    """Outputs that an application read back wrongly. Only a recording can have that fault."""
    trial, candidate = failure.trial, failure.candidate
    return output_findings(trial.expectation, trial.actual, candidate.precision) if candidate.recorded else []


def _assumed_precision(failure: Failure) -> list[Finding]:
    """A file may be healthy in a coarser precision than was assumed."""
    trial, candidate = failure.trial, failure.candidate
    if not failure.precision_is_assumed:
        return []
    coarsest = "fp16" if candidate.recorded else "int8"
    fit = coarser_fit(trial.expectation, trial.actual, candidate.precision, coarsest)
    if not fit:
        return []
    doubt = f"it is too far off for {candidate.precision}, and within what {fit} rounding explains"
    fix = f"if the engine was built in {fit}, say so with --precision {fit}"
    if candidate.recorded:
        return [Finding("precision", "suspected", failure.worst.name, doubt, fix)]
    raise InputError(f"{candidate.title}: its precision cannot be read; {doubt}", fix)


def _overflow(failure: Failure) -> list[Finding]:
    if not _may_run_in_fp16(failure):
        return []
    forecast = Forecast(failure.model, "fp16", [failure.trial.expectation])
    finding = overflow_finding(forecast, failure.trial.actual, _fix_command(failure, "fp16"))
    if finding is None or finding.certainty == "confirmed":
        return _listed(finding)
    if _repaired_engine_passes(failure, finding.details["keep"]):
        finding.certainty = "confirmed"
        finding.evidence += "; with those nodes in FP32, the engine passes"
    # A suspicion is not worth reporting when even the precision is a guess.
    return [] if failure.precision_is_assumed else [finding]


def _may_run_in_fp16(failure: Failure) -> bool:
    precision, backend = failure.candidate.precision, failure.candidate.backend
    if precision == "int8" and backend is not None:  # a Q/DQ model's other layers can be FP16
        return "fp16" in node_precisions(backend.model, backend.options.build_precision).values()
    return precision == "fp16" or failure.precision_is_assumed


def _repaired_engine_passes(failure: Failure, keep: list[str]) -> bool:
    """This costs a build, which a later `fix` finds in the cache."""
    backend = failure.candidate.backend
    if not keep or backend is None or backend.kind != "tensorrt" or backend.options.parser == "native":
        return False
    repaired = Backend(failure.case, "tensorrt", repaired_model(backend, "fp16", keep))
    return bool(_passing_results(failure, repaired))


def _calibration(failure: Failure) -> list[Finding]:
    calibration = _calibration_in_use(failure)
    if calibration is None or calibration.from_inputs or not calibration.scales:
        return []
    forecast = Forecast(failure.model, "int8", [failure.trial.expectation], calibration.scales)
    return _listed(calibration_finding(forecast, calibration.origin))


def _quantisers(failure: Failure) -> list[Finding]:
    """The scales inside a Q/DQ model can be judged only against the model that it was made from."""
    if not is_quantised(failure.model) or is_quantised(failure.case.model):
        return []
    return _listed(quantiser_finding(failure.case.model, failure.model, failure.trial.expectation))


def _rounding(failure: Failure) -> list[Finding]:
    """Rounding is the cause only if it explains every output that fails."""
    if failure.of_kind(ROUNDING) != failure.trial.failed:
        return []
    precision, calibration = failure.candidate.precision, _calibration_in_use(failure)
    scales = calibration.scales if calibration else None
    lossiest = lossiest_layers(failure.case.model, failure.trial.expectation.feeds, precision, scales)
    return [precision_finding(failure.worst, precision, lossiest, _fix_command(failure, precision))]


def _stale(failure: Failure) -> list[Finding]:
    """An engine file is stale if a fresh build in its precision passes."""
    case, file, precision = failure.case, failure.candidate.file, failure.candidate.precision
    if file is None:
        return []
    changes: dict[str, Any] = {"precision": precision}
    if precision != "int8":  # the user may have taken it for INT8, and no other build accepts these
        changes.update(calibrate=(), calibration_cache=None)
    rebuilt = replace(case, engine_options=replace(case.engine_options, **changes))
    results = _passing_results(failure, Backend(rebuilt, "tensorrt"))
    if not results:
        command = case.command("compare", layers=True, against=None, **changes)
        failure.report.note(f"a fresh build does not pass either; look inside it with: {command}")
        return []
    fresh_error = max(result.error for result in results)
    command = case.build_command(file.path, **changes)
    return [stale_finding(file, failure.worst, fresh_error, precision, command)]


def _passing_results(failure: Failure, backend: Backend) -> list[TensorResult] | None:
    """The results of another engine on the same sample, if it builds and passes."""
    expectation = failure.trial.expectation
    try:
        with backend.open() as runner:
            results = expectation.judge(runner.run(expectation.feeds), runner.precision)
    except SetupError as error:
        failure.report.note(f"a build to confirm the cause failed: {error.message}")
        return None
    return results if all(result.ok for result in results) else None


def _calibration_in_use(failure: Failure) -> Calibration | None:
    """That of the build, or for an INT8 file the cache that the user says it was built with."""
    backend, file = failure.candidate.backend, failure.case.engine_options.calibration_cache
    if backend is not None:
        return backend.calibration
    if file is not None and failure.candidate.precision == "int8":
        return Calibration(read_calibration(file).scales, str(file))
    return None


def _fix_command(failure: Failure, precision: str) -> str:
    return failure.case.command("fix", against=None, parser=None, precision=precision, to="fixed.onnx")


def _listed(finding: Finding | None) -> list[Finding]:
    return [] if finding is None else [finding]
