"""Makes runners for a model and for parts of it: engines, forecasts, or plain ONNX Runtime."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import Iterator, Sequence

from trtdebug.errors import InputError
from trtdebug.jobs.calibrate import Calibration, calibrate
from trtdebug.jobs.case import Case
from trtdebug.model.cut import tap
from trtdebug.model.model import Model
from trtdebug.model.precision import coarsest, is_quantised, own_precision, sets_own_types
from trtdebug.model.rounding import dials, with_rounding
from trtdebug.model.spec import Tensors
from trtdebug.model.widen import narrow_types
from trtdebug.report import Finding
from trtdebug.runners.base import Runner
from trtdebug.runners.emulated import Emulated
from trtdebug.runners.onnx_runtime import OnnxRuntime
from trtdebug.runners.options import EngineOptions
from trtdebug.runners.stepper import Stepper
from trtdebug.runners.tensorrt.api import installed_package, load_tensorrt
from trtdebug.runners.tensorrt.builder import Built, build_engine
from trtdebug.runners.tensorrt.conform import Conformed
from trtdebug.runners.tensorrt.cuda import open_gpu
from trtdebug.runners.tensorrt.driver import gpu_present
from trtdebug.runners.tensorrt.engine import Engine
from trtdebug.runners.tensorrt.profile import profile_for

# If builds take longer than this, a failing `compare` prints the command to go on with, and builds no more.
_QUICK_BUILD_SECONDS = 20.0


def chosen_backend(options: EngineOptions) -> str:
    """`auto` forecasts only where nobody could expect TensorRT, so that no CI job passes without it."""
    if options.backend in ("tensorrt", "emulated"):
        return options.backend
    expected = gpu_present() or installed_package() or os.environ.get("CI") or options.parser == "native"
    return "tensorrt" if expected else "emulated"


class Backend:
    """Runs one model with a case's options. `kind` is "tensorrt", "emulated" or "onnxruntime".

    `model` is the one being judged, by default the case's. `builds` does not count cached engines.
    """

    def __init__(self, case: Case, kind: str, model: Model | None = None) -> None:
        self.case, self.kind, self.model = case, kind, model or case.model
        self.options = case.engine_options
        self.notes: list[str] = []
        self.builds = 0
        self._slowest_build = 0.0
        if self.options.parser == "native" and kind != "tensorrt":
            raise InputError("--parser native needs TensorRT", "leave out --backend")
        if (self.options.calibrate or self.options.calibration_cache) and self.options.precision != "int8":
            raise InputError("calibration is only for INT8", "add --precision int8")
        if sets_own_types(self.model) and self.options.precision:
            self.notes.append(f"{self.model.path.name} sets its own types, and they are kept")

    @property
    def judges_another_model(self) -> bool:
        """Whether `model` is another than the case's, such as the one after `--against`."""
        return self.model is not self.case.model

    @cached_property
    def calibration(self) -> Calibration | None:
        """None unless the build needs scales: a Q/DQ model brings its own."""
        wanted = self.options.precision == "int8" and self.kind != "onnxruntime"
        if not wanted or is_quantised(self.model) or sets_own_types(self.model):
            return None
        return calibrate(self.case, self.model)

    @property
    def scales(self) -> dict[str, float] | None:
        return self.calibration.scales if self.calibration else None

    def scales_finding(self) -> Finding | None:
        """Why the INT8 scales cannot serve this model, if that shows before anything is built."""
        calibration = self.calibration
        if calibration is None or calibration.from_inputs:
            return None
        from trtdebug.causes.calibration import unusable_scales  # `dump` and `show` need no causes

        return unusable_scales(self.model, calibration.scales, calibration.origin)

    def refuse_random_scales(self) -> None:
        """For a job that writes something to deploy: scales from random data would clip real inputs."""
        if self.calibration is not None and self.calibration.from_inputs and self.case.samples.random:
            raise InputError(
                "INT8 needs real data to calibrate on", "give --calibrate FOLDER or --calibration-cache FILE"
            )

    @property
    def _emulated_precision(self) -> str | None:
        """What the emulation is asked for, or None where the graph runs exactly as it is."""
        if self.kind == "emulated":
            return self.options.build_precision
        # Plain ONNX Runtime would hide an FP16 graph's overflow.
        return "fp32" if narrow_types(self.model) else None

    @property
    def name(self) -> str:
        """The report's `backend` value."""
        return load_tensorrt().backend if self.kind == "tensorrt" else self.kind

    @property
    def builds_quickly(self) -> bool:
        """Whether more engines may be built unasked, to find a faulty layer.

        The Caffe and UFF parsers are used only to find what they get wrong, so that is worth any wait.
        """
        return self._slowest_build < _QUICK_BUILD_SECONDS or self.options.parser == "native"

    def build(
        self, model: Model | None = None, feeds: Tensors | None = None, taps: Sequence[str] = ()
    ) -> Built:
        """Build the backend's model, or else `model`: a subgraph of it, with `feeds` as its inputs.

        `taps` are inner tensors that the engine is to give as outputs too.
        """
        model, samples = model or self.model, self.case.samples
        if feeds:  # --min-shape and --max-shape speak of the whole model's inputs
            options = self.options.without_shape_range()
            shapes = [{name: values.shape for name, values in feeds.items()}]
        else:
            options, shapes, feeds = self.options, samples.shapes(), samples[0].tensors
        profile = profile_for(model.inputs, shapes, feeds, options)
        scales = None if is_quantised(model) else self.scales
        if options.parser == "native":  # it reads the original files, so it must mark the taps itself
            built = build_engine(model, options, profile, scales, taps)
        else:
            built = build_engine(tap(model, taps) if taps else model, options, profile, scales)
        if not built.cached:
            self.builds += 1
        self._slowest_build = max(self._slowest_build, built.seconds)
        self.notes += built.notes
        return built

    @contextmanager
    def open(
        self, model: Model | None = None, feeds: Tensors | None = None, taps: Sequence[str] = ()
    ) -> Iterator[Runner]:
        """A runner for the arguments of `build`. On the CPU, taps are ignored: use `stepper` there."""
        model = model or self.model
        with ExitStack() as stack:
            if self.kind == "tensorrt":
                open_gpu()  # to fail before a long build, not after it
                built = self.build(model, feeds, taps)
                engine = Engine(built.plan, model.path.name, self.options, built.precision, built.key)
                del built  # its copy of the plan is as large as the weights
                yield Conformed(stack.enter_context(closing(engine)), model)
            else:
                yield self._on_cpu(model)

    def stepper(self, taps: Sequence[str], feeds: Tensors) -> Stepper:
        """Gives the inner tensors `taps` one at a time, for a backend that runs on the CPU."""
        precision, model = self._emulated_precision, self.model
        if precision:
            model = with_rounding(model, precision, ranged=True, scales=self.scales)
        return Stepper(model, taps, {**feeds, **dials()})

    def _on_cpu(self, model: Model) -> Runner:
        precision = self._emulated_precision
        runner = Emulated(model, precision, scales=self.scales) if precision else OnnxRuntime(model)
        if self.kind == "onnxruntime":
            # A stated precision says how far the other model may stray.
            runner.precision = coarsest(own_precision(self.model), self.options.precision or "fp32")
            runner.backend, runner.title = "onnxruntime", "ONNX Runtime"
        return runner
