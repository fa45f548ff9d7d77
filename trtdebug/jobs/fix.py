"""`fix`: the smallest change of precision that makes a model pass."""

from __future__ import annotations

from typing import Any, Collection

from trtdebug.causes.export import hidden_training_finding, training_nodes_finding
from trtdebug.causes.fp16_range import RangeSurvey
from trtdebug.causes.precision import lossiest_layers
from trtdebug.causes.raising import Forecast, fewest_raised
from trtdebug.errors import InputError
from trtdebug.files import PathLike, refuse_overwrite
from trtdebug.jobs.backend import Backend, chosen_backend
from trtdebug.jobs.candidate import Candidate
from trtdebug.jobs.case import Case, open_case
from trtdebug.jobs.deployment import describe_deployment
from trtdebug.jobs.explain.search import explain
from trtdebug.jobs.repair import repaired_model
from trtdebug.jobs.trial import WorstResults, run_trial
from trtdebug.judge.oracle import Expectation, Oracle
from trtdebug.judge.tensor import Tolerance
from trtdebug.model.graph import data_tensors
from trtdebug.model.int8 import quantised_inputs
from trtdebug.model.model import Model
from trtdebug.model.narrow import narrowable
from trtdebug.model.onnx_file import write_onnx
from trtdebug.model.precision import coarsest, declared_precisions, is_quantised, sets_own_types
from trtdebug.report import Finding, Report
from trtdebug.text import count, listing

# The search runs on this many samples; the result is verified on all.
_MOST_SEARCHED = 16


def fix(
    model: PathLike,
    inputs: Any = (),
    *,
    to: PathLike,
    atol: float | None = None,
    rtol: float | None = None,
    **options: Any,
) -> Report:
    """Find the nodes to keep in FP32 on the CPU, verify with one build, and write `to` if that passes."""
    tolerance = Tolerance(atol, rtol)
    case = open_case(model, inputs, {**options, "precision": options.get("precision") or "fp16"})
    refuse_overwrite(to, [*case.files, case.engine_options.calibration_cache])
    if case.engine_options.parser == "native":  # it would build the original files, not the repair
        raise InputError(
            "a repair is an ONNX model, which --parser native cannot build", "leave out --parser"
        )
    precision = _precision(case)
    backend = Backend(case, chosen_backend(case.engine_options))
    report = Report("fix", f"{case.model.path.name}: nothing was written", backend.name)
    backend.refuse_random_scales()
    if backend.calibration is not None:
        backend.calibration.describe(report)
    finding = backend.scales_finding()
    if finding is None:
        _repair(backend, Oracle(case.model, tolerance), precision, to, report)
    else:
        report.findings.append(finding)
    case.describe(report)
    return report


def _precision(case: Case) -> str:
    """The narrow precision to repair: the graph's own if it sets its types, or else the flag's."""
    model, asked = case.model, case.engine_options.build_precision
    precision = coarsest("fp32", *declared_precisions(model).values()) if sets_own_types(model) else asked
    if is_quantised(model) and precision not in ("fp16", "bf16"):
        raise InputError(f"{model.path}: is already quantised", "give the model from before quantisation")
    if precision in ("fp32", "tf32"):
        raise InputError(f"in {precision} every node is FP32 already", "use --precision fp16, bf16 or int8")
    return precision


def _repair(backend: Backend, oracle: Oracle, precision: str, to: PathLike, report: Report) -> None:
    case = backend.case
    expectations = _samples_to_search(backend, oracle, precision)
    keep = _nodes_to_keep(Forecast(case.model, precision, expectations, backend.scales))
    if keep is None:
        training = training_nodes_finding(case.model, expectations[0].feeds)
        report.findings.append(training or _not_precision_finding(case, precision))
        return
    fixed = repaired_model(backend, precision, keep)
    _verify(Backend(case, backend.kind, fixed), oracle, to, report)
    report.data.update(kept=keep, fixed=to if report.passed else None)
    if report.passed:
        write_onnx(fixed, to)
        names = f": {listing(keep, 8)}" if keep else ""
        report.about["kept"] = f"{count(len(keep), 'node')} in FP32{names}"
        describe_deployment(fixed, keep, precision, to, report)


def _samples_to_search(backend: Backend, oracle: Oracle, precision: str) -> list[Expectation]:
    """The first samples that fail the forecast, or the very first if none does."""
    runner = Forecast(backend.model, precision, [], backend.scales).runner()
    failing: list[Expectation] = []
    first = None
    for sample in backend.case.samples:
        expectation = oracle.expect(sample.tensors)
        first = first or expectation
        if not expectation.accepts(runner.run(sample.tensors), precision):
            failing.append(expectation)
        if len(failing) == _MOST_SEARCHED:
            break
    assert first is not None
    return failing or [first]


def _nodes_to_keep(forecast: Forecast) -> list[str] | None:
    """The fewest nodes in FP32 with which the forecast passes. None if no choice of them does."""
    if forecast.passes():
        return []
    model, precision = forecast.model, forecast.precision
    feeds = [expectation.feeds for expectation in forecast.expectations]
    if precision == "fp16":
        survey = RangeSurvey(model, feeds)
        keep = fewest_raised(survey.ranked(), forecast.passes)
        return survey.with_headroom(keep) if keep else keep
    narrowed = _narrowed_nodes(model, precision)
    lossiest = [layer.nodes[0] for layer in lossiest_layers(model, feeds[0], precision, forecast.scales)]
    ranked = [name for name in dict.fromkeys([*lossiest, *narrowed]) if name in narrowed]
    return fewest_raised(ranked, forecast.passes)


def _narrowed_nodes(model: Model, precision: str) -> Collection[str]:
    """The names of the nodes that BF16 or INT8 would change."""
    if precision == "int8":
        return quantised_inputs(model.graph, data_tensors(model.graph))
    return narrowable(model)


def _not_precision_finding(case: Case, precision: str) -> Finding:
    evidence = f"it fails even with every node in FP32, so {precision} is not the cause"
    fix = f"look for the cause:  {case.command('compare', precision='fp32')}"
    return Finding("unexplained", "suspected", case.model.outputs[0].name, evidence, fix)


def _verify(backend: Backend, oracle: Oracle, to: PathLike, report: Report) -> None:
    """Judge the repaired model, which is `backend`'s, on every sample."""
    case = backend.case
    backend.notes.clear()  # that the repair sets its own types is no news
    worst, failing = WorstResults(), None
    with backend.open() as runner:
        candidate = Candidate(runner, runner.title, backend)
        for index, sample in enumerate(case.samples):
            runs = None if index == 0 else 1  # only the first is run repeatedly, as in `compare`
            trial = run_trial(candidate, index, sample.name, oracle.expect(sample.tensors), runs)
            worst.add(trial.results)
            if trial.failed and failing is None:
                failing = trial
        report.tensors = worst.results
        if failing is not None:
            explain(case, candidate, failing, report)
        elif finding := hidden_training_finding(case.model, trial.expectation):
            report.findings.append(finding)
        outcome = f"wrote {to}, verified" if report.passed else "nothing was written, as the repair fails"
        report.summary = f"{case.model.path.name}: {outcome} with {runner.title}, on {case.samples.title}"
        candidate.describe(report)
    report.data["builds"] = backend.builds
