"""The build process: `python -m trtdebug.runners.tensorrt.worker FOLDER`.

Builds run apart from the command because the builder holds gigabytes that it never returns, ignores Ctrl-C,
and can abort the whole process.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trtdebug.errors import TrtdebugError
from trtdebug.runners.tensorrt.api import TensorRT, load_tensorrt
from trtdebug.runners.tensorrt.native import parse_native
from trtdebug.runners.tensorrt.order import ANSWER, MODEL, ORDER, PLAN, PROGRESS_MARK, TIMING, Answer, Order

# Layers that take no precision constraint, because they only hold or describe values.
_UNPINNABLE = {"CONSTANT", "SHAPE", "SHUFFLE", "IDENTITY", "CAST", "CONCATENATION", "SLICE", "GATHER", "FILL"}


def build(trt: TensorRT, order: Order, folder: Path, files_ready: threading.Event, answer: Answer) -> None:
    trt.load_plugins(order.plugins)
    builder = trt.module.Builder(trt.logger)
    answer.started = True
    files_ready.wait()
    network = builder.create_network(0 if order.native else trt.network_flags(order.strongly_typed))
    if order.native:
        parser = parse_native(trt, builder, network, order.native, answer)
    else:
        parser = _parse_onnx(trt, network, folder / MODEL, answer)
    if answer.refused or order.parse_only:
        answer.ok = not answer.refused
        return
    config = _config(trt, builder, order)
    _add_profile(builder, network, config, order)
    _constrain(trt, network, order)
    timing = _timing_cache(config, folder / TIMING)
    monitor = _monitor(trt, config)
    plan = builder.build_serialized_network(network, config)
    del parser, monitor  # the parser owns the weights, and TensorRT holds no reference to either
    if plan is not None:
        (folder / PLAN).write_bytes(plan)
        if timing is not None:
            (folder / TIMING).write_bytes(timing.serialize())
        answer.ok = True


def _parse_onnx(trt: TensorRT, network: Any, path: Path, answer: Answer) -> Any:
    parser = trt.module.OnnxParser(network, trt.logger)
    if not parser.parse_from_file(str(path)):
        errors = [parser.get_error(i) for i in range(parser.num_errors)]
        answer.refused = [[str(error.node()), error.desc()] for error in errors] or [["-1", "parsing failed"]]
    return parser


def _config(trt: TensorRT, builder: Any, order: Order) -> Any:
    module, config = trt.module, builder.create_builder_config()
    config.profiling_verbosity = module.ProfilingVerbosity.DETAILED
    for flag in order.flags:
        config.set_flag(getattr(module.BuilderFlag, flag))
    if not order.tf32:
        config.clear_flag(module.BuilderFlag.TF32)
    if order.workspace_mb is not None:
        config.set_memory_pool_limit(module.MemoryPoolType.WORKSPACE, order.workspace_mb << 20)
    if order.dla is not None:
        if order.dla >= builder.num_DLA_cores:
            raise ValueError(f"there is no DLA core {order.dla}: this machine has {builder.num_DLA_cores}")
        config.default_device_type = module.DeviceType.DLA
        config.DLA_core = order.dla
        config.set_flag(module.BuilderFlag.GPU_FALLBACK)
    return config


def _add_profile(builder: Any, network: Any, config: Any, order: Order) -> None:
    inputs = [network.get_input(i) for i in range(network.num_inputs)]
    dynamic = [tensor for tensor in inputs if tensor.is_shape_tensor or -1 in tuple(tensor.shape)]
    # TensorRT 8.5 wants a profile for shapes that depend on the data too, even if every input is static.
    layers = (network.get_layer(i) for i in range(network.num_layers))
    dynamic = dynamic or (inputs if any(layer.type.name in ("NMS", "NON_ZERO") for layer in layers) else [])
    if not dynamic:
        return
    profile = builder.create_optimization_profile()
    for tensor in dynamic:
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *order.values[tensor.name])
        else:
            profile.set_shape(tensor.name, *order.profile[tensor.name])
    config.add_optimization_profile(profile)


def _constrain(trt: TensorRT, network: Any, order: Order) -> None:
    """Weak typing: hold layers in FP32, and give tensors their INT8 ranges."""
    if not order.pinned and not order.scales:
        return
    pinned, single = set(order.pinned), trt.module.DataType.FLOAT
    tensors = [network.get_input(i) for i in range(network.num_inputs)]
    for layer in (network.get_layer(i) for i in range(network.num_layers)):
        outputs = [layer.get_output(i) for i in range(layer.num_outputs)]
        tensors += outputs
        named = layer.name in pinned or any(tensor.name in pinned for tensor in outputs)
        floats = all(tensor.dtype.name in ("FLOAT", "HALF") for tensor in outputs)
        if named and floats and layer.type.name not in _UNPINNABLE:
            layer.precision = single
            for place in range(layer.num_outputs):
                layer.set_output_type(place, single)
    for tensor in tensors:
        if tensor.name in order.scales:
            tensor.dynamic_range = (-127 * order.scales[tensor.name], 127 * order.scales[tensor.name])


def _timing_cache(config: Any, path: Path) -> Any:
    """None unless the caller asked for timing data, by leaving a file of it, perhaps empty."""
    if not path.exists():
        return None
    timing = config.create_timing_cache(path.read_bytes())
    if timing is None or not config.set_timing_cache(timing, False):
        timing = config.create_timing_cache(b"")
        config.set_timing_cache(timing, False)
    return timing


def _monitor(trt: TensorRT, config: Any) -> Any:
    if not hasattr(trt.module, "IProgressMonitor"):
        return None

    class Monitor(trt.module.IProgressMonitor):  # type: ignore[name-defined, misc]
        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            print(f"{PROGRESS_MARK}{phase}", flush=True)

        def step_complete(self, phase: str, step: int) -> bool:
            return True

        def phase_finish(self, phase: str) -> None:
            pass

    config.progress_monitor = monitor = Monitor()
    return monitor


def _take_stdin() -> int:
    """On Windows, loading a DLL hangs while a thread waits on standard input. So the wait is on a copy."""
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return pipe


def _follow_parent(pipe: int, folder: Path, files_ready: threading.Event) -> None:
    """One byte says that the model is written. The pipe closes when the command dies, however it dies."""
    while os.read(pipe, 1):
        files_ready.set()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def main(folder: Path) -> None:
    pipe = _take_stdin() if os.name == "nt" else 0
    files_ready = threading.Event()
    threading.Thread(target=_follow_parent, args=(pipe, folder, files_ready), daemon=True).start()
    order, answer = Order(**json.loads((folder / ORDER).read_bytes())), Answer()
    trt = load_tensorrt()
    try:
        build(trt, order, folder, files_ready, answer)
    except (TrtdebugError, TypeError, ValueError, RuntimeError, OSError) as error:
        trt.errors.append(str(error))
    answer.log = trt.take_errors()
    (folder / ANSWER).write_text(json.dumps(asdict(answer)), encoding="utf-8")
    os._exit(0)  # tearing the builder down takes time and gains nothing


if __name__ == "__main__":
    main(Path(sys.argv[1]))
