"""A frozen graph to ONNX: our remedies first, then tf2onnx."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

import onnx

from trtdebug.errors import InputError
from trtdebug.model.cut import declare_outputs
from trtdebug.model.graph import all_graphs, all_nodes, refill
from trtdebug.model.importers.source import Imported, Starts, refuse
from trtdebug.model.importers.tensorflow import cache, library, obstacles, ports
from trtdebug.model.importers.tensorflow.graph import (
    DTYPES,
    PLACEHOLDERS,
    attr,
    canonical,
    node_of,
    size_of,
    upstream,
)
from trtdebug.model.importers.tensorflow.plan import Plan, fed_name
from trtdebug.model.model import Model, empty_model
from trtdebug.model.spec import TensorSpec
from trtdebug.model.tidy import tidy
from trtdebug.model.weights import DTYPES as ONNX_DTYPES
from trtdebug.progress import task
from trtdebug.text import count, listing

_CUT = "trtdebug inspect lists the obstacles; cut them off with --input and --output"


def describe(plan: Plan) -> Imported:
    """What can be told without TensorFlow."""
    constants = [attr(node, "value").tensor for node in plan.kept.values() if node.op == "Const"]
    learnt = sum(size_of(tensor) for tensor in constants if tensor.dtype in (1, 2, 19))
    operators = [plan.nodes[name].op for name in plan.kept]
    random = [name for name, node in plan.kept.items() if node.op.startswith("Random")]
    notes = [f"{listing(random)} draws random numbers, so runs may differ"] if random else []
    return Imported(None, [], list(plan.inputs), plan.outputs, operators, learnt, notes)


def import_tensorflow(path: Path, inputs: Starts, outputs: Sequence[str]) -> Imported:
    plan = Plan(path, inputs, outputs)
    imported = describe(plan)
    imported.obstacles = obstacles.remaining(plan, "string", "variable")
    if not imported.obstacles:
        key = cache.cache_key(path, inputs, plan.outputs)
        model = cache.fetch(key)
        if model is None:
            with task(f"converting {path.name} with tf2onnx"):
                model = _convert(plan)
            cache.keep(key, model)
        imported.notes += _remedies(plan)
        imported.model = replace(model, path=path, format="tensorflow", files=[path], notes=imported.notes)
        imported.inputs = model.inputs
    imported.obstacles += obstacles.remaining(plan, "batch norm")
    return imported


def settled_inputs(plan: Plan) -> list[TensorSpec]:
    """The inputs, with the types and shapes that TensorFlow or the following layers give for them."""
    library.load("tensorflow")
    settled = []
    for spec in plan.inputs:
        node = plan.nodes[node_of(spec.name)]
        if node.op not in PLACEHOLDERS:
            with suppress(InputError), library.blaming(plan.path, "", ""):  # the part before may be foreign
                before = plan.serialised(list(upstream(plan.nodes, [spec.name]).values()))
                tensor = library.graph_from(before).get_tensor_by_name(library.port(spec.name))
                shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
                spec = TensorSpec(
                    spec.name, DTYPES[tensor.dtype.as_datatype_enum], plan.given.get(spec.name) or shape
                )
        if spec.shape is None:
            spec = replace(spec, shape=ports.implied_shape(plan.nodes, spec.name))
        settled.append(spec)
    return settled


def _convert(plan: Plan) -> Model:
    library.load("tf2onnx")
    inputs = settled_inputs(plan)
    refuse(plan.path, [obstacles.shapeless(plan, spec) for spec in inputs if spec.shape is None])
    fed = {fed_name(spec.name): spec for spec in inputs}
    try:
        with library.blaming(plan.path, "TensorFlow and tf2onnx cannot convert it", _CUT):
            proto = library.to_onnx(plan.graph(inputs), list(fed), plan.outputs)
            _refuse_unconverted(proto)
    except InputError:
        refuse(plan.path, obstacles.remaining(plan, "operation"))
        raise
    return _adopted(plan, proto, fed)


def _refuse_unconverted(proto: onnx.ModelProto) -> None:
    """By opset, since a later one may have an operator of the same name as TensorFlow's, such as Log1p."""
    left = [n for n in all_nodes(proto.graph) if not onnx.defs.has(n.op_type, library.OPSET, n.domain)]
    if left:
        raise ValueError(f"{listing([f'{node.op_type} {node.name}' for node in left])} has no ONNX form")


def _adopted(plan: Plan, proto: onnx.ModelProto, fed: dict[str, TensorSpec]) -> Model:
    """tf2onnx's result with TensorFlow's names, readable axes, and its weights outside the graph."""
    model = empty_model(plan.path, "tensorflow")
    model.proto.graph.CopyFrom(proto.graph)
    model.graph.name, model.graph.doc_string = "tensorflow", ""
    used = {node.domain for node in all_nodes(model.graph)} - {""}
    model.proto.opset_import.extend(opset for opset in proto.opset_import if opset.domain in used)
    _rename(model.graph, {name: spec.name for name, spec in fed.items()})
    weights = [
        model.store(t.name, model.constant(t)) if t.data_type in ONNX_DTYPES else t
        for t in model.graph.initializer
    ]
    refill(model.graph.initializer, weights)
    for value in model.graph.input:
        stated = next(spec.shape or () for spec in fed.values() if spec.name == value.name)
        for place, (axis, size) in enumerate(zip(value.type.tensor_type.shape.dim, stated)):
            if not isinstance(size, int):
                axis.dim_param = size or f"{value.name}_{place}"
    for axis in (axis for value in model.graph.output for axis in value.type.tensor_type.shape.dim):
        axis.ClearField("dim_param")
    del model.graph.value_info[:]
    tidy(model)
    declare_outputs(model)
    for axis in (axis for value in model.graph.output for axis in value.type.tensor_type.shape.dim):
        if axis.dim_param.startswith("unk__"):
            axis.ClearField("dim_param")
    # In the order of a saved file, so that the cached model has the same digest.
    refill(model.graph.initializer, sorted(model.graph.initializer, key=lambda t: t.name in model.weights))
    return model


def _rename(graph: onnx.GraphProto, inputs: dict[str, str]) -> None:
    scopes = list(all_graphs(graph))
    taken = {name for scope in scopes for node in scope.node for name in node.output}
    taken.update(tensor.name for scope in scopes for tensor in scope.initializer)

    def plain(name: str) -> str:
        short = canonical(name)
        if short in inputs:
            return inputs[short]
        if short in inputs.values():  # a node at a cut still runs if another of its outputs is needed
            return f"{short}/unused"
        return name if short in taken else short

    for scope in scopes:
        for node in scope.node:
            node.input[:], node.output[:] = list(map(plain, node.input)), list(map(plain, node.output))
        named: list[Any] = [*scope.input, *scope.output, *scope.initializer, *scope.value_info]
        for item in named:
            item.name = plain(item.name)


def _remedies(plan: Plan) -> list[str]:
    notes = [f"flag {name} was fixed to {obstacles.flag_text(plan, name)}" for name in plan.flags]
    moved = [
        s.name
        for s in plan.inputs
        if s.name not in plan.given and plan.nodes[node_of(s.name)].op != "Placeholder"
    ]
    if moved:
        notes.append(f"the network starts at {listing(moved)}; the application must do what came before")
    decided = sum(plan.nodes[name].op == "Merge" and node.op != "Merge" for name, node in plan.kept.items())
    if decided:
        notes.append(f"of {count(decided, 'conditional')}, only the branch that runs at inference was kept")
    dropped = [name for name in ports.sinks(plan.nodes) if name not in plan.outputs]
    if dropped and not plan.asked:
        notes.append(f"the network ends at {listing(plan.outputs)}, without {listing(dropped)}")
    return notes
