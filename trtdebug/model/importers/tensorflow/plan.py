"""Decides which part of a frozen graph is the network, and cuts that part out."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, Sequence

from trtdebug.errors import InputError
from trtdebug.model.importers.builder import Shape
from trtdebug.model.importers.source import Starts
from trtdebug.model.importers.tensorflow import ports
from trtdebug.model.importers.tensorflow.branches import drop_controls, fold_branches, with_inputs
from trtdebug.model.importers.tensorflow.graph import (
    BOOL,
    DTYPES,
    MESSAGES,
    PLACEHOLDERS,
    STRING,
    VALUE_LISTS,
    Nodes,
    attr,
    canonical,
    data_inputs,
    new_node,
    node_of,
    read_graph,
    type_of,
    upstream,
)
from trtdebug.model.spec import TensorSpec
from trtdebug.text import listing, suggestion

_TRUTH = {"true": 1.0, "false": 0.0}


class Plan:
    """`nodes` is the whole file, and `kept` what remains between `inputs` and `outputs` at inference.

    `given` holds the tensors named by `--input`, and `flags` the placeholders that were given a value.
    `switches` are the boolean placeholders.
    """

    def __init__(self, path: Path, inputs: Starts, outputs: Sequence[str]) -> None:
        self.path = path
        self._graph, self.nodes = read_graph(path)
        self.flags = dict(self._stated_flag(text) for text in inputs if "=" in text)
        self.given = dict(
            self._cut(name, shape) for name, shape in inputs.items() if name and "=" not in name
        )
        self.asked = [self._tensor(name) for name in outputs]
        placeholders = (node for node in self.nodes.values() if node.op in PLACEHOLDERS)
        self.switches = [node.name for node in placeholders if attr(node, "dtype").type == BOOL]
        self._settled = self._settle_placeholders()
        folded = fold_branches(self._settled)
        likely = self.asked or [
            t for t in ports.likely_outputs(self.nodes, self.given) if node_of(t) in folded
        ]
        self.outputs = list(dict.fromkeys(likely))
        for tensor in (tensor for tensor in self.outputs if node_of(tensor) not in folded):
            raise InputError(f"{path}: --output {tensor} lies in a branch that does not run at inference")
        if not self.outputs:
            raise InputError(f"{path}: no node looks like a numeric output", "name one with --output")
        self.kept, starts = self._between(folded)
        for tensor in self.given.keys() - starts:
            raise InputError(f"{path}: the outputs do not depend on --input {tensor}")
        if "" in inputs:  # a bare shape
            if len(starts) != 1:
                raise InputError(f"{path}: --input needs a name", f"choose from {listing(starts)}")
            self.given[starts[0]] = inputs[""]
        self.inputs = [self._spec(tensor) for tensor in starts]

    def graph(self, inputs: Sequence[TensorSpec], folded: bool = True) -> bytes:
        """The network as a GraphDef, with a placeholder called `fed_name(spec.name)` for each input.

        Unless `folded`, its conditionals are left to TensorFlow, provided that they need no further input.
        """
        nodes = self.kept
        if not folded:
            whole, starts = self._between(self._settled)
            nodes = whole if set(starts) == {spec.name for spec in inputs} else nodes
        fed = {spec.name: fed_name(spec.name) for spec in inputs}
        return self.serialised(
            [*map(_placeholder, inputs), *(_rewired(node, fed) for node in nodes.values())]
        )

    def serialised(self, nodes: Sequence[Any]) -> bytes:
        graph = MESSAGES["Graph"](node=nodes, library=self._graph.library, versions=self._graph.versions)
        for node in graph.node:  # where a node ran in training, and beside which, may no longer exist
            node.ClearField("device")
            for place in reversed(range(len(node.attr))):
                if node.attr[place].key in ("_class", "_output_shapes"):
                    del node.attr[place]
        return graph.SerializeToString()

    def _tensor(self, name: str) -> str:
        node, _, port = canonical(name).partition(":")
        if node not in self.nodes or not (port.isdecimal() or ":" not in canonical(name)):
            raise InputError(
                f"{self.path}: has no tensor or node called {name}", suggestion(node, self.nodes)
            )
        return canonical(name)

    def _cut(self, name: str, shape: tuple[int, ...] | None) -> tuple[str, tuple[int, ...] | None]:
        """`--input split:1` arrives as a shape of 1, and means the node's second output if that is in use."""
        if shape is not None and len(shape) == 1:
            output = f"{name}:{shape[0]}"
            if any(output in node.input for node in self.nodes.values()):
                return output, None
        return self._tensor(name), shape

    def _stated_flag(self, text: str) -> tuple[str, float]:
        name, _, value = text.partition("=")
        node = self.nodes[node_of(self._tensor(name))]
        if node.op not in PLACEHOLDERS or attr(node, "dtype").type not in VALUE_LISTS:
            raise InputError(f"{self.path}: {name} is not a numeric placeholder, so it takes no value")
        try:
            number = _TRUTH[value.lower()] if value.lower() in _TRUTH else float(value)
            _constant(node, number)
        except (ValueError, OverflowError) as error:
            raise InputError(f"--input {text}: {value} is not true, false or a number of its type") from error
        return node.name, number

    def _settle_placeholders(self) -> Nodes:
        """Flags become constants, and a placeholder in the middle of the network passes its default on."""
        settled, inside = dict(self.nodes), ports.inside_network(self.nodes)
        for name, node in self.nodes.items():
            if node.op not in PLACEHOLDERS or name in self.given:
                continue
            value = self.flags.get(name, ports.flag_value(self.nodes, node))
            if value is not None and attr(node, "dtype").type in VALUE_LISTS:
                self.flags[name] = value
                settled[name] = _constant(node, value)
            elif node.op == "PlaceholderWithDefault" and name in inside:
                settled[name] = new_node(name, "Identity", node.input, T={"type": attr(node, "dtype").type})
        return settled

    def _between(self, nodes: Nodes) -> tuple[Nodes, list[str]]:
        """The nodes that the outputs need, and the tensors at which they start."""

        def is_start(tensor: str) -> bool:
            op = nodes[node_of(tensor)].op
            return tensor in self.given or op in PLACEHOLDERS or op in ports.DECODERS

        for name in {node_of(tensor) for node in nodes.values() for tensor in node.input} - nodes.keys():
            raise InputError(f"{self.path}: the graph is broken: a loop reads {name}, which never runs")
        nodes = drop_controls(nodes)
        kept = upstream(nodes, self.outputs, is_start)
        read = [*(tensor for node in kept.values() for tensor in data_inputs(node)), *self.outputs]
        return kept, list(filter(is_start, dict.fromkeys(read)))

    def _spec(self, tensor: str) -> TensorSpec:
        shape: Shape | None = self.given.get(tensor) or ports.declared_shape(self.nodes, tensor)
        return TensorSpec(tensor, DTYPES.get(type_of(self.nodes, tensor), DTYPES[STRING]), shape)


def fed_name(tensor: str) -> str:
    """A name of its own, as the node at a cut may have other outputs that are still needed."""
    return f"{tensor.replace(':', '_')}/trtdebug_input"


def _rewired(node: Any, fed: Mapping[str, str]) -> Any:
    return with_inputs(node, [fed.get(t, t) for t in node.input if not (t[0] == "^" and t[1:] in fed)])


def _placeholder(spec: TensorSpec) -> Any:
    axes = [{"size": size if isinstance(size, int) else -1} for size in spec.shape or ()]
    code = next(code for code, dtype in DTYPES.items() if dtype == spec.dtype)
    shape = {"dim": axes, "unknown_rank": spec.shape is None}
    return new_node(fed_name(spec.name), "Placeholder", dtype={"type": code}, shape={"shape": shape})


def _constant(placeholder: Any, value: float) -> Any:
    code = attr(placeholder, "dtype").type
    kind: Any = {"f": float, "i": int, "b": bool}[DTYPES[code].kind]
    tensor = {"dtype": code, "shape": {}, VALUE_LISTS[code]: [kind(value)]}
    return new_node(placeholder.name, "Const", dtype={"type": code}, value={"tensor": tensor})
