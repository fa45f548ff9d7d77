"""What the candidate is held to: ONNX Runtime, and with `--reference` the source framework as well."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from trtdebug.causes.export import export_finding
from trtdebug.errors import InputError
from trtdebug.jobs.case import Case, check_path
from trtdebug.jobs.remembered import remembered_expectation, remembered_range_finding
from trtdebug.jobs.second_model import load_reference
from trtdebug.judge.metrics import relative_error
from trtdebug.judge.oracle import Expectation, Oracle
from trtdebug.judge.task import Hints
from trtdebug.judge.tensor import Tolerance
from trtdebug.model.formats import model_format
from trtdebug.model.spec import Tensors
from trtdebug.report import Finding, Report, Table, TensorResult
from trtdebug.runners.base import Playback
from trtdebug.runners.onnx_runtime import OnnxRuntime
from trtdebug.runners.source import Source, is_source
from trtdebug.runners.tensorrt.cache import Cache
from trtdebug.text import listing

_THREE_WAY_KEYS = ("name", "onnx_from_reference", "candidate_from_onnx", "candidate_from_reference")
_THREE_WAY_HEADER = ["tensor", "reference to ONNX", "ONNX to candidate", "in all"]
_THREE_WAY_ROWS = 6  # the report must fit one screen; the JSON has every output


class Reference:
    """The right outputs for each sample. The "source" is whatever `--reference` names.

    With a source the comparison is three-way, so that a fault of the export is not blamed on TensorRT.
    """

    def __init__(
        self, case: Case, reference: Any, tolerance: Tolerance, hints: Hints, threads: int = 0
    ) -> None:
        self.oracle = Oracle(case.model, tolerance, threads, hints)
        self._source = None if reference is None else _open_source(case, reference)
        self.title = "ONNX Runtime" if self._source is None else self._source.title
        self._names = [spec.name for spec in case.model.outputs]
        self._cache = Cache(case.engine_options.cache)
        self._notes: list[str] = []

    @property
    def notes(self) -> list[str]:
        return self._notes + (self._source.notes if isinstance(self._source, Playback) else [])

    def expect(self, index: int, feeds: Tensors, precision: str | None) -> tuple[Expectation, Tensors | None]:
        """What the model gives for the sample at `index`, and what the source gives if there is one.

        With a `precision`, its budget is worked out at once. A model that ONNX Runtime cannot load is held to
        the source alone.
        """
        try:
            if index == 0 and precision is not None and self._cache.enabled:
                expectation = remembered_expectation(self.oracle, feeds, precision, self._cache)
            else:
                expectation = self.oracle.expect(feeds, precision)
        except InputError as error:
            if self._source is None or error.cause != "unsupported":
                raise
            self._notes = [f"budgets are fixed ones, and the export is unchecked, because {error.message}"]
            return self._expect_from_source(index, feeds), None
        if self._source is None:
            return expectation, None
        return expectation, self._source_outputs(index, feeds, expectation.outputs)

    def range_finding(self, case: Case) -> Finding | None:
        """A gross range error in the first sample. A model that does not run here shows none."""
        try:
            return remembered_range_finding(self.oracle, case.samples, case.samples[0], self._cache)
        except InputError:
            return None

    def check_export(
        self,
        expectation: Expectation,
        given: Tensors,
        actual: Tensors,
        results: list[TensorResult],
        report: Report,
    ) -> list[TensorResult]:
        """Judge the export by `given`, the source's outputs, and add the three-way figures to the report.

        `results` judge the candidate's outputs, `actual`, by ONNX Runtime's. They are returned with the
        export's failures in place of their passes.
        """
        # A recording may come from a GPU, where frameworks use TF32.
        exported = expectation.judge(given, "tf32" if isinstance(self._source, Playback) else "fp32")
        failed = [result for result in exported if not result.ok]
        first_failure = bool(failed) and not report.findings
        if first_failure or "three_way" not in report.data:
            overall = [
                relative_error(values, actual[name]) if name in actual else math.inf
                for name, values in given.items()
            ]
            _describe_three_way(exported, results, overall, report)
        if first_failure:
            source = self._source if isinstance(self._source, Source) else None
            report.findings.append(export_finding(source, given, expectation, failed))
        for result in failed:
            result.problem = "the ONNX model already differs"
        return [
            export if engine.ok and not export.ok else engine for export, engine in zip(exported, results)
        ]

    def _expect_from_source(self, index: int, feeds: Tensors) -> Expectation:
        oracle, outputs = self.oracle, self._source_outputs(index, feeds, {})
        return Expectation(
            outputs, feeds, oracle.tolerance, oracle=None, hints=oracle.hints, selected=oracle.selected
        )

    def _source_outputs(self, index: int, feeds: Tensors, like: Tensors) -> Tensors:
        """In the model's order. A recording may lack its shapes, and takes them from `like`."""
        source = self._source
        assert source is not None
        outputs = source.play(index, like) if isinstance(source, Playback) else source.run(feeds)
        missing = [name for name in self._names if name not in outputs]
        if missing:
            raise InputError(
                f"{self.title}: gives no output {listing(missing)}", "choose outputs with --output"
            )
        return {name: outputs[name] for name in self._names}


def _describe_three_way(
    exported: list[TensorResult], results: list[TensorResult], overall: list[float], report: Report
) -> None:
    report.data["three_way"], rows = [], []
    for export, engine, error in zip(exported, results, overall):
        errors = (export.error, engine.error, error)
        report.data["three_way"].append(dict(zip(_THREE_WAY_KEYS, (export.name, *errors))))
        rows.append([export.name, *(f"{value:.2g}" for value in errors)])
    report.tables[:] = [Table("", _THREE_WAY_HEADER, rows[:_THREE_WAY_ROWS])]


def _open_source(case: Case, reference: Any) -> Any:
    """A callable or a PyTorch file, a TensorFlow graph, recorded outputs, or another model."""
    model = case.model
    if not callable(reference):
        check_path("--reference", reference)
    if is_source(reference):
        return Source(reference, model)
    kind = model_format(reference)
    if kind == "tensorflow":
        from trtdebug.runners.tensorflow import TensorFlowGraph

        switches = [text for text in case.model_options.input if "=" in text]  # such as is_training=false
        inputs, outputs = [spec.name for spec in model.inputs], [spec.name for spec in model.outputs]
        return TensorFlowGraph(reference, inputs + switches, outputs)
    if kind is None:
        from trtdebug.runners.recorded import Recorded

        return Recorded(reference, model, case.samples, precision=None, runner="onnxrt")
    runtime = OnnxRuntime(load_reference(case, reference))
    runtime.title = Path(reference).name
    return runtime
