"""Converts a frozen graph to ONNX: cuts the network out of it, runs tf2onnx, and restores the names."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterable, Sequence

import onnx

from trtdebug.errors import InputError
from trtdebug.model.cut import declare_outputs
from trtdebug.model.graph import all_graphs, all_nodes, refill
from trtdebug.model.importers.source import Imported, Starts, refuse
from trtdebug.model.importers.tensorflow import cache, library, obstacles, ports
from trtdebug.model.importers.tensorflow.graph import (
    DOUBLE,
    DTYPES,
    FLOAT,
    HALF,
    PLACEHOLDERS,
    attr,
    canonical,
    node_of,
    size_of,
    upstream,
    with_port,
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
    learnt = sum(size_of(tensor) for tensor in constants if tensor.dtype in (FLOAT, DOUBLE, HALF))
    operators = [plan.nodes[name].op for name in plan.kept]
    random = [name for name, node in plan.kept.items() if node.op.startswith("Random")]
    notes = [f"{listing(random)} draws random numbers, so runs may differ"] if random else []
    return Imported(
        None,
        inputs=list(plan.inputs),
        outputs=plan.outputs,
        operators=operators,
        parameters=learnt,
        notes=notes,
    )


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
        imported.notes += _remedy_notes(plan)
        imported.model = replace(model, path=path, format="tensorflow", files=[path], notes=imported.notes)
        imported.inputs = model.inputs
    imported.obstacles += obstacles.remaining(plan, "batch norm")
    return imported


def resolved_inputs(plan: Plan) -> list[TensorSpec]:
    """The inputs, with the types and shapes that TensorFlow or the following layers give for them."""
    library.load("tensorflow")
    resolved = []
    for spec in plan.inputs:
        if plan.nodes[node_of(spec.name)].op not in PLACEHOLDERS:
            with suppress(InputError):  # TensorFlow may not know an operation before the cut
                spec = _inferred_spec(plan, spec.name)
        if spec.shape is None:
            spec = replace(spec, shape=ports.implied_shape(plan.nodes, spec.name))
        resolved.append(spec)
    return resolved


def _inferred_spec(plan: Plan, name: str) -> TensorSpec:
    """What TensorFlow works out for an inner tensor. A shape given with `--input` comes first."""
    with library.as_input_error(plan.path, f"TensorFlow cannot load the part before {name}", _CUT):
        before = plan.serialised(list(upstream(plan.nodes, [name]).values()))
        tensor = library.graph_from(before).get_tensor_by_name(with_port(name))
        shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
        return TensorSpec(name, DTYPES[tensor.dtype.as_datatype_enum], plan.chosen_inputs.get(name) or shape)


def _convert(plan: Plan) -> Model:
    library.load("tf2onnx")
    inputs = resolved_inputs(plan)
    refuse(plan.path, [obstacles.shapeless(plan, spec) for spec in inputs if spec.shape is None])
    fed = {fed_name(spec.name): spec for spec in inputs}
    try:
        with library.as_input_error(plan.path, "TensorFlow and tf2onnx cannot convert it", _CUT):
            proto = library.to_onnx(plan.graph(inputs), list(fed), plan.outputs)
            _refuse_unconverted(proto)
    except InputError:
        refuse(plan.path, obstacles.remaining(plan, "operation"))
        raise
    return _as_model(plan, proto, fed)


def _refuse_unconverted(proto: onnx.ModelProto) -> None:
    """By opset, since a later one may have an operator of the same name as TensorFlow's, such as Expm1."""
    left = [n for n in all_nodes(proto.graph) if not onnx.defs.has(n.op_type, library.OPSET, n.domain)]
    if left:
        raise ValueError(f"{listing([f'{node.op_type} {node.name}' for node in left])} has no ONNX form")


def _as_model(plan: Plan, proto: onnx.ModelProto, fed: dict[str, TensorSpec]) -> Model:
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
    del model.graph.value_info[:]
    tidy(model)
    _name_dynamic_axes(model, fed.values())
    # In the order of a saved file, so that the cached model has the same digest.
    refill(model.graph.initializer, sorted(model.graph.initializer, key=lambda t: t.name in model.weights))
    return model


def _name_dynamic_axes(model: Model, inputs: Iterable[TensorSpec]) -> None:
    """In place of tf2onnx's unk__7. An output's axis keeps a name only if it follows from an input's."""
    shapes = {spec.name: spec.shape or () for spec in inputs}
    for value in model.graph.input:
        for place, (axis, size) in enumerate(zip(value.type.tensor_type.shape.dim, shapes[value.name])):
            if not isinstance(size, int):
                axis.dim_param = size or f"{value.name}_{place}"
    for axis in _output_axes(model):
        axis.ClearField("dim_param")
    declare_outputs(model)
    for axis in _output_axes(model):
        if axis.dim_param.startswith("unk__"):
            axis.ClearField("dim_param")


def _output_axes(model: Model) -> list[Any]:
    return [axis for value in model.graph.output for axis in value.type.tensor_type.shape.dim]


def _rename(graph: onnx.GraphProto, inputs: dict[str, str]) -> None:
    """Drop `:0` where that leaves a free name, and give `inputs` their names back."""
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


def _remedy_notes(plan: Plan) -> list[str]:
    notes = [f"flag {name} was fixed to {obstacles.flag_text(plan, name)}" for name in plan.flags]
    found = [spec.name for spec in plan.inputs if spec.name not in plan.chosen_inputs]
    inner = [name for name in found if plan.nodes[node_of(name)].op != "Placeholder"]
    if inner:
        notes.append(f"the network starts at {listing(inner)}; the application must do what came before")
    decided = sum(plan.nodes[name].op == "Merge" and node.op != "Merge" for name, node in plan.kept.items())
    if decided:
        notes.append(f"of {count(decided, 'conditional')}, only the branch that runs at inference was kept")
    dropped = [name for name in ports.sinks(plan.nodes) if name not in plan.outputs]
    if dropped and not plan.chosen_outputs:
        notes.append(f"the network ends at {listing(plan.outputs)}, without {listing(dropped)}")
    return notes
