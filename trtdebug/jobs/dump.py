"""`dump`: the bytes that an engine gets, and if asked what comes out of it."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, Callable, Iterator, Mapping, Sequence, Tuple

import numpy as np

from trtdebug.files import PathLike
from trtdebug.jobs.backend import Backend, chosen_backend
from trtdebug.jobs.case import Case, as_list, open_case
from trtdebug.jobs.watch import FetchedTensors, watch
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

_Values = Mapping[str, np.ndarray]
_Run = Callable[[Tensors], Tuple[_Values, _Values]]  # from one sample's inputs to its outputs and layers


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
    wants_engine = case.engine_options.backend or case.engine_options.precision
    backend = Backend(case, chosen_backend(case.engine_options) if wants_engine else "onnxruntime")
    given = {spec.name for spec in case.model.inputs}  # an output that is an input is written once
    output_names = [spec.name for spec in case.model.outputs if spec.name not in given] if outputs else []
    layer_names = [name for name in layers_matching(case.model, as_list(layer)) if name not in output_names]
    with ExitStack() as stack:
        run = _open_model(stack, backend, output_names, layer_names)
        files = write_dump(to, _frames(case, run, output_names, layer_names), format, protect=case.files)

    parts = ["the inputs"]
    if output_names:
        parts.append("the outputs")
    if layer_names:
        parts.append(count(len(layer_names), "layer"))
    report = Report("dump", f"{to}: {' and '.join(parts)} of {case.model.path.name}, on {case.samples.title}")
    report.backend = backend.name if output_names or layer_names else None
    report.data.update(files=files, format=format)
    _describe_inputs(case, format, report)
    if format == "trtexec":
        _add_trtexec_command(case, to, report)
    return report


def layers_matching(model: Model, patterns: Sequence[str]) -> list[str]:
    """The tensors that the globs name, in running order."""
    wanted = {name for pattern in patterns for name in tensors_matching(model, pattern)}
    return [name for name in producers(model.graph) if name in wanted]


def _open_model(stack: ExitStack, backend: Backend, outputs: list[str], layers: list[str]) -> _Run:
    if backend.kind == "tensorrt" and (outputs or layers):  # one engine gives both
        run = stack.enter_context(watch(backend, [*layers, *outputs]))

        def run_engine(feeds: Tensors) -> tuple[_Values, _Values]:
            values = run(feeds)
            return values, values

        return run_engine
    # On the CPU they are computed apart, so that the layers can be let go one by one.
    run_outputs = stack.enter_context(watch(backend, outputs)) if outputs else dict
    run_layers = stack.enter_context(watch(backend, layers)) if layers else dict
    return lambda feeds: (run_outputs(feeds), run_layers(feeds))


def _frames(case: Case, run: _Run, outputs: list[str], layers: list[str]) -> Iterator[Frame]:
    planar = Planar(case.model)

    def in_engine_layout(names: Sequence[str], values: _Values) -> FetchedTensors:
        return FetchedTensors(names, lambda name: planar.to_engine(name, values[name]))

    for sample in track("dumping", case.samples):
        output_values, layer_values = run(sample.tensors)
        yield Frame(
            sample.name,
            in_engine_layout(list(sample.tensors), sample.tensors),
            in_engine_layout(outputs, output_values),
            in_engine_layout(layers, layer_values),
        )


def _describe_inputs(case: Case, format: str, report: Report) -> None:
    model = case.model
    for name, values in case.samples[0].tensors.items():
        report.about[name] = f"{values.dtype}, {shape_text(Planar(model).to_engine(name, values).shape)}"
    case.describe(report)
    if model.format == "uff":
        report.note(f"{RULE}, so the dump is CHW")
    if format in ("raw", "trtexec") and any(spec.dtype == np.int64 for spec in model.inputs):
        report.note("int64 inputs are written as int64, and TensorRT 8 and older take them as int32")


def _add_trtexec_command(case: Case, to: PathLike, report: Report) -> None:
    model, precision = case.model, case.engine_options.build_precision
    runs_as_it_is = model.format == "onnx" and not any(vars(case.model_options).values())
    if not runs_as_it_is:
        report.note("trtexec needs the ONNX file that `trtdebug convert` writes: converted.onnx here")
    if precision not in ("fp32", "tf32"):
        report.note("trtexec 11 has no precision flags: give it the model that `trtdebug fix` writes")
    command = trtexec_command(to, model.path if runs_as_it_is else "converted.onnx", model.inputs, precision)
    report.about["run"] = report.data["trtexec"] = command
    report.about["then"] = case.command("compare", against=report.data["files"][0].with_name(OUTPUT_FILE))
