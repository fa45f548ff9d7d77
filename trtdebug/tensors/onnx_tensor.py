"""A serialized TensorProto, as in the ONNX project's test data."""

from __future__ import annotations

import math
import mmap
import re
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np

from trtdebug.errors import InputError
from trtdebug.model.spec import check_size
from trtdebug.model.wire import fields
from trtdebug.tensors.entries import Entry, Role, ShapedValues
from trtdebug.tensors.narrow_floats import widened

TEST_FILE = re.compile(r"(input|output)_(\d{1,6})\.pb")
_DATA_TYPE, _SEGMENT, _NAME = 2, 3, 8  # TensorProto's field numbers
_WIRE_TYPE_BITS = 7  # of a field's first byte; 0 for an integer


def is_tensor_proto(path: Path) -> bool:
    return _name(path) is not None


def entry(path: Path) -> Entry:
    name = _name(path)
    if name is None:
        raise InputError(f"{path}: is not a whole ONNX tensor (sequences, optionals and graphs are not read)")
    values = ShapedValues(lambda: _load(path))
    role, position = None, None
    if found := TEST_FILE.fullmatch(path.name):
        role, position = cast(Role, found[1]), int(found[2])
    if name:
        return Entry(name, path, "onnx", values, role)
    return Entry(path.stem, path, "onnx", values, role, naming="none", position=position)


def _name(path: Path) -> str | None:
    """The tensor's name, which may be empty, or None if the file holds another message.

    A .pb may be a graph of gigabytes, so only its top-level fields are looked at.
    """
    try:
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            found = {field.number: field for field in islice(fields(data, 0, len(data)), 1000)}
            # Field 2 is an integer here, and a string or a message in a model. Sequences use field 3.
            if (
                _DATA_TYPE not in found
                or data[found[_DATA_TYPE].start] & _WIRE_TYPE_BITS
                or _SEGMENT in found
            ):
                return None
            return data[found[_NAME].body : found[_NAME].end].decode() if _NAME in found else ""
    except ValueError:
        return None


def _load(path: Path) -> np.ndarray:
    import onnx
    from google.protobuf.message import DecodeError

    from trtdebug.model.weights import DTYPES

    try:
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        check_size(str(path), tensor.dims)
        if tensor.data_location == tensor.EXTERNAL:
            raise ValueError("its values are in another file")
        if tensor.data_type == tensor.BFLOAT16:
            bits = np.frombuffer(tensor.raw_data, "<u2") if tensor.raw_data else np.array(tensor.int32_data)
            return widened(bits, "bf16").reshape(tuple(tensor.dims))
        if tensor.data_type not in DTYPES:
            raise ValueError(f"its type is {tensor.DataType.Name(tensor.data_type)}")
        if not math.prod(tensor.dims):
            return np.empty(tuple(tensor.dims), DTYPES[tensor.data_type])
        return np.array(onnx.numpy_helper.to_array(tensor))
    except (DecodeError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as an ONNX tensor: {error}") from error
