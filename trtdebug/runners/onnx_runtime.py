"""ONNX Runtime on the CPU: it computes the reference, and runs the emulation's graphs."""

from __future__ import annotations

import ctypes
import platform
import threading
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import TensorProto

from trtdebug.errors import InputError, TrtdebugError
from trtdebug.model.graph import output_names
from trtdebug.model.model import Model
from trtdebug.model.opset import OLDEST_OPSET, at_least_opset
from trtdebug.model.spec import Tensors
from trtdebug.model.widen import widen
from trtdebug.runners.telemetry import switch_off_telemetry
from trtdebug.runners.threads import usable_cores

# Later IR versions only add tensor types, but ONNX Runtime refuses a file for the number alone.
_NEWEST_IR = 9
_LARGE_MODEL_BYTES = 32 << 20  # only above this is it worth the time to return freed memory
_MOST_THREADS = 8
_LOG_ONLY_FATAL = 4  # its errors reach us as exceptions
_starting = threading.Lock()  # a session needs three times its weights while it starts


class OnnxRuntime:
    """Runs a model exactly: FP16 and BF16 graphs are computed in FP32, and give FP32 outputs.

    `run` may be called from several threads at once. `optimise=False` starts sooner and runs slower.
    """

    backend = "onnxruntime"
    title = "ONNX Runtime"
    precision = "fp32"

    def __init__(self, model: Model, threads: int = 0, optimise: bool = True) -> None:
        model = widen(at_least_opset(model, OLDEST_OPSET))
        model.drop_unused_constants()  # ONNX Runtime drops them too, and then misses their values
        model.proto.ir_version = min(model.proto.ir_version, _NEWEST_IR)
        self._path = model.path
        self._inputs = {spec.name: spec.dtype for spec in model.inputs}
        self._outputs = output_names(model.graph)
        try:
            with _starting:
                self._session = _start(model, _options(threads, optimise))
                if sum(weight.nbytes for weight in model.weights.values()) > _LARGE_MODEL_BYTES:
                    _return_freed_memory()
        except (TrtdebugError, MemoryError):
            raise
        except Exception as error:  # its exceptions share no base class
            raise InputError(
                f"{self._path}: ONNX Runtime cannot load it: {_reason(error)}",
                "cut that part off with --input and --output, or give recorded outputs with --reference",
                cause="unsupported",
            ) from error

    def run(self, feeds: Tensors) -> Tensors:
        given = {name: np.require(feeds[name], dtype, ["C", "A"]) for name, dtype in self._inputs.items()}
        try:
            return dict(zip(self._outputs, self._session.run(self._outputs, given)))
        except Exception as error:
            raise InputError(
                f"{self._path}: ONNX Runtime cannot run it on this input: {_reason(error)}",
                "check the input's shape and values; --shape settles dynamic axes",
            ) from error


def _options(threads: int, optimise: bool) -> Any:
    switch_off_telemetry()
    import onnxruntime  # a run whose reference is cached never needs it

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_ONLY_FATAL
    _share_memory(onnxruntime)
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern = False  # it would take a second, larger block on the second run
    options.intra_op_num_threads = threads or min(usable_cores(), _MOST_THREADS)
    # Idle threads must not spin: other sessions and TensorRT's builder share the cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Q/DQ pairs mean rounding in float. Fused integer kernels saturate on some processors.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimise else levels.ORT_DISABLE_ALL
    return options


def _start(model: Model, options: Any) -> Any:
    import onnxruntime

    outside = [tensor for tensor in model.graph.initializer if tensor.data_location == TensorProto.EXTERNAL]
    weights = [onnxruntime.OrtValue.ortvalue_from_numpy(model.constant(tensor)) for tensor in outside]
    options.add_external_initializers([tensor.name for tensor in outside], weights)  # the session copies them
    return onnxruntime.InferenceSession(
        model.proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


@lru_cache(maxsize=None)
def _share_memory(onnxruntime: Any) -> None:
    """One arena for all our sessions, each of which would otherwise keep its own peak."""
    where = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(where, onnxruntime.OrtArenaCfg({}))


def _return_freed_memory() -> None:
    """Starting a session copies the weights twice over, and glibc would keep that memory."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _reason(error: Exception) -> str:
    """On one line, without a prefix such as `[ONNXRuntimeError] : 1 : FAIL : `."""
    message = str(error).split(" : ", 3)[-1]
    return " ".join(message.split())
