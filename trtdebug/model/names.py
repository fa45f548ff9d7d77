"""Names for the nodes and tensors that an edit adds to a graph."""

from __future__ import annotations

from typing import Any

import onnx

from trtdebug.model.graph import all_graphs, given_names


class Names:
    """Hands out names that nothing in the graph or its subgraphs has yet."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._taken: set[str] = set()
        for scope in all_graphs(graph):
            self._taken.update(given_names(scope), (node.name for node in scope.node))
            self._taken.update(name for node in scope.node for name in node.output)

    def fresh(self, base: str) -> str:
        """`base`, with a number after it if that name is taken."""
        name, number = base, 1
        while name in self._taken:
            number += 1
            name = f"{base}{number}"
        self._taken.add(name)
        return name

    def add(
        self, nodes: list[onnx.NodeProto], op: str, *inputs: str, output: str = "", **attributes: Any
    ) -> str:
        """Append a node to `nodes` and return the name of its output."""
        name = self.fresh(f"{output or inputs[0]}/{op}")
        nodes.append(onnx.helper.make_node(op, inputs, [output or name], name, **attributes))
        return output or name
