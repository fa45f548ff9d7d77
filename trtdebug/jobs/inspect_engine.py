"""Describes an engine file: its header anywhere, and its bindings and layers where it loads."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

from trtdebug.causes.engine import version_finding
from trtdebug.errors import SetupError
from trtdebug.jobs.candidate import describe_engine
from trtdebug.report import Finding, Report, Table
from trtdebug.runners.options import EngineOptions
from trtdebug.runners.tensorrt.api import load_tensorrt
from trtdebug.runners.tensorrt.bindings import Binding
from trtdebug.runners.tensorrt.cuda import open_gpu
from trtdebug.runners.tensorrt.engine import Engine, load_engine
from trtdebug.runners.tensorrt.plan import EngineFile, open_engine_file
from trtdebug.text import shape_text

# A fused layer is named after all its nodes, which can take thousands of characters.
_NAME_WIDTH = 70


def inspect_engine(path: Path, options: EngineOptions) -> Report:
    file, size = open_engine_file(path), path.stat().st_size
    report = Report("inspect", f"{path.name}: an engine of {size / 1e6:.1f} MB, built by {file.built_by}")
    report.data.update(kind="engine", built_by=file.built_by, bytes=size, metadata=file.metadata)
    if file.offset:
        report.note(f"Ultralytics put {file.offset} bytes of metadata first, which other programs must skip")
    try:
        open_gpu()
        report.backend = load_tensorrt().backend
    except SetupError as error:
        report.note(f"only its header was read, because {error.message}")
        return report
    try:
        with closing(load_engine(file, options)) as engine:
            _describe(engine, report)
    except SetupError as error:
        report.findings.append(_refusal_finding(file, error))
    return report


def _refusal_finding(file: EngineFile, error: SetupError) -> Finding:
    if error.cause == "engine-version":
        return version_finding(file, error, "trtdebug build MODEL -o x.engine")
    return Finding(error.cause or "unexplained", "suspected", file.path.name, error.message, error.fix)


def _describe(engine: Engine, report: Report) -> None:
    describe_engine(engine, report)
    report.data.update(
        bindings=engine.bindings, engine_layers=engine.layers, implicit_batch=engine.implicit_batch
    )
    header = ["", "tensor", "type", "shape", "format", "profiles"]
    report.tables.append(Table("", header, [_binding_row(binding) for binding in engine.bindings]))
    computing = [layer for layer in engine.layers if layer.computes]
    rows = [[layer.name[:_NAME_WIDTH], layer.kind, layer.precision or ""] for layer in computing]
    report.tables.append(Table("", ["layer", "kind", "precision"], rows))
    if engine.implicit_batch:
        report.note("it has an implicit batch: run it with execute_async(batch_size, ...), not _v2 or _v3")
    if not engine.precision_known:
        report.note("build with trtexec --profilingVerbosity=detailed to record each layer's precision")


def _binding_row(binding: Binding) -> list[str]:
    profiles = "; ".join(f"{shape_text(low)} to {shape_text(high)}" for low, _, high in binding.profiles)
    shape = shape_text(None if axis < 0 else axis for axis in binding.shape)
    role = "input" if binding.is_input else "output"
    return [role, binding.name, binding.dtype, shape, binding.format, profiles]
