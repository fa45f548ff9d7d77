"""The largest magnitude that each float tensor of a model reaches."""

from __future__ import annotations

from typing import Iterable

from onnx import NodeProto, TensorProto, helper

from trtdebug.model.cut import Cutter
from trtdebug.model.graph import refill
from trtdebug.model.model import Model
from trtdebug.model.names import Names
from trtdebug.model.segments import observable
from trtdebug.model.spec import Tensors
from trtdebug.model.widen import widen
from trtdebug.runners.onnx_runtime import OnnxRuntime


def tensor_ranges(model: Model, samples: Iterable[Tensors]) -> dict[str, float]:
    """Over all `samples`, in exact arithmetic. The graph reduces each tensor itself, so none is kept."""
    probed, probes = _with_probes(model)
    if not probes:
        return {}
    runtime = OnnxRuntime(probed)
    ranges = dict.fromkeys(probes, 0.0)
    for feeds in samples:
        largest = runtime.run(feeds)
        for tensor, probe in probes.items():
            ranges[tensor] = max(ranges[tensor], float(largest[probe]))
    return ranges


def _with_probes(model: Model) -> tuple[Model, dict[str, str]]:
    """A model whose outputs are its float tensors' largest magnitudes, and each tensor's output in it."""
    probed = widen(model)
    graph, names = probed.graph, Names(probed.graph)
    inputs = [spec.name for spec in probed.inputs if spec.dtype == "float32"]
    probes: dict[str, str] = {}
    added: list[NodeProto] = []
    for tensor in (*inputs, *observable(Cutter(probed), floats_only=True)):
        probes[tensor] = names.add(added, "ReduceMax", names.add(added, "Abs", tensor), keepdims=0)
    graph.node.extend(added)
    scalars = [helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in probes.values()]
    refill(graph.output, scalars)
    return probed, probes
