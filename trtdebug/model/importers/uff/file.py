"""Reads a .uff file, leaving its weights where they lie."""

from __future__ import annotations

import math
import mmap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trtdebug.errors import InputError
from trtdebug.model.importers.builder import Refusal
from trtdebug.model.importers.schema import mapped, messages
from trtdebug.model.weights import Stored
from trtdebug.model.wire import Field, fields
from trtdebug.text import shape_text

MESSAGES = messages(
    {
        "MetaGraph": "1 version int64, 2 core int64, 3 descriptors Node[], 4 graphs Graph[], 5 data Entry[]",
        "Graph": "1 id string, 2 nodes Node[]",
        "Node": "1 id string, 2 inputs string[], 3 operation string, 4 fields Entry[]",
        "Entry": "1 key string, 2 value Data",
        "Data": """1 s string, 3 d double, 4 d_list Doubles, 5 b bool, 7 i int64, 8 i_list Integers,
            9 blob bytes, 100 ref string, 101 dtype int64, 104 orders_list OrdersList""",
        "Doubles": "1 values double[]",
        "Integers": "1 values int64[]",
        "OrdersList": "1 values Orders[]",
        "Orders": "1 entries Order[]",
        "Order": "1 key int32, 2 axes Integers",
    }
)
_FLOAT32 = 0x20020
DTYPES: dict[int, np.dtype] = {
    _FLOAT32: np.dtype("float32"),
    0x20010: np.dtype("float16"),
    0x10008: np.dtype("int8"),
    0x10010: np.dtype("int16"),
    0x10020: np.dtype("int32"),
    0x10040: np.dtype("int64"),
}
_REST = 2**31 - 1  # in an order, it stands for the further spatial axes
_MAX_RANK = 8  # TensorRT's limit
# Where each axis sits in N, C, spatial (or K, C, spatial). `+` stands for the spatial axes.
ORDERS = {
    "N+C": [0, 2, _REST, 1],
    "NC+": [0, 1, 2, _REST],
    "+CK": [2, _REST, 1, 0],
    "+KC": [2, _REST, 0, 1],
    "NC": [0, 1],
    "CN": [1, 0],
}
# Field numbers in MetaGraph, Entry and Data, for stepping over the weights.
_GRAPHS, _REFERENCED, _KEY, _VALUE, _BLOB = 4, 5, 1, 2, 9
_REQUIRED: Any = object()


@dataclass
class Node:
    """`settings` holds plain Python values. A blob is its bytes' place in the file."""

    name: str
    operation: str
    inputs: list[str]
    settings: dict[str, Any]

    def get(self, key: str, kind: Any, default: Any = _REQUIRED) -> Any:
        value = self.settings.get(key)
        if value is None and default is not _REQUIRED:
            return default
        if type(value) is int and kind in (float, bool):
            return kind(value)
        if type(value) is not kind:
            raise Refusal(f"has no usable {key}")
        return value

    def integers(self, key: str, default: Any = _REQUIRED) -> list[int]:
        values = self.get(key, list, default)
        if not all(isinstance(value, int) for value in values):
            raise Refusal(f"has no usable {key}")
        return values

    def order(self, place: int, *allowed: str) -> str:
        """The axis order of one input. The first of `allowed` is the format's default."""
        orders = self.get("inputs_orders", tuple, ())
        if place >= len(orders):
            return allowed[0]
        for name in allowed:
            if ORDERS[name] == orders[place]:
                return name
        raise Refusal(f"has the axis order {orders[place]}, which the UFF converter never wrote for it")

    def dtype(self, key: str = "dtype") -> np.dtype:
        code = self.get(key, int, _FLOAT32)
        if code not in DTYPES:
            raise Refusal("holds strings or another type that TensorRT lacks")
        return DTYPES[code]

    def weights(self) -> Stored:
        if isinstance(self.settings.get("values"), str):
            raise Refusal("holds a string, and TensorRT has no strings")
        blob, shape = self.get("values", Stored), tuple(self.integers("shape", []))
        if shape == (0,) and self.dtype() == np.int64:
            problem = "is empty: the UFF converter loses int64 scalars"
            raise Refusal(problem, "convert the frozen graph instead")
        plausible = len(shape) <= _MAX_RANK and min(shape, default=0) >= 0
        if not plausible or math.prod(shape) * self.dtype().itemsize != blob.nbytes:
            declared = f"{self.name} declares {shape_text(shape[: _MAX_RANK + 1])}"
            raise InputError(f"{blob.path}: is damaged: {declared} and holds {blob.nbytes} bytes")
        return Stored(blob.path, blob.offset, self.dtype(), shape)


def read_uff(path: Path) -> dict[str, Node]:
    """The nodes of the main graph, by name."""
    graphs, referenced = [], {}
    with mapped(path, "a UFF model") as data:
        for part in fields(data, 0, len(data)):
            if part.number == _GRAPHS:
                graphs.append(MESSAGES["Graph"].FromString(data[part.body : part.end]))
            elif part.number == _REFERENCED:
                key, value = _referenced(path, data, part)
                referenced[key] = value
        if not graphs or not graphs[0].nodes:
            raise ValueError("it holds no graph")
        nodes = {node.id: _node(node, referenced) for node in graphs[0].nodes}
        if len(nodes) != len(graphs[0].nodes) or "" in nodes:
            raise ValueError("its nodes do not each have a name of their own")
    return nodes


def _referenced(path: Path, data: mmap.mmap, entry: Field) -> tuple[str, Any]:
    key, value = "", None
    for part in fields(data, entry.body, entry.end):
        if part.number == _KEY:
            key = data[part.body : part.end].decode()
        elif part.number == _VALUE:
            blob = next((f for f in fields(data, part.body, part.end) if f.number == _BLOB), None)
            if blob is None:
                value = _python_value(MESSAGES["Data"].FromString(data[part.body : part.end]))
            else:
                value = Stored(path, blob.body, np.dtype("uint8"), (blob.end - blob.body,))
    return key, value


def _node(message: Any, referenced: dict[str, Any]) -> Node:
    settings = {}
    for entry in message.fields:
        if entry.value.HasField("ref") and entry.value.ref not in referenced:
            raise ValueError(f"node {message.id} refers to {entry.value.ref}, which is not in it")
        # graphsurgeon appends the type to a plugin's setting, as in negSlope_u_float.
        key = entry.key.partition("_u_")[0]
        settings[key] = (
            referenced[entry.value.ref] if entry.value.HasField("ref") else _python_value(entry.value)
        )
    return Node(message.id, message.operation, list(message.inputs), settings)


def _python_value(data: Any) -> Any:
    """A Data message holds one value. A list of orders becomes a tuple, and any other list a list."""
    for field, value in data.ListFields():
        if field.name == "orders_list":
            return tuple(map(_axes, value.values))
        return list(value.values) if field.name.endswith("_list") else value
    return None


def _axes(order: Any) -> list[int]:
    return [axis for entry in order.entries for axis in entry.axes.values]
