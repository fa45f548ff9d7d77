"""Reads a frozen graph without TensorFlow. Fields that we do not know survive being written again."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Callable, Dict, Iterable

import numpy as np

from trtdebug.model.importers.builder import Shape, declared_axes
from trtdebug.model.importers.schema import mapped, messages

MESSAGES = messages(
    {
        "Graph": "1 node Node[], 2 library bytes, 4 versions bytes",
        "Node": "1 name string, 2 op string, 3 input string[], 4 device string, 5 attr Entry[]",
        "Entry": "1 key string, 2 value Value",
        "Value": (
            "1 list Values, 2 s bytes, 3 i int64, 5 b bool, 6 type int32, 7 shape Shape, 8 tensor Tensor"
        ),
        "Values": "6 type int32[], 7 shape Shape[]",
        "Tensor": """1 dtype int32, 2 shape Shape, 4 content bytes, 5 floats float[], 6 doubles double[],
            7 ints int32[], 10 longs int64[], 11 bools bool[]""",
        "Shape": "2 dim Axis[], 3 unknown_rank bool",
        "Axis": "1 size int64",
    }
)
FLOAT, DOUBLE, INT32, UINT8, STRING, INT64, BOOL, HALF = 1, 2, 3, 4, 7, 9, 10, 19
DTYPES: dict[int, np.dtype] = {
    FLOAT: np.dtype("float32"),
    DOUBLE: np.dtype("float64"),
    INT32: np.dtype("int32"),
    UINT8: np.dtype("uint8"),
    5: np.dtype("int16"),
    6: np.dtype("int8"),
    STRING: np.dtype("S"),
    INT64: np.dtype("int64"),
    BOOL: np.dtype("bool"),
    17: np.dtype("uint16"),
    HALF: np.dtype("float16"),
}
VALUE_LISTS = {FLOAT: "floats", DOUBLE: "doubles", INT32: "ints", INT64: "longs", BOOL: "bools"}
PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")

IMAGE_DECODERS = ("DecodeJpeg", "DecodeAndCropJpeg", "DecodePng", "DecodeGif", "DecodeBmp", "DecodeImage")
_TYPE_ATTRIBUTES = ("dtype", "DstT", "out_type", "output_type", "Tout", "Tparams", "T")
_MAX_IDENTITIES = 8  # in a damaged file they may form a circle

Nodes = Dict[str, Any]


def read_graph(path: Path) -> tuple[Any, Nodes]:
    """The GraphDef, and its nodes by name, each after those that it reads (except in loops)."""
    with mapped(path, "a TensorFlow frozen graph") as data:
        graph = MESSAGES["Graph"].FromString(data[:])
        nodes = {node.name: node for node in graph.node}
        if len(nodes) != len(graph.node) or not all(node.name and node.op for node in graph.node):
            raise ValueError("its nodes do not each have an operation and a name of their own")
        for node in graph.node:
            node.input[:] = map(canonical, node.input)
            missing = set(map(node_of, node.input)) - nodes.keys()
            if missing:
                raise ValueError(f"node {node.name} reads {min(missing)}, which is not in it")
    return graph, upstream(nodes, nodes)


def with_port(tensor: str) -> str:
    return tensor if ":" in tensor else f"{tensor}:0"


def canonical(tensor: str) -> str:
    return tensor[:-2] if tensor.endswith(":0") else tensor


def node_of(tensor: str) -> str:
    """The node in `name`, `name:1` or the control dependency `^name`."""
    return tensor.lstrip("^").partition(":")[0]


def data_inputs(node: Any) -> list[str]:
    return [tensor for tensor in node.input if not tensor.startswith("^")]


def upstream(nodes: Nodes, ends: Iterable[str], stop: Callable[[str], bool] = lambda tensor: False) -> Nodes:
    """The nodes that `ends` need, short of the tensors at which `stop` holds, in running order."""
    done: Nodes = {}
    entered = set()
    stack = [(node_of(tensor), False) for tensor in reversed(list(ends)) if not stop(tensor)]
    while stack:
        name, ready = stack.pop()
        if ready:
            done[name] = nodes[name]
        elif name not in entered:
            entered.add(name)
            stack.append((name, True))
            stack += [(node_of(tensor), False) for tensor in reversed(nodes[name].input) if not stop(tensor)]
    return done


def attr(node: Any, key: str) -> Any:
    """An attribute's value, which is empty if the node lacks it."""
    return next((entry.value for entry in node.attr if entry.key == key), MESSAGES["Value"]())


def new_node(name: str, op: str, inputs: Iterable[str] = (), **attributes: dict[str, Any]) -> Any:
    entries = [{"key": key, "value": value} for key, value in attributes.items()]
    return MESSAGES["Node"](name=name, op=op, input=inputs, attr=entries)


def with_inputs(node: Any, inputs: list[str]) -> Any:
    if inputs == list(node.input):
        return node
    changed = MESSAGES["Node"]()
    changed.CopyFrom(node)
    changed.input[:] = inputs
    return changed


def type_of(nodes: Nodes, tensor: str) -> int:
    """The type of a tensor, as far as its node's attributes tell."""
    node, port = nodes[node_of(tensor)], tensor.partition(":")[2]
    listed = attr(node, "output_types").list.type or attr(node, "component_types").list.type
    if listed:
        return listed[min(int(port) if port.isdecimal() else 0, len(listed) - 1)]
    if node.op == "AsString":
        return STRING
    stated = (attr(node, key).type for key in _TYPE_ATTRIBUTES)
    return next(filter(None, stated), UINT8 if node.op in IMAGE_DECODERS else FLOAT)


def shape_of(shape: Any) -> Shape | None:
    return None if shape.unknown_rank else declared_axes((axis.size for axis in shape.dim), smallest=0)


def constant_behind(nodes: Nodes, tensor: str) -> Any:
    """The TensorProto that `tensor` merely passes on, or None."""
    for _ in range(_MAX_IDENTITIES):
        node = nodes[node_of(tensor)]
        if node.op != "Identity" or not node.input:
            return attr(node, "value").tensor if node.op == "Const" else None
        tensor = node.input[0]
    return None


def size_of(constant: Any) -> int:
    return math.prod(axis.size for axis in constant.shape.dim[:32])


def single_value(constant: Any) -> float | None:
    """The value of a numeric constant that holds just one."""
    if constant is None or constant.dtype not in VALUE_LISTS or size_of(constant) != 1:
        return None
    if len(constant.content) == DTYPES[constant.dtype].itemsize:
        return np.frombuffer(constant.content, DTYPES[constant.dtype]).item()
    return next(iter(getattr(constant, VALUE_LISTS[constant.dtype])), 0)
