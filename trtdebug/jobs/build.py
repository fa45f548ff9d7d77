"""`build`: a model becomes an engine file."""

from __future__ import annotations

from typing import Any

from trtdebug.errors import InputError
from trtdebug.files import PathLike, refuse_overwrite, write_file
from trtdebug.jobs.backend import Backend
from trtdebug.jobs.case import Case, open_case
from trtdebug.report import Report
from trtdebug.runners.tensorrt.api import load_tensorrt
from trtdebug.runners.tensorrt.profile import Profile
from trtdebug.text import shape_text


def build(model: PathLike, inputs: Any = (), *, to: PathLike, **options: Any) -> Report:
    """Write an engine to `to`. `inputs` are optional: they settle dynamic axes, and calibrate INT8."""
    case = open_case(model, inputs, options)
    engine_options = case.engine_options
    refuse_overwrite(to, [*case.files, engine_options.calibration_cache])
    if engine_options.backend == "emulated":
        raise InputError("the emulated backend makes no engine", "leave out --backend")
    backend, trt = Backend(case, "tensorrt"), load_tensorrt()
    report = Report("build", f"{case.model.path.name}: nothing was built", trt.backend)
    backend.refuse_random_scales()
    if backend.calibration is not None:
        backend.calibration.describe(report)
    finding = backend.scales_finding()
    if finding is not None:
        report.findings.append(finding)
        return report
    built = backend.build()
    write_file(to, built.plan)
    size = len(built.plan)
    report.summary = f"{to}: {trt.name} {built.precision}, {size / 1e6:.1f} MB, from {case.model.path.name}"
    report.data.update(
        model=case.model.path, engine=to, bytes=size, precision=built.precision, cached=built.cached
    )
    _describe_shapes(case, built.profile, report)
    report.note(*case.model.notes, *backend.notes)
    return report


def _describe_shapes(case: Case, profile: Profile, report: Report) -> None:
    for spec in case.model.inputs:
        low, _, high = map(shape_text, profile.shapes[spec.name])
        report.about[spec.name] = low if low == high else f"{low} to {high}"
    if not all(spec.static for spec in case.model.inputs) and not case.engine_options.max_shape:
        report.note(
            "the model has dynamic axes; --shape, --min-shape and --max-shape choose what the engine takes"
        )
