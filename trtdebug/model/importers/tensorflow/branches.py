"""Removes the branches of TensorFlow 1's conditionals that cannot run, and its assertions."""

from __future__ import annotations

from typing import Any

from trtdebug.model.importers.tensorflow.graph import (
    Nodes,
    attr,
    data_inputs,
    new_node,
    node_of,
    single_value,
    with_inputs,
    with_port,
)


def fold_branches(nodes: Nodes) -> Nodes:
    """Without the branches that a constant condition rules out.

    A decided Switch or Merge becomes an Identity.
    """
    values: dict[str, float] = {}
    dead: set[str] = set()  # nodes, and the outputs of a Switch as `name:0` and `name:1`
    renamed: dict[str, str] = {}  # an Identity has no second output
    folded: Nodes = {}
    for name, node in nodes.items():
        inputs = [renamed.get(tensor, tensor) for tensor in node.input if not _is_dead(tensor, dead)]
        data = [tensor for tensor in inputs if not tensor.startswith("^")]
        if len(inputs) < len(node.input) and not (node.op == "Merge" and data):
            dead.add(name)
            continue
        decided = node.op == "Switch" and len(data) == 2 and data[1] in values
        if decided:
            dead.add(f"{name}:0" if values[data[1]] else f"{name}:1")
            renamed[f"{name}:1"] = name
        if decided or (node.op == "Merge" and len(data) == 1):
            folded[name] = new_node(name, "Identity", data[:1], T={"type": attr(node, "T").type})
        else:
            folded[name] = with_inputs(node, inputs)
        value = _single_result(folded[name], values)
        if value is not None:
            values[name] = value
    return folded


def _is_dead(tensor: str, dead: set[str]) -> bool:
    return node_of(tensor) in dead or with_port(tensor) in dead


def _single_result(node: Any, values: dict[str, float]) -> float | None:
    """Covers the operations that usually lie between a training flag and its Switch."""
    if node.op == "Const":
        return single_value(attr(node, "value").tensor)
    given = [values.get(tensor) for tensor in data_inputs(node)]
    if not given or None in given:
        return None
    if node.op in ("Identity", "Squeeze") or (node.op == "Cast" and given[0] in (0, 1)):
        return given[0]
    logic = {
        "Equal": given[0] == given[-1],
        "LogicalAnd": all(given),
        "LogicalNot": not given[0],
        "LogicalOr": any(given),
    }
    return logic.get(node.op)


def drop_controls(nodes: Nodes) -> Nodes:
    """Keep only the control dependencies that place a node inside a branch or a loop."""

    def is_kept(tensor: str) -> bool:
        if not tensor.startswith("^"):
            return True
        node = nodes[node_of(tensor)]
        sources = {nodes[node_of(source)].op for source in data_inputs(node)}
        return (node.op == "Identity" and "Switch" in sources) or (node.op == "Merge" and "Enter" in sources)

    return {name: with_inputs(node, list(filter(is_kept, node.input))) for name, node in nodes.items()}
