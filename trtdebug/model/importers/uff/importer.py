"""A UFF graph, ready to be converted node by node."""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable

from onnx import NodeProto

from trtdebug.errors import InputError
from trtdebug.model.graph import consumers
from trtdebug.model.importers.builder import Builder, Refusal, Shape, declared_axes, picture_shape
from trtdebug.model.importers.source import Source, outline_of
from trtdebug.model.importers.uff import arithmetic, filters, shapes
from trtdebug.model.importers.uff.context import TO_NCHW, TO_NHWC, Call, Layouts
from trtdebug.model.importers.uff.file import ORDERS, Node, read_uff
from trtdebug.model.model import Model
from trtdebug.model.spec import TensorSpec
from trtdebug.report import Finding
from trtdebug.text import shape_text

_NODES = {**filters.NODES, **arithmetic.NODES, **shapes.NODES}
_KEEP_AXES = "Activation BatchNorm Binary Identity LeakyRelu Pad Pool Unary _AddV2 _Cast".split()


class UffSource(Source):
    def __init__(self, path: Path) -> None:
        self.nodes = read_uff(path)
        inputs = [node for node in self.nodes.values() if node.operation == "Input"]
        inner = [node for node in self.nodes.values() if node.operation not in ("Input", "MarkOutput")]
        self.declared = {node.name: _declared(path, node) for node in inputs}
        outputs = self._marked_outputs() or _unread(inner)
        self.outline = outline_of(path, "uff", map(_outline_node, inner), self.declared, outputs)
        self.readers = consumers(self.outline.graph)
        self.nhwc_graph = any(map(_reads_nhwc, self.nodes.values()))
        self._layouts: dict[Builder, Layouts] = {}

    def knows(self, node: NodeProto) -> bool:
        return node.op_type in _NODES

    def convert(self, builder: Builder, node: NodeProto, inputs: list[str]) -> list[str]:
        layouts = self._layouts.setdefault(builder, Layouts(builder))
        made = _NODES[node.op_type](Call(builder, layouts, self.nodes[node.name], inputs, self.nhwc_graph))
        return [layouts.mark(builder.copy_if_named(made), made in layouts.transposed)]

    def output(self, builder: Builder, tensor: str) -> str:
        return self._layouts.setdefault(builder, Layouts(builder)).as_source(tensor)

    def parameters(self, node: NodeProto) -> int:
        with suppress(Refusal):
            if node.op_type == "Const" and self.nodes[node.name].dtype().kind == "f":
                return math.prod(self.nodes[node.name].weights().shape)
        return 0

    def metadata(self, model: Model) -> dict[str, Any]:
        """Which inputs and outputs are NHWC pictures, which NVIDIA's parser would have made CHW."""
        pictures = [spec.name for spec in (*model.inputs, *model.outputs) if len(spec.shape or ()) == 4]
        nchw = _transposed_by_graph(self.nodes.values())
        return {"trtdebug.channels_last": [name for name in pictures if self.nhwc_graph and name not in nchw]}

    def warnings(self, node: NodeProto) -> list[Finding]:
        if self.nodes[node.name].settings.get("is_training") is not True:
            return []
        evidence = (
            f"batch norm {node.name} has is_training set, so TensorFlow normalises by each batch; the ONNX "
            "uses the stored statistics"
        )
        return [Finding("training-mode", "confirmed", node.name, evidence, "export the graph for inference")]

    def input_shape(self, builder: Builder, name: str, stated: Shape | None) -> Shape | None:
        expected = self._implied_shape(name)
        if stated is None or expected is None:
            return stated or expected
        shape = (1, *stated) if len(stated) == len(expected) - 1 else stated
        if _is_nchw_for_nhwc(shape, expected):
            shape = tuple(shape[axis] for axis in TO_NHWC)
        if shape != stated:
            builder.model.notes.append(
                f"input {name} is stated as {shape_text(stated)}; the graph itself takes {shape_text(shape)}"
            )
        return shape

    def _marked_outputs(self) -> list[str]:
        return [
            name for node in self.nodes.values() if node.operation == "MarkOutput" for name in node.inputs
        ]

    def _implied_shape(self, name: str) -> Shape | None:
        """The shape that the first convolution or dense layer after a tensor implies."""
        reached, seen = [name], {name}
        for tensor in reached:
            for reader in self.readers.get(tensor, []):
                node = self.nodes[reader.name]
                if node.operation in _KEEP_AXES and node.name not in seen:
                    seen.add(node.name)
                    reached.append(node.name)
                elif node.operation in ("Conv", "FullyConnected") and node.inputs[0] == tensor:
                    with suppress(Refusal, LookupError):
                        return _read_by(node, self._behind_identity(node.inputs[1]).weights().shape)
        return None

    def _behind_identity(self, name: str) -> Node:
        node = self.nodes[name]
        return self.nodes[node.inputs[0]] if node.operation == "Identity" else node


def _unread(nodes: list[Node]) -> list[str]:
    read = {name for node in nodes for name in node.inputs}
    return [node.name for node in nodes if node.name not in read and node.operation != "Const"]


def _outline_node(node: Node) -> NodeProto:
    inputs = [] if node.operation == "Const" else node.inputs  # a constant's are control dependencies
    return NodeProto(name=node.name, op_type=node.operation, input=inputs, output=[node.name])


def _reads_nhwc(node: Node) -> bool:
    orders = node.settings.get("inputs_orders")
    return isinstance(orders, tuple) and ORDERS["N+C"] in orders


def _transposed_by_graph(nodes: Iterable[Node]) -> set[str]:
    """The tensors that an NHWC graph itself transposes to or from NCHW."""
    nchw = set()
    for node in nodes:
        if node.settings.get("permutation") == TO_NCHW:
            nchw.add(node.name)
        elif node.settings.get("permutation") == TO_NHWC:
            nchw.update(node.inputs)
    return nchw


def _is_nchw_for_nhwc(stated: Shape, expected: Shape) -> bool:
    """NVIDIA's parser took CHW sizes for an NHWC graph, so files and users often state those."""
    return (
        len(stated) == len(expected) == 4
        and isinstance(stated[3], int)
        and stated[1] == expected[3] != stated[3]
    )


def _read_by(node: Node, weights: tuple[int, ...]) -> Shape:
    if node.operation == "FullyConnected":
        return ("batch", weights[1 if arithmetic.rows_are_outputs(node) else 0])
    channels = filters.conv_input_channels(node, weights)
    return picture_shape(channels, channels_last=filters.channels_last(node))


def _declared(path: Path, node: Node) -> TensorSpec:
    try:
        sizes, dtype = node.integers("shape", []), node.dtype()
    except Refusal as refusal:
        raise InputError(f"{path}: input {node.name} {refusal}") from refusal
    return TensorSpec(node.name, dtype, declared_axes(sizes, smallest=1) or None)
