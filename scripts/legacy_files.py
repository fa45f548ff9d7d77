"""Writes Caffe, UFF and TensorFlow files for tests and benchmarks.

The bytes are put together by field number, so that a mistake in the importers' schemas is not repeated here.
"""

import struct

import numpy as np

_REST = 2**31 - 1
_ORDERS = {
    "N+C": [0, 2, _REST, 1],
    "NC+": [0, 1, 2, _REST],
    "KC+": [0, 1, 2, _REST],
    "+CK": [2, _REST, 1, 0],
    "+KC": [2, _REST, 0, 1],
    "NC": [0, 1],
    "KC": [0, 1],
    "CN": [1, 0],
    "CK": [1, 0],
}
_UFF_TYPES = {"float32": 0x20020, "int32": 0x10020, "int64": 0x10040}
_TENSORFLOW_TYPES = {"float32": 1, "int32": 3, "uint8": 4, "object": 7, "int64": 9, "bool": 10}


def varint(number):
    number, out = number % 2**64, bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def field(number, *values):
    """An integer field, or a string or message made of `values`."""
    if values and isinstance(values[0], (int, np.integer)):
        return b"".join(varint(number << 3) + varint(int(value)) for value in values)
    body = b"".join(value.encode() if isinstance(value, str) else value for value in values)
    return varint(number << 3 | 2) + varint(len(body)) + body


def blob(values):
    values = np.asarray(values, np.float32)
    return field(7, field(1, *map(varint, values.shape))) + field(5, values.tobytes())


def write_caffemodel(path, layers):
    """`layers` gives pairs of a name and its arrays."""
    with path.open("wb") as file:
        for name, arrays in layers:
            file.write(field(100, field(1, name), *(field(7, blob(array)) for array in arrays)))
    return path


def _uff_data(value):
    if isinstance(value, np.dtype):
        return field(101, _UFF_TYPES[value.name])
    if isinstance(value, tuple):
        orders = (field(1, field(1, field(1, -1), field(2, field(1, *_ORDERS[name])))) for name in value)
        return field(104, *orders)
    if isinstance(value, list):
        return field(8, field(1, *map(varint, value)))
    if isinstance(value, float):
        return varint(3 << 3 | 1) + struct.pack("<d", value)
    return field({str: 1, bool: 5, int: 7}[type(value)], value)


class Uff:
    """`add` takes names or arrays as inputs. A tuple of order names is `inputs_orders`."""

    def __init__(self):
        self.nodes, self.weights = [], {}

    def input(self, shape, name="x", dtype="float32"):
        return self.add("Input", name=name, shape=list(shape), dtype=np.dtype(dtype))

    def add(self, operation, *inputs, name=None, ref=None, **settings):
        inputs = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        name = name or f"{operation}_{len(self.nodes)}"
        data = {key: _uff_data(value) for key, value in settings.items()}
        data.update({"values": field(100, ref)} if ref else {})
        entries = [field(4, field(1, key), field(2, value)) for key, value in data.items()]
        reads = [field(2, item) for item in inputs]
        self.nodes.append(field(2, field(1, name), *reads, field(3, operation), *entries))
        return name

    def constant(self, values):
        values = np.asarray(values, np.int32) if isinstance(values, (list, int)) else np.asarray(values)
        ref = f"weights_{len(self.weights)}"
        self.weights[ref] = values
        return self.add("Const", ref=ref, shape=list(values.shape), dtype=values.dtype)

    def write(self, path, *outputs):
        for output in outputs:
            self.add("MarkOutput", output)
        with path.open("wb") as file:
            file.write(field(1, 1) + field(2, 1) + field(3, field(1, "tensorflow_extension"), field(2, 1)))
            file.write(field(4, field(1, "main"), *reversed(self.nodes)))
            for key, values in self.weights.items():
                file.write(field(5, field(1, key), field(2, field(9, values.tobytes()))))
        return path


def _tensorflow_shape(sizes):
    return b"".join(field(2, field(1, size)) for size in sizes)


def _tensorflow_value(key, value):
    if key == "shape":
        return field(7, field(3, 1) if value is None else _tensorflow_shape(value))
    if isinstance(value, np.ndarray):
        data = field(8, value.item()) if value.dtype == object else field(4, value.tobytes())
        dtype, shape = _TENSORFLOW_TYPES[value.dtype.name], _tensorflow_shape(value.shape)
        return field(8, field(1, dtype), field(2, shape), data)
    if isinstance(value, np.dtype):
        return field(6, _TENSORFLOW_TYPES[value.name])
    if isinstance(value, list):
        return field(1, field(3, *value))
    return field({str: 2, int: 3, bool: 5}[type(value)], value)


def tensorflow_node(name, op, *inputs, **attributes):
    """One node. A frozen graph is such nodes joined."""
    entries = [field(5, field(1, k), field(2, _tensorflow_value(k, v))) for k, v in attributes.items()]
    return field(1, field(1, name), field(2, op), *(field(3, item) for item in inputs), *entries)
