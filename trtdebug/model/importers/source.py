"""Converts a Caffe or UFF network to ONNX layer by layer, between the tensors that the user chose."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Dict, Iterable, Optional, Sequence, Tuple

import numpy as np
from onnx import NodeProto, ValueInfoProto

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.model.cut import tensors_named
from trtdebug.model.graph import ancestors, producers
from trtdebug.model.importers.builder import Builder, Refusal, Shape, shape_flag
from trtdebug.model.model import Model, empty_model
from trtdebug.model.spec import TensorSpec
from trtdebug.report import Finding
from trtdebug.text import command_line, count, listing

# The tensors named by --input, each with the shape given there.
Starts = Dict[str, Optional[Tuple[int, ...]]]


@dataclass
class Imported:
    """`model` is None if an obstacle stops the import. `operators` has an entry for each source node.

    An output is only a name where its type and shape are unknown.
    """

    model: Model | None
    obstacles: list[Finding] = field(default_factory=list)
    inputs: list[TensorSpec] = field(default_factory=list)
    outputs: Sequence[TensorSpec | str] = ()
    operators: list[str] = field(default_factory=list)
    parameters: int = 0
    notes: list[str] = field(default_factory=list)

    def complete(self, path: PathLike) -> Model:
        """The model, or else an error that names everything in its way."""
        refuse(path, self.obstacles)
        assert self.model is not None
        return self.model


def refuse(path: PathLike, obstacles: Iterable[Finding]) -> None:
    """Raise one error for all the obstacles that stop a conversion, if there are any."""
    blocking = [found for found in obstacles if found.cause == "unsupported"]
    if blocking:
        also = f"; also: {listing([found.evidence for found in blocking[1:]], 4)}" if blocking[1:] else ""
        raise InputError(f"{path}: {blocking[0].evidence}{also}", blocking[0].fix, cause="unsupported")


class Source(ABC):
    """A network in its own format.

    `outline` is a graph of its nodes by name, without settings or weights, and `declared` are its inputs.
    """

    outline: Model
    declared: dict[str, TensorSpec]

    @abstractmethod
    def knows(self, node: NodeProto) -> bool:
        """Whether there is a conversion for this kind of node."""

    @abstractmethod
    def convert(self, builder: Builder, node: NodeProto, inputs: list[str]) -> list[str]:
        """Add the node to the graph, and return a new tensor for each of its outputs."""

    @abstractmethod
    def input_shape(self, builder: Builder, name: str, stated: Shape | None) -> Shape | None:
        """The shape of an input, completed from the layers that read it."""

    @abstractmethod
    def parameters(self, node: NodeProto) -> int:
        """How many learnt values a converted node holds."""

    def output(self, builder: Builder, tensor: str) -> str:
        """The tensor in the framework's own layout."""
        return tensor

    @abstractmethod
    def metadata(self, model: Model) -> dict[str, Any]:
        """JSON values to keep in the converted model."""

    def warnings(self, node: NodeProto) -> list[Finding]:
        """Faults of a node that do not stop its conversion."""
        return []


def translate(source: Source, inputs: Starts, outputs: Sequence[str]) -> Imported:
    """Convert what lies between `--input` and `--output`, and nothing else."""
    outline = source.outline
    only = next(iter(source.declared)) if len(source.declared) == 1 else ""
    starts = {tensors_named(outline, name or only)[0]: shape for name, shape in inputs.items()}
    ends = [tensor for name in outputs for tensor in tensors_named(outline, name)]
    ends = list(dict.fromkeys(ends or (value.name for value in outline.graph.output)))
    if not ends:
        raise InputError(f"{outline.path}: has no outputs: no layer computes anything from an input")
    specs = {**source.declared, **{name: _start_spec(source, name, shape) for name, shape in starts.items()}}
    translation = _Translation(source, specs, ends)
    unused = [name for name in starts if name not in translation.fed]
    if unused:
        raise InputError(f"{outline.path}: the outputs do not depend on --input {unused[0]}")
    return translation.run()


def _start_spec(source: Source, name: str, shape: Shape | None) -> TensorSpec:
    """For a tensor named by `--input`. An inner one without a shape takes that of the part before it."""
    if name in source.declared:
        return replace(source.declared[name], shape=shape or source.declared[name].shape)
    if shape is None:
        with suppress(InputError):
            before = _Translation(source, source.declared, [name]).run().model
            if before is not None:
                return before.outputs[0]
    return TensorSpec(name, np.dtype("float32"), shape)


class _Translation:
    """One pass over the nodes between the inputs `specs` and the outputs `ends`."""

    def __init__(self, source: Source, specs: dict[str, TensorSpec], ends: list[str]) -> None:
        outline = source.outline
        self.source, self.specs, self.ends = source, specs, ends
        self.made_by = producers(outline.graph)
        self.nodes = self._needed_nodes()
        read = {*ends, *(name for node in self.nodes for name in node.input)}
        missing = read - self.made_by.keys() - specs.keys()
        if missing:
            raise InputError(f"{outline.path}: the graph is broken: nothing computes {min(missing)}")
        self.fed = [name for name in specs if name in read]
        model = empty_model(outline.path, outline.format)
        model.files, model.notes = list(outline.files), list(outline.notes)
        self.builder = Builder(model, [*self.made_by, *specs, *(node.name for node in outline.graph.node)])
        self.tensors: dict[str, str] = {}  # the builder's, by their names in the source
        self.result = Imported(None, outputs=ends, operators=[node.op_type for node in self.nodes])

    def run(self) -> Imported:
        for name in self.fed:
            self._feed(self.specs[name])
        for node in self.nodes:
            self._convert(node)
        if not self.result.obstacles:
            self.result.model = self._finish()
            self.result.outputs = self.result.model.outputs
        self.result.obstacles += [found for node in self.nodes for found in self.source.warnings(node)]
        self.result.parameters = sum(map(self.source.parameters, self.nodes))
        self.result.notes = self.builder.model.notes
        return self.result

    def _needed_nodes(self) -> list[NodeProto]:
        outline = self.source.outline
        try:
            nodes = ancestors(
                self.made_by, [name for name in self.ends if name not in self.specs], self.specs
            )
        except ValueError as error:
            raise InputError(f"{outline.path}: the graph is broken: {error}") from error
        if outline.format == "caffe":  # a prototxt is in running order, which reports should keep
            order = {node.name: place for place, node in enumerate(outline.graph.node)}
            nodes.sort(key=lambda node: order[node.name])
        return nodes

    def _finish(self) -> Model:
        outputs = {}
        for name in self.ends:
            self.builder.scope = name
            outputs[name] = self.source.output(self.builder, self.tensors[name])
        model = self.builder.finish(outputs)
        for key, value in self.source.metadata(model).items():
            model.proto.metadata_props.add(key=key, value=json.dumps(value))
        return model

    def _feed(self, stated: TensorSpec) -> None:
        name = stated.name
        spec = TensorSpec(name, stated.dtype, self.source.input_shape(self.builder, name, stated.shape))
        self.result.inputs.append(spec)
        try:
            if spec.shape is None:
                raise Refusal("has no shape in the file")
            self.tensors[name] = self.builder.input(spec)
        except Refusal as refusal:
            flag = shape_flag(replace(spec, shape=None))
            fix = f"pass {flag}, with the batch, such as 1x3x224x224"
            self._stop("shape", name, f"input {name} {refusal}", fix)
            return
        if not all(isinstance(axis, int) for axis in spec.shape[1:]):
            self.builder.model.notes.append(
                f"the file leaves the size of input {name} open; {shape_flag(spec)} sets it"
            )

    def _convert(self, node: NodeProto) -> None:
        self.builder.scope = node.name
        try:
            if not self.source.knows(node):
                raise Refusal("is of a kind that has no ONNX conversion here")
            if not all(name in self.tensors for name in node.input):
                return  # it lies behind an obstacle, so its settings cannot be checked
            with np.errstate(all="ignore"):
                made = self.source.convert(self.builder, node, [self.tensors[name] for name in node.input])
            if len(made) != len(node.output):
                raise Refusal(f"gives {count(len(made), 'output')}, and the file names {len(node.output)}")
        except ValueError as error:
            fix = error.fix if isinstance(error, Refusal) else ""
            evidence = f"{node.op_type} layer {node.name} {error}"
            self._stop(node.op_type, node.name, evidence, fix or self._how_to_cut(node))
            return
        for place, (name, tensor) in enumerate(zip(node.output, made)):
            if name not in self.specs:
                self.tensors[name] = tensor
                self.builder.name(tensor, name, "" if place else node.name)

    def _how_to_cut(self, node: NodeProto) -> str:
        computed = [name for name in node.input if name not in self.specs and self.made_by[name].input]
        before = [name for name in computed if not self.builder.is_constant(self.tensors.get(name, ""))]
        flags = [word for name in before for word in ("--output", name)]
        ways = [f"end the graph before it with {command_line(*flags)}"] if flags else []
        ways.append(f"start after it with {command_line('--input', f'{node.output[0]}:SHAPE')}")
        return ", or ".join(ways)

    def _stop(self, kind: str, where: str, evidence: str, fix: str) -> None:
        finding = Finding("unsupported", "confirmed", where, evidence, fix, {"obstacle": kind})
        self.result.obstacles.append(finding)


def outline_of(
    path: Path, format: str, nodes: Iterable[NodeProto], inputs: Iterable[str], outputs: Iterable[str]
) -> Model:
    outline = empty_model(path, format)
    outline.graph.node.extend(nodes)
    outline.graph.input.extend(ValueInfoProto(name=name) for name in inputs)
    outline.graph.output.extend(ValueInfoProto(name=name) for name in outputs)
    return outline
