"""Decides which part of a frozen graph is the network, and cuts that part out."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, Sequence

from trtdebug.errors import InputError
from trtdebug.model.importers.builder import Shape
from trtdebug.model.importers.source import Starts
from trtdebug.model.importers.tensorflow import ports
from trtdebug.model.importers.tensorflow.branches import drop_controls, fold_branches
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
    with_inputs,
    with_port,
)
from trtdebug.model.spec import TensorSpec
from trtdebug.text import listing, suggestion

_TRUTH = {"true": 1.0, "false": 0.0}


class Plan:
    """`nodes` is the whole file, and `kept` what remains between `inputs` and `outputs` at inference.

    `chosen_inputs` and `chosen_outputs` are the tensors that `--input` and `--output` name, and `flags` the
    placeholders that were fixed to a value.
    """

    def __init__(self, path: Path, inputs: Starts, outputs: Sequence[str]) -> None:
        self.path = path
        self._graph, self.nodes = read_graph(path)
        self.flags = dict(self._stated_flag(text) for text in inputs if "=" in text)
        named = [name for name in inputs if name and "=" not in name]
        self.chosen_inputs = dict(self._cut(name, inputs[name]) for name in named)
        self.chosen_outputs = [self._tensor(name) for name in outputs]
        placeholders = (node for node in self.nodes.values() if node.op in PLACEHOLDERS)
        self.boolean_placeholders = [node.name for node in placeholders if attr(node, "dtype").type == BOOL]
        self._unfolded = self._replace_placeholders()
        folded = fold_branches(self._unfolded)
        self.outputs = self._outputs_in(folded)
        self.kept, starts = self._between(folded)
        self.inputs = self._input_specs(starts, inputs.get(""))

    def graph(self, inputs: Sequence[TensorSpec], folded: bool = True) -> bytes:
        """The network as a GraphDef, with a placeholder called `fed_name(spec.name)` for each input.

        Unless `folded`, its conditionals are left to TensorFlow, provided that they need no further input.
        """
        nodes = self.kept
        if not folded:
            whole, starts = self._between(self._unfolded)
            nodes = whole if set(starts) == {spec.name for spec in inputs} else nodes
        fed = {spec.name: fed_name(spec.name) for spec in inputs}
        rewired = [_rewired(node, fed) for node in nodes.values()]
        return self.serialised([*map(_placeholder, inputs), *rewired])

    def serialised(self, nodes: Sequence[Any]) -> bytes:
        graph = MESSAGES["Graph"](node=nodes, library=self._graph.library, versions=self._graph.versions)
        for node in graph.node:  # where a node ran in training, and beside which, may no longer exist
            node.ClearField("device")
            for place in reversed(range(len(node.attr))):
                if node.attr[place].key in ("_class", "_output_shapes"):
                    del node.attr[place]
        return graph.SerializeToString()

    def _outputs_in(self, running: Nodes) -> list[str]:
        for tensor in self.chosen_outputs:
            if node_of(tensor) not in running:
                problem = f"--output {tensor} lies in a branch that does not run at inference"
                raise InputError(f"{self.path}: {problem}")
        candidates = self.chosen_outputs or ports.likely_outputs(self.nodes, self.chosen_inputs)
        outputs = [tensor for tensor in dict.fromkeys(candidates) if node_of(tensor) in running]
        if not outputs:
            raise InputError(f"{self.path}: no node looks like a numeric output", "name one with --output")
        return outputs

    def _input_specs(self, starts: list[str], bare_shape: tuple[int, ...] | None) -> list[TensorSpec]:
        """`bare_shape` is from an `--input` without a name."""
        unused = [tensor for tensor in self.chosen_inputs if tensor not in starts]
        if unused:
            raise InputError(f"{self.path}: the outputs do not depend on --input {unused[0]}")
        if bare_shape is not None:
            if len(starts) != 1:
                raise InputError(f"{self.path}: --input needs a name", f"choose from {listing(starts)}")
            self.chosen_inputs[starts[0]] = bare_shape
        return [self._spec(tensor) for tensor in starts]

    def _tensor(self, name: str) -> str:
        node, _, port = with_port(name).partition(":")
        if node not in self.nodes or not port.isdecimal():
            fix = suggestion(node, self.nodes)
            raise InputError(f"{self.path}: has no tensor or node called {name}", fix)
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

    def _replace_placeholders(self) -> Nodes:
        """Flags become constants, and a placeholder in the middle of the network passes its default on."""
        replaced, inside = dict(self.nodes), ports.inside_network(self.nodes)
        for name, node in self.nodes.items():
            if node.op not in PLACEHOLDERS or name in self.chosen_inputs:
                continue
            value = self.flags.get(name, ports.flag_value(self.nodes, node))
            if value is not None and attr(node, "dtype").type in VALUE_LISTS:
                self.flags[name] = value
                replaced[name] = _constant(node, value)
            elif node.op == "PlaceholderWithDefault" and name in inside:
                replaced[name] = new_node(name, "Identity", node.input, T={"type": attr(node, "dtype").type})
        return replaced

    def _between(self, nodes: Nodes) -> tuple[Nodes, list[str]]:
        """The nodes that the outputs need, and the tensors at which they start."""

        def is_start(tensor: str) -> bool:
            op = nodes[node_of(tensor)].op
            return tensor in self.chosen_inputs or op in PLACEHOLDERS or op in ports.DECODERS

        dead = {node_of(tensor) for node in nodes.values() for tensor in node.input} - nodes.keys()
        if dead:
            raise InputError(f"{self.path}: the graph is broken: a loop reads {min(dead)}, which never runs")
        nodes = drop_controls(nodes)
        kept = upstream(nodes, self.outputs, is_start)
        read = [*(tensor for node in kept.values() for tensor in data_inputs(node)), *self.outputs]
        return kept, list(filter(is_start, dict.fromkeys(read)))

    def _spec(self, tensor: str) -> TensorSpec:
        shape: Shape | None = self.chosen_inputs.get(tensor) or ports.declared_shape(self.nodes, tensor)
        return TensorSpec(tensor, DTYPES.get(type_of(self.nodes, tensor), DTYPES[STRING]), shape)


def fed_name(tensor: str) -> str:
    """A name of its own, as the node at a cut may have other outputs that are still needed."""
    return f"{tensor.replace(':', '_')}/trtdebug_input"


def _rewired(node: Any, fed: Mapping[str, str]) -> Any:
    """The node reading the new placeholders, and no longer waiting for the nodes that they replace."""
    inputs = [tensor for tensor in node.input if not (tensor.startswith("^") and tensor[1:] in fed)]
    return with_inputs(node, [fed.get(tensor, tensor) for tensor in inputs])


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
