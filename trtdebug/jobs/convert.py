"""`convert`: a Caffe, UFF or TensorFlow model as an ONNX file."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from trtdebug.errors import InputError
from trtdebug.files import PathLike, refuse_overwrite
from trtdebug.jobs.inspect_model import describe_ports
from trtdebug.jobs.options import split_options
from trtdebug.model.formats import KINDS, named_kind
from trtdebug.model.load import ModelOptions, import_model, load_model, model_kind
from trtdebug.model.model import Model
from trtdebug.model.onnx_file import write_onnx
from trtdebug.model.spec import Tensors
from trtdebug.report import Finding, Report, TensorResult
from trtdebug.text import count, shape_text


def convert(model: PathLike, to: PathLike, shape: Any = None, **options: Any) -> Report:
    """Write `model` to `to`. An ONNX model is written as `input` and `output` cut it."""
    (reading,) = split_options(options, ModelOptions)
    reading = _with_shapes(reading, shape)
    kind = model_kind(model, reading)
    refuse_overwrite(to, [model, reading.weights])
    named = named_kind(to) or "onnx"
    if named != "onnx":
        raise InputError(f"{to}: is named as {KINDS[named].title}", "end the name with .onnx")
    report = Report("convert", f"{Path(model).name}, {KINDS[kind].title}, written to {to}")
    if kind == "onnx":
        converted = load_model(model, reading)
    else:
        imported = import_model(Path(model), kind, reading)
        converted = imported.complete(model)
        report.findings += imported.obstacles
    report.note(*converted.notes)
    if kind == "graph":
        _check_against_tensorflow(converted, [text for text in reading.input if "=" in text], report)
    write_onnx(converted, to)
    describe_ports(report, converted.inputs, converted.outputs)
    report.about["graph"] = f"{count(len(converted.graph.node), 'node')}, opset {converted.opset}"
    report.data.update(format=converted.format, file=str(to))
    return report


def _with_shapes(reading: ModelOptions, shape: Any) -> ModelOptions:
    if not shape:
        return reading
    from trtdebug.jobs.feed.options import FeedOptions

    shapes = [f"{name}:{shape_text(sizes)}" for name, sizes in FeedOptions(shape=shape).shapes]
    return replace(reading, input=[*reading.input, *shapes])


def _check_against_tensorflow(model: Model, flags: list[str], report: Report) -> None:
    from trtdebug.jobs.samples import FeedOptions, open_samples
    from trtdebug.judge.tensor import judge_tensor
    from trtdebug.runners.onnx_runtime import OnnxRuntime
    from trtdebug.runners.tensorflow import TensorFlowGraph

    inputs, outputs = [spec.name for spec in model.inputs], [spec.name for spec in model.outputs]
    tensorflow = TensorFlowGraph(model.path, [*inputs, *flags], outputs)
    runtime = OnnxRuntime(model)
    try:
        feeds = open_samples([], model.inputs, FeedOptions(), model)[0].tensors if inputs else {}
        expected = tensorflow.run(feeds)
    except InputError as error:
        report.summary += ", but not checked"
        report.note(
            f"random data does not suit this graph ({error.message}); check it on a real input with "
            "trtdebug compare --reference"
        )
        return
    actual = runtime.run(feeds)
    report.backend = runtime.backend
    report.summary += f", and checked against {tensorflow.title} on seeded random data"
    report.tensors = [judge_tensor(name, expected[name], actual[name], "fp32") for name in outputs]
    failed = [result for result in report.tensors if not result.ok]
    if failed and not report.findings:
        report.findings.append(_difference_finding(failed[0], expected, tensorflow.run(feeds)))


def _difference_finding(failed: TensorResult, expected: Tensors, again: Tensors) -> Finding:
    """`expected` and `again` are two runs of TensorFlow on the same input."""
    from trtdebug.judge.metrics import relative_error

    spread = relative_error(expected[failed.name], again[failed.name])
    if spread > failed.budget:
        evidence = f"the graph is random: two runs of TensorFlow on one input differ by {spread:.2g}"
        fix = "switch dropout off with a flag such as --input is_training=false, or export for inference"
        return Finding("training-mode", "suspected", failed.name, evidence, fix)
    evidence = f"the ONNX model differs from TensorFlow: {failed.problem}"
    fix = "find the first node that differs by converting up to inner ones with --output"
    return Finding("export", "suspected", failed.name, evidence, fix)
