"""Reads and writes .onnx files without ever holding all their weights in memory."""

from __future__ import annotations

import math
import mmap
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from trtdebug.errors import InputError
from trtdebug.files import PathLike, atomic, refuse_overwrite
from trtdebug.model.graph import nested_tensors, refill
from trtdebug.model.model import Model
from trtdebug.model.weights import DTYPES, INLINE_BYTES, Stored, Weight, placeholder, read
from trtdebug.model.wire import Field, field_head, fields

# Field numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9

# Protobuf stops at 2 GiB. Above this, weights go to a file beside the model.
MAX_INLINE_BYTES = 1900 << 20
_PIECE_BYTES = 4 << 20


class _Span(NamedTuple):
    """Where a tensor's bytes lie."""

    path: Path
    offset: int
    length: int

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.length)


def read_onnx(path: Path) -> Model:
    """The large initializers stay in their file until they are needed."""
    model = Model(onnx.ModelProto(), path=path, files=[path])
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for field in fields(data, 0, len(data)):
                if field.number == _GRAPH:
                    _read_graph(model, data, field)
                else:
                    model.proto.MergeFromString(data[field.start : field.end])
        for tensor in nested_tensors(model.graph):
            if tensor.data_location == TensorProto.EXTERNAL:
                _embed(tensor, _external_span(model, tensor))
    except (DecodeError, ValueError) as error:
        raise InputError(
            f"{path}: is cut short or is not an ONNX model ({error})", "export or download it again"
        ) from error
    if not model.graph.output:
        raise InputError(f"{path}: is not an ONNX model, or is cut short: it declares no outputs")
    return model


def _read_graph(model: Model, data: mmap.mmap, graph: Field) -> None:
    for field in fields(data, graph.body, graph.end):
        if field.number == _INITIALIZER:
            model.graph.initializer.append(_read_initializer(model, data, field))
        else:
            model.graph.MergeFromString(data[field.start : field.end])


def _read_initializer(model: Model, data: mmap.mmap, initializer: Field) -> TensorProto:
    """The tensor itself if it is small, and otherwise a placeholder for an entry of `model.weights`."""
    tensor, span = TensorProto(), None
    for field in fields(data, initializer.body, initializer.end):
        if field.number == _RAW_DATA:
            span = _Span(model.path, field.body, field.end - field.body)
        else:
            tensor.MergeFromString(data[field.start : field.end])
    if tensor.data_location == TensorProto.EXTERNAL:
        span = _external_span(model, tensor)
    if span is None:  # its values are in a typed field, such as float_data, and are already parsed
        large = tensor.data_type in DTYPES and math.prod(tensor.dims) > INLINE_BYTES
        return model.store(tensor.name, model.constant(tensor)) if large else tensor
    if span.length <= INLINE_BYTES or tensor.data_type not in DTYPES:
        _embed(tensor, span)
        return tensor
    weight = Stored(span.path, span.offset, DTYPES[tensor.data_type], tuple(tensor.dims))
    if weight.nbytes != span.length:
        raise ValueError(
            f"weight {tensor.name} holds {span.length} bytes, and its shape needs {weight.nbytes}"
        )
    model.weights[tensor.name] = weight
    return placeholder(tensor.name, weight)


def _external_span(model: Model, tensor: TensorProto) -> _Span:
    """For a tensor that is stored outside the model's file. Its file is added to `model.files`."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = Path(entries.get("location", ""))
    if location.is_absolute() or ".." in location.parts:
        raise InputError(f"{model.path}: weight {tensor.name} points outside the model's folder: {location}")
    file = model.path.parent / location
    if not file.is_file():
        raise InputError(f"{model.path}: its weights file {file} is missing", "copy it beside the model")
    offset, size = int(entries.get("offset", 0)), file.stat().st_size
    if "length" in entries:
        length = int(entries["length"])
    elif tensor.data_type in DTYPES:
        length = math.prod(tensor.dims) * DTYPES[tensor.data_type].itemsize
    else:
        length = size - offset
    if min(offset, length) < 0 or offset + length > size:
        raise InputError(f"{file}: is cut short or belongs to another model: {tensor.name} lies past its end")
    if file not in model.files:
        model.files.append(file)
    return _Span(file, offset, length)


def _embed(tensor: TensorProto, span: _Span) -> None:
    tensor.raw_data = span.read()
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def write_onnx(model: Model, path: PathLike) -> None:
    """Save a plain ONNX file. Weights past protobuf's limit go to `<path>.data`."""
    refuse_overwrite(path, model.files)
    large = [tensor for tensor in model.graph.initializer if tensor.name in model.weights]
    rest = model.copy().proto
    refill(rest.graph.initializer, [t for t in model.graph.initializer if t.name not in model.weights])
    with atomic(path) as scratch, scratch.open("wb") as file:
        if sum(model.weights[tensor.name].nbytes for tensor in large) <= MAX_INLINE_BYTES:
            _write_inline(model, rest, large, file)
        else:
            rest.graph.initializer.extend(_write_beside(model, large, Path(f"{path}.data")))
            file.write(rest.SerializeToString())


def _write_inline(model: Model, rest: onnx.ModelProto, large: list[TensorProto], file: BinaryIO) -> None:
    """Write `rest` with the graph as its last field, so that the `large` tensors can be streamed after it."""
    graph = rest.graph.SerializeToString()
    rest.ClearField("graph")
    weights = [model.weights[tensor.name] for tensor in large]
    heads = [_initializer_head(tensor, weight.nbytes) for tensor, weight in zip(large, weights)]
    graph_bytes = len(graph) + sum(map(len, heads)) + sum(weight.nbytes for weight in weights)
    file.write(rest.SerializeToString() + field_head(_GRAPH, graph_bytes) + graph)
    for head, weight in zip(heads, weights):
        file.write(head)
        _write_values(weight, file)


def _initializer_head(tensor: TensorProto, data_bytes: int) -> bytes:
    """All of an initializer's field, up to where its values start."""
    head = _without_data(tensor).SerializeToString() + field_head(_RAW_DATA, data_bytes)
    return field_head(_INITIALIZER, len(head) + data_bytes) + head


def _write_beside(model: Model, large: list[TensorProto], path: Path) -> list[TensorProto]:
    """Write the `large` tensors to `path`, and return initializers that point there."""
    refuse_overwrite(path, model.files)
    links = [_without_data(tensor) for tensor in large]
    with atomic(path) as scratch, scratch.open("wb") as file:
        for link in links:
            weight = model.weights[link.name]
            link.data_location = TensorProto.EXTERNAL
            for key, value in (("location", path.name), ("offset", file.tell()), ("length", weight.nbytes)):
                link.external_data.add(key=key, value=str(value))
            _write_values(weight, file)
    return links


def _write_values(weight: Weight, file: BinaryIO) -> None:
    """A stored weight goes piece by piece, as one dense layer can be most of a model."""
    if not isinstance(weight, Stored):
        file.write(read(weight).data)
        return
    for start in range(0, weight.nbytes, _PIECE_BYTES):
        length = min(_PIECE_BYTES, weight.nbytes - start)
        piece = Stored(weight.path, weight.offset + start, np.dtype("uint8"), (length,))
        file.write(piece.read().data)


def _without_data(tensor: TensorProto) -> TensorProto:
    return TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
