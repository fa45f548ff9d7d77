"""`show MODEL INPUT`: layers from the reference, from an engine, or from both."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Mapping

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import PathLike, refuse_overwrite
from trtdebug.jobs.backend import Backend
from trtdebug.jobs.candidate import CandidatePlan
from trtdebug.jobs.case import Case, open_case
from trtdebug.jobs.drawing.view import View
from trtdebug.jobs.dump import layers_matching
from trtdebug.jobs.watch import watch
from trtdebug.model.graph import producers
from trtdebug.model.spec import Tensors
from trtdebug.preprocess import settings
from trtdebug.progress import track
from trtdebug.render.grid import photo_block
from trtdebug.report import Report

_SIDES = ("reference", "engine", "both")


def draw_layers(
    model: PathLike,
    inputs: Any,
    view: View,
    side: str | None,
    against: PathLike | None,
    options: Mapping[str, Any],
    report: Report,
) -> str:
    """Fill `view`, and return what it shows in a few words."""
    case = open_case(model, inputs, options)
    refuse_overwrite(report.data["file"], case.files)
    stated = against or case.engine_options.backend or case.engine_options.precision
    side = settings.one_of("--side", side or ("both" if stated else "reference"), _SIDES)
    view.check_frame(case.samples.title, len(case.samples))
    sample = case.samples[view.frame]
    fed = [name for name in sample.tensors if name in view.patterns or not view.patterns]
    names = layers_matching(case.model, view.patterns) if view.patterns else _outputs(case)
    view.expect(len(fed) + len(names))
    for name in fed:
        _draw_input(case, view, name, sample.tensors[name])
    if names:
        with ExitStack() as stack:
            sides = _Layers(case, names, view.frame, sample.tensors, stack, report).sides(side, against)
            for name in track("drawing", names):
                view.add_maps(name, {title: values[name] for title, values in sides.items()})
    case.describe(report)
    several = len(case.samples) > 1
    if several:
        report.note(f"this is sample {view.frame} of {len(case.samples)}; --frame picks another")
    forecast = "; TensorRT did not run" if report.backend == "emulated" else ""
    return f"{case.model.path.name} on {sample.name if several else case.samples.title}{forecast}"


def _outputs(case: Case) -> list[str]:
    ends = {spec.name for spec in case.model.outputs}
    return [name for name in producers(case.model.graph) if name in ends]


def _draw_input(case: Case, view: View, name: str, values: np.ndarray) -> None:
    target = case.samples.image_inputs.get(name)
    if target is None or view.channels is not None:
        view.add_maps(name, {"input": values})
    else:
        batch = target.to_images(values).transpose(0, 3, 1, 2)
        view.add(name, values, [photo_block("input", batch, case.samples.recipe)])


@dataclass
class _Layers:
    """Fetches the tensors `names` for the sample at `index`. They can be read until `stack` is closed."""

    case: Case
    names: list[str]
    index: int
    feeds: Tensors
    stack: ExitStack
    report: Report

    def sides(self, side: str, against: PathLike | None) -> dict[str, Mapping[str, np.ndarray]]:
        """By title, the reference first."""
        sides = {}
        if side != "engine":
            sides["reference"] = self._watched(Backend(self.case, "onnxruntime"))
        if side != "reference":
            plan = CandidatePlan(self.case, against)
            if plan.backend is None:
                sides["engine" if plan.file else "recorded"] = self._from_file(plan)
            else:
                sides[_title(plan.backend)] = self._from_build(plan.backend)
        return sides

    def _watched(self, backend: Backend) -> Mapping[str, np.ndarray]:
        values = self.stack.enter_context(watch(backend, self.names))(self.feeds)
        self.report.backend = backend.name
        return values

    def _from_build(self, backend: Backend) -> Mapping[str, np.ndarray]:
        made = producers(backend.model.graph)
        for name in self.names:
            if name not in made:
                raise InputError(
                    f"{backend.model.path}: has no tensor called {name}", "choose another --layer"
                )
        values = self._watched(backend)
        self.report.note(*backend.notes)
        if backend.kind == "tensorrt" and not set(self.names) <= set(_outputs(self.case)):
            self.report.note("this engine was built to give out these layers, so it may fuse less than yours")
        return values

    def _from_file(self, plan: CandidatePlan) -> Tensors:
        outputs = _outputs(self.case)
        if not set(self.names) <= set(outputs):
            raise InputError(
                f"{plan.against}: gives only the model's outputs",
                "leave out --layer, or leave out --against to build an engine that gives these layers",
            )
        with watch(Backend(self.case, "onnxruntime"), outputs) as run:
            like = dict(run(self.feeds))
        candidate = self.stack.enter_context(plan.open())
        values = candidate.outputs(self.index, self.feeds, like)
        candidate.describe(self.report)
        for name in self.names:
            if name not in values:
                raise InputError(
                    f"{plan.against}: has no output called {name}", "choose another with --layer"
                )
        return values


def _title(backend: Backend) -> str:
    return (
        "other model"
        if backend.kind == "onnxruntime"
        else f"{backend.name} {backend.options.build_precision}"
    )
