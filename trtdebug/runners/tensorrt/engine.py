"""A loaded engine, as a runner."""

from __future__ import annotations

import hashlib
import os
import time
from dataclasses import replace
from typing import Any, Iterable

import numpy as np

from trtdebug.errors import SetupError
from trtdebug.model.spec import Tensors, TensorSpec
from trtdebug.runners.options import EngineOptions
from trtdebug.runners.tensorrt.api import load_tensorrt
from trtdebug.runners.tensorrt.bindings import read_bindings
from trtdebug.runners.tensorrt.cache import Cache, cache_key
from trtdebug.runners.tensorrt.cuda import open_gpu
from trtdebug.runners.tensorrt.execution import Execution
from trtdebug.runners.tensorrt.inspector import engine_precision, precision_counts, read_layers
from trtdebug.runners.tensorrt.messages import failure, remarks
from trtdebug.runners.tensorrt.plan import EngineFile


class Engine:
    """Use it from one thread at a time.

    `name` is for messages. `allowed` is the precision that the build permitted, where that is known, and
    `key` names the plan's content, for keeping the kernels that RTX compiles when it loads one.
    """

    def __init__(self, plan: bytes, name: str, options: EngineOptions, allowed: str | None, key: str) -> None:
        self.trt, self.gpu = load_tensorrt(), open_gpu()
        self.backend = self.trt.backend
        self._name, self._cache = name, Cache(options.cache)
        self._kernels_key = cache_key(key, self.trt.version, self.gpu.identity, "kernels")
        self._runtime: Any
        self._engine: Any
        self._kernels: Any = None
        self._execution: Execution | None = None
        with self.gpu.current():
            self._load(plan, options)
            self.implicit_batch = self.trt.has_implicit_batch(self._engine)
            self.bindings = read_bindings(self._engine, self.implicit_batch)
            inspector = self._engine.create_engine_inspector()
            information = inspector.get_engine_information(self.trt.module.LayerInformationFormat.JSON)
            self.layers = read_layers(information)
            del inspector
        self.notes = remarks(self.trt.take_errors())
        permitted = allowed != "fp32" or self.trt.always_tf32
        tf32 = permitted and self.gpu.has_tf32 and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
        read = engine_precision(self.layers, allowed, tf32)
        self.precision_known = read is not None
        self.precision = read or ("tf32" if tf32 else "fp32")
        self.precision_counts = precision_counts(self.layers)

    @property
    def title(self) -> str:
        return f"{self.trt.name} {self.precision}" if self.precision_known else self.trt.name

    @property
    def inputs(self) -> list[TensorSpec]:
        return [binding.spec for binding in self.bindings if binding.is_input]

    @property
    def usual_inputs(self) -> list[TensorSpec]:
        """In the shapes that the first profile was tuned for."""
        inputs = (binding for binding in self.bindings if binding.is_input)
        return [replace(b.spec, shape=b.profiles[0][1]) if b.profiles else b.spec for b in inputs]

    @property
    def outputs(self) -> list[TensorSpec]:
        return [binding.spec for binding in self.bindings if not binding.is_input]

    def run(self, feeds: Tensors, names: Iterable[str] | None = None) -> Tensors:
        """Run once and fetch `names`, or every output. The others wait on the device for `fetch`."""
        with self.gpu.current():
            execution = self._started()
            execution.feed(feeds)
            execution.enqueue()
            return {name: execution.fetch(name) for name in (execution.outputs if names is None else names)}

    def fetch(self, name: str) -> np.ndarray:
        """One output of the latest run."""
        with self.gpu.current():
            return self._started().fetch(name)

    def latencies(self, most_runs: int = 50, most_seconds: float = 1.0) -> list[float]:
        """Seconds for each of many repeats of the latest run, without the copies to and from the device."""
        times: list[float] = []
        with self.gpu.current():
            while len(times) < most_runs and sum(times) < most_seconds:
                start = time.perf_counter()
                self._started().enqueue()
                times.append(time.perf_counter() - start)
        return times

    def close(self) -> None:
        """TensorRT's objects must go in this order, and before the CUDA context."""
        with self.gpu.current():
            if self._execution is not None:
                self._keep_kernels()
                self._execution.close()
            self._execution = self._kernels = self._config = None
            self._engine = None
            self._runtime = None

    def _load(self, plan: bytes, options: EngineOptions) -> None:
        self.trt.take_errors()
        self.trt.load_plugins(options.plugin)
        self._runtime = self.trt.module.Runtime(self.trt.logger)
        if options.dla is not None:
            self._runtime.DLA_core = options.dla
        if options.trust_engine and hasattr(self._runtime, "engine_host_code_allowed"):
            self._runtime.engine_host_code_allowed = True
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            self._runtime = None
            raise failure(f"{self._name}: {self.trt.name} cannot load it", self.trt.take_errors())

    def _started(self) -> Execution:
        if self._execution is None:
            context = self._context()
            if context is None:
                raise failure(f"{self._name}: {self.trt.name} cannot start it", self.trt.take_errors())
            self._execution = Execution(
                self.trt, self.gpu, context, self.bindings, self.implicit_batch, self._name
            )
        return self._execution

    def _context(self) -> Any:
        if not self.trt.rtx:
            return self._engine.create_execution_context()
        self._config = self._engine.create_runtime_config()
        self._kernels = self._config.create_runtime_cache()
        kept = self._cache.get(self._kernels_key)
        self._had_kernels = kept is not None and self._kernels.deserialize(kept)
        self._config.set_runtime_cache(self._kernels)
        return self._engine.create_execution_context(self._config)

    def _keep_kernels(self) -> None:
        if self._kernels is not None and not self._had_kernels and self._cache.enabled:
            self._cache.put(self._kernels_key, bytes(self._kernels.serialize()))


def load_engine(file: EngineFile, options: EngineOptions) -> Engine:
    """An engine that someone else built. A stated precision counts only where its own cannot be read."""
    plan = file.read()
    trt, _ = load_tensorrt(), open_gpu()
    try:
        return Engine(plan, str(file.path), options, options.precision, hashlib.sha256(plan).hexdigest())
    except SetupError as error:
        # Each release words its refusal differently, but the header does not change.
        if not error.cause and "--trust-engine" not in error.fix and file.from_another(trt.name):
            error.cause = "engine-version"
        raise
