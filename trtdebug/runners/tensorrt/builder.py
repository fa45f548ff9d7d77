"""Turns a model and the build flags into an engine, once."""

from __future__ import annotations

import hashlib
import json
import os
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Collection, Mapping, Sequence

from trtdebug.errors import InputError, SetupError
from trtdebug.files import existing_file
from trtdebug.model.graph import data_tensors
from trtdebug.model.int8 import with_qdq
from trtdebug.model.model import Model
from trtdebug.model.narrow import narrow
from trtdebug.model.precision import built_precision, declared_precisions, is_quantised, sets_own_types
from trtdebug.progress import Update, task
from trtdebug.runners.options import EngineOptions
from trtdebug.runners.tensorrt.api import TensorRT, load_tensorrt
from trtdebug.runners.tensorrt.cache import Cache, cache_key
from trtdebug.runners.tensorrt.child import Outcome, run_worker
from trtdebug.runners.tensorrt.cuda import open_gpu
from trtdebug.runners.tensorrt.messages import failure, remarks
from trtdebug.runners.tensorrt.order import Order
from trtdebug.runners.tensorrt.profile import Profile


@dataclass
class Built:
    """`precision` is the coarsest that the engine was allowed; its layers may have chosen finer ones.

    `seconds` is how long the build took, whenever it was.
    """

    plan: bytes
    precision: str
    profile: Profile
    key: str
    cached: bool
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)


def build_engine(
    model: Model,
    options: EngineOptions,
    profile: Profile,
    scales: Mapping[str, float] | None = None,
    taps: Sequence[str] = (),
) -> Built:
    """`scales` are needed for INT8. `taps` are inner blobs for a native parser to make outputs."""
    trt, cache = load_tensorrt(), Cache(options.cache)
    precision = built_precision(model, options.build_precision)
    order = _order(trt, model, options, profile, scales or {})
    if options.parser == "native":
        from trtdebug.runners.tensorrt.legacy import native_order

        order.native = native_order(trt, model, profile, taps)
    machine = _machine(trt)
    used = [*order.plugins, *(order.native["files"] if order.native else [])]
    files = [hashlib.sha256(existing_file(path).read_bytes()).hexdigest() for path in used]
    key = cache_key(machine, model.digest, precision, asdict(order), dict(scales or {}), files)
    facts_key = cache_key(key, "facts")
    plan = cache.get(key)
    if plan is None:
        with task(f"building {model.path.name} with {trt.name}, {precision}") as update, cache.building():
            plan = cache.get(key)  # another run may have built it while this one waited
            if plan is None:
                typed = _typed(trt, model, precision, scales or {})
                plan, facts = _build(trt, typed, order, cache, cache_key(machine, "timing"), update)
                cache.put(facts_key, json.dumps(facts).encode())
                cache.put(key, plan)
                return Built(
                    plan, precision, profile, key, False, facts["seconds"], facts["notes"] + cache.notes
                )
    return Built(plan, precision, profile, key, True, **json.loads(cache.get(facts_key) or "{}"))


def _build(
    trt: TensorRT, model: Model, order: Order, cache: Cache, timing_key: str, update: Update
) -> tuple[bytes, dict[str, Any]]:
    timed = cache.enabled and not trt.rtx  # RTX times no kernels while it builds
    start = time.monotonic()
    outcome = run_worker(model, order, (cache.get(timing_key) or b"") if timed else None, update)
    _check(trt, model, outcome)
    if timed:
        cache.put(timing_key, outcome.timing)
    return outcome.plan, {"seconds": time.monotonic() - start, "notes": remarks(outcome.answer.log)}


def _machine(trt: TensorRT) -> list[str | None]:
    try:
        gpu: str | None = open_gpu().identity
    except SetupError:
        if not trt.rtx:  # only RTX builds without a GPU
            raise
        gpu = None
    return [trt.backend, trt.version, gpu, os.environ.get("NVIDIA_TF32_OVERRIDE")]


def _order(
    trt: TensorRT, model: Model, options: EngineOptions, profile: Profile, scales: Mapping[str, float]
) -> Order:
    order = Order(
        tf32=options.build_precision != "fp32",
        profile=profile.shapes,
        values=profile.values,
        plugins=[str(Path(library).resolve()) for library in options.plugin],
        workspace_mb=options.workspace,
        dla=options.dla,
    )
    own_types = sets_own_types(model)
    declared = declared_precisions(model)
    wanted = set(declared.values()) if own_types else {options.build_precision} - {"fp32", "tf32"}
    wanted |= {"int8"} if is_quantised(model) else set()
    if "bf16" in wanted and not trt.has_bf16:
        raise SetupError(
            f"{trt.name} has no BF16", "use TensorRT 10 or later, or forecast with --backend emulated"
        )
    if options.dla is not None and not wanted & {"fp16", "int8"}:
        raise InputError("the DLA runs only FP16 and INT8", "add --precision fp16")
    if trt.strongly_typed:
        return order
    if own_types and trt.can_type_strongly and options.dla is None:
        # Pins miss the parser's unnamed helper layers, and a flag permits BF16 without imposing it.
        order.strongly_typed = True
        return order
    order.flags = sorted(precision.upper() for precision in wanted)
    order.scales = dict(scales)
    # Where FP16 is allowed TF32 kernels seldom win, and timing them takes a tenth of the build.
    order.tf32 = order.tf32 and wanted != {"fp16"}
    order.pinned = _kept_in_fp32(model, declared) if own_types and declared else []
    if order.pinned:
        order.flags.append("OBEY_PRECISION_CONSTRAINTS")
    return order


def _kept_in_fp32(model: Model, narrow_nodes: Collection[str]) -> list[str]:
    """The other nodes and their outputs: the parser names a layer after either."""
    data, names = data_tensors(model.graph), []
    for node in model.graph.node:
        converts = node.op_type in ("Cast", "QuantizeLinear", "DequantizeLinear")
        if node.name not in narrow_nodes and not converts and data.intersection(node.output):
            names += [node.name, *node.output]
    return names


def _typed(trt: TensorRT, model: Model, precision: str, scales: Mapping[str, float]) -> Model:
    """A strongly typed TensorRT reads its precision from the graph alone."""
    if not trt.strongly_typed or sets_own_types(model) or is_quantised(model):
        return model
    if precision == "int8":
        return with_qdq(model, scales)
    return narrow(model, precision) if precision in ("fp16", "bf16") else model


def _check(trt: TensorRT, model: Model, outcome: Outcome) -> None:
    if outcome.answer.ok:
        return
    refusals = [f"node {node}: {reason}" if node else reason for node, reason in outcome.answer.refused]
    error = failure(f"{model.path}: {trt.name} cannot build it", [*refusals, *outcome.answer.log])
    error.cause = error.cause or ("unsupported" if refusals else "")
    raise error
