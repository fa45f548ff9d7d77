"""`dump`: the bytes that an engine gets, and if asked what comes out of it."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence

import numpy as np

from trtdebug.files import PathLike
from trtdebug.jobs.backend import Backend, chosen_backend
from trtdebug.jobs.case import Case, as_list, open_case
from trtdebug.jobs.watch import Lazy, watch
from trtdebug.model.cut import tensors_matching
from trtdebug.model.graph import producers
from trtdebug.model.model import Model
from trtdebug.model.planar import RULE, Planar
from trtdebug.model.spec import Tensors
from trtdebug.progress import track
from trtdebug.report import Report
from trtdebug.tensors.trtexec_command import OUTPUT_FILE, trtexec_command
from trtdebug.tensors.write import Frame, dump_format, write_dump
from trtdebug.text import count, shape_text


def dump(
    model: PathLike,
    inputs: Any = (),
    *,
    to: PathLike,
    outputs: bool = False,
    layer: str | Sequence[str] = (),
    format: str | None = None,
    **options: Any,
) -> Report:
    """Outputs and layers are ONNX Runtime's, unless `backend` or `precision` asks for an engine's."""
    case, format = open_case(model, inputs, options), dump_format(to, format)
    stated = case.engine_options.backend or case.engine_options.precision
    backend = Backend(case, chosen_backend(case.engine_options) if stated else "onnxruntime")
    given = {spec.name for spec in case.model.inputs}  # an output that is an input is written once
    ends = [spec.name for spec in case.model.outputs if outputs and spec.name not in given]
    inner = layers_matching(case.model, as_list(layer))
    inner = [name for name in inner if name not in ends]
    with ExitStack() as stack:
        if backend.kind == "tensorrt" and (ends or inner):
            both = stack.enter_context(watch(backend, [*inner, *ends]))
            frames = _frames(case, lambda feeds: (both(feeds),) * 2, ends, inner)
        else:  # apart, so that the layers can be let go one by one
            watchers = [
                stack.enter_context(watch(backend, names)) if names else dict for names in (ends, inner)
            ]
            frames = _frames(case, lambda feeds: tuple(watcher(feeds) for watcher in watchers), ends, inner)
        files = write_dump(to, frames, format, protect=case.files)
    what = [
        "the inputs",
        *(["the outputs"] if ends else []),
        *([count(len(inner), "layer")] if inner else []),
    ]
    report = Report("dump", f"{to}: {' and '.join(what)} of {case.model.path.name}, on {case.samples.title}")
    report.backend = backend.name if ends or inner else None
    report.data.update(files=files, format=format)
    for name, values in case.samples[0].tensors.items():
        report.about[name] = f"{values.dtype}, {shape_text(Planar(case.model).to_engine(name, values).shape)}"
    case.describe(report)
    _add_remarks(case, to, format, report)
    return report


def layers_matching(model: Model, patterns: Sequence[str]) -> list[str]:
    """In running order."""
    wanted = {name for pattern in patterns for name in tensors_matching(model, pattern)}
    return [name for name in producers(model.graph) if name in wanted]


def _frames(
    case: Case, run: Callable[[Tensors], tuple], ends: list[str], inner: list[str]
) -> Iterator[Frame]:
    def side(names: Sequence[str], values: Mapping[str, np.ndarray]) -> Lazy:
        return Lazy(names, lambda name: Planar(case.model).to_engine(name, values[name]))

    for sample in track("dumping", case.samples):
        outputs, layers = run(sample.tensors)
        yield Frame(
            sample.name, side(list(sample.tensors), sample.tensors), side(ends, outputs), side(inner, layers)
        )


def _add_remarks(case: Case, to: PathLike, format: str, report: Report) -> None:
    model = case.model
    if model.format == "uff":
        report.note(f"{RULE}, so the dump is CHW")
    if format not in ("raw", "trtexec"):
        return
    if any(spec.dtype == np.int64 for spec in model.inputs):
        report.note("int64 inputs are written as int64, and TensorRT 8 and older take them as int32")
    if format == "trtexec":
        onnx = model.path if model.format == "onnx" and not any(vars(case.model_options).values()) else None
        if onnx is None:
            report.note("trtexec needs the ONNX file that `trtdebug convert` writes: converted.onnx here")
        command = trtexec_command(
            to, onnx or "converted.onnx", model.inputs, case.engine_options.build_precision
        )
        if case.engine_options.build_precision not in ("fp32", "tf32"):
            report.note("trtexec 11 has no precision flags: give it the model that `trtdebug fix` writes")
        report.about["run"] = report.data["trtexec"] = command
        report.about["then"] = case.command(
            "compare", against=Path(report.data["files"][0]).with_name(OUTPUT_FILE)
        )
