"""`inspect` for a model: its inputs, outputs, operators and weights, and what would stop a build."""

from __future__ import annotations

import math
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

from onnx import TensorProto

from trtdebug.causes.build_risks import build_risks, dynamic_axes
from trtdebug.causes.obstacles import onnx_obstacles
from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.model.formats import KINDS
from trtdebug.model.graph import all_nodes, all_tensors
from trtdebug.model.importers.source import Imported
from trtdebug.model.load import ModelOptions, import_model, load_model, model_kind
from trtdebug.model.spec import TensorSpec
from trtdebug.report import Finding, Report, Table
from trtdebug.text import count, listing, shape_text

# So that the report fits one screen.
_MAX_ROWS, _MAX_OPERATORS, _MAX_OF_A_KIND = 12, 14, 5
_NOT_WEIGHTS = (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING)


def inspect_model(path: PathLike, options: ModelOptions | None = None) -> Report:
    options = options or ModelOptions()
    kind, file = model_kind(path, options), Path(path)
    format, title = KINDS[kind]
    report = Report("inspect", f"{file.name}, {title}", data={"kind": "model", "format": format})
    if kind == "caffemodel":
        _describe_weights(file, report)
    elif kind == "onnx":
        _describe(_read_onnx(file, options, report), report)
    elif kind == "graph":
        _describe(_read_frozen_graph(file, options), report)
    else:
        _describe(_read_caffe_or_uff(file, kind, options), report)
    return report


def _describe(found: Imported, report: Report) -> None:
    report.note(*found.notes, *dynamic_axes(found.inputs))
    report.findings = _condensed(found.obstacles)
    if found.obstacles:
        report.summary += f": {count(len(found.obstacles), 'obstacle')}"
    describe_ports(report, found.inputs, found.outputs)
    operators = dict(Counter(found.operators).most_common())
    counted = [f"{number} {name}" for name, number in operators.items()]
    report.about["operators"] = listing(counted, _MAX_OPERATORS) or "none"
    report.about["weights"] = f"{found.parameters:,} parameters"
    report.data.update(operators=operators, parameters=found.parameters)
    if found.model is None:
        return
    report.note(*build_risks(found.model))
    if found.model.format == "caffe":
        report.about["weights"] += "".join(f", in {other.name}" for other in found.model.files[1:])
        if "caffe.transform" in found.model.metadata:
            report.about["transform"] = found.model.metadata["caffe.transform"]


def _condensed(findings: Sequence[Finding]) -> list[Finding]:
    """The first few of each kind. The last of those stands for the rest, and lists them in `details`."""
    kinds: dict[object, list[Finding]] = {}
    for finding in findings:
        kinds.setdefault((finding.cause, finding.details.get("obstacle")), []).append(finding)
    shown = []
    for alike in kinds.values():
        shown += alike[:_MAX_OF_A_KIND]
        rest = [finding.where for finding in alike[_MAX_OF_A_KIND:]]
        if rest:
            evidence = f"{shown[-1].evidence}; likewise {count(len(rest), 'more node')}: {listing(rest, 3)}"
            shown[-1] = replace(shown[-1], evidence=evidence, details={**shown[-1].details, "likewise": rest})
    return shown


def describe_ports(report: Report, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec | str]) -> None:
    rows = []
    for role, ports in (("input", inputs), ("output", outputs)):
        report.data[f"{role}s"] = [_port_data(port) for port in ports]
        rows += _shortened([[role, *_cells(port)] for port in ports])
    report.tables.append(Table("", [], rows))


def _shortened(rows: list[list[str]]) -> list[list[str]]:
    rest = len(rows) - _MAX_ROWS
    return rows if rest <= 0 else [*rows[:_MAX_ROWS], ["", f"and {rest} more, in --json"]]


def _cells(port: TensorSpec | str) -> list[str]:
    if isinstance(port, str):
        return [port]
    spaced = " x ".join(shape_text([axis]) for axis in port.shape or ())
    return [
        port.name,
        _port_data(port)["dtype"],
        spaced if spaced and not port.static else shape_text(port.shape),
    ]


def _port_data(port: TensorSpec | str) -> dict[str, Any]:
    if isinstance(port, str):
        return {"name": port, "dtype": None, "shape": None}
    dtype = "string" if port.dtype.kind == "S" else str(port.dtype)
    return {"name": port.name, "dtype": dtype, "shape": None if port.shape is None else list(port.shape)}


def _read_onnx(file: Path, options: ModelOptions, report: Report) -> Imported:
    from trtdebug.runners.tensorrt.parse import parser_errors

    model = load_model(file, options)
    refused = parser_errors(model)
    producer = f"{model.proto.producer_name} {model.proto.producer_version}".strip()
    report.about["onnx"] = f"opset {model.opset}" + (f", written by {producer}" if producer else "")
    if refused is None:
        verdict = "did not run here, so the operators were checked against its documentation"
    else:
        verdict = "refuses it" if refused else "accepts it"
    report.about["parser"] = f"TensorRT's own {verdict}"
    report.data.update(opset=model.opset, parsed=None if refused is None else not refused)
    found = Imported(model, onnx_obstacles(model, refused), notes=model.notes)
    with suppress(InputError):  # a string or a sequence, which is among the obstacles
        found.inputs = model.inputs
    found.outputs = [value.name for value in model.graph.output]
    with suppress(InputError):
        found.outputs = list(model.outputs)
    found.operators = [node.op_type for node in all_nodes(model.graph)]
    weights = (tensor for tensor in all_tensors(model.graph) if tensor.data_type not in _NOT_WEIGHTS)
    found.parameters = sum(math.prod(tensor.dims) for tensor in weights)
    return found


def _read_frozen_graph(file: Path, options: ModelOptions) -> Imported:
    from trtdebug.model.importers.tensorflow.importer import describe
    from trtdebug.model.importers.tensorflow.obstacles import obstacles
    from trtdebug.model.importers.tensorflow.plan import Plan

    plan = Plan(file, options.starts, options.output)
    found = describe(plan)
    found.obstacles = obstacles(plan)
    if not options.input and not options.output:
        found.notes.append("a frozen graph does not mark its inputs and outputs: these are the likely ones")
    return found


def _read_caffe_or_uff(file: Path, kind: str, options: ModelOptions) -> Imported:
    from trtdebug.model.importers.caffe.pairing import NoWeights

    try:
        return import_model(file, kind, options)
    except NoWeights as error:
        error.structure.model = None  # it holds zeros, which are not worth checking
        error.structure.notes.append(f"{error.problem}; {error.fix} to convert or run it")
        return error.structure


def _describe_weights(file: Path, report: Report) -> None:
    from trtdebug.model.importers.caffe.weights import read_blobs

    shapes = {name: [blob.shape for blob in blobs] for name, blobs in read_blobs(file).items() if blobs}
    parameters = sum(math.prod(shape) for blobs in shapes.values() for shape in blobs)
    rows = [[name, ", ".join(map(shape_text, blobs))] for name, blobs in shapes.items()]
    report.tables.append(Table("", ["layer", "blobs"], _shortened(rows)))
    report.about["weights"] = f"{parameters:,} parameters in {count(len(shapes), 'layer')}"
    report.note("inputs, outputs and obstacles are in the .prototxt: inspect it with this file as --weights")
    report.data.update(blobs=shapes, parameters=parameters)
