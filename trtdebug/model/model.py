"""A model in memory: an ONNX graph, with its large weights kept beside it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Callable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trtdebug.errors import InputError
from trtdebug.model.floats import from_bfloat16
from trtdebug.model.graph import STANDARD_DOMAINS, refill, used_names
from trtdebug.model.spec import TensorSpec
from trtdebug.model.weights import DTYPES, INLINE_BYTES, Derived, Weight, placeholder, read


@dataclass
class Model:
    """Large initializers are empty placeholders in `proto`, so copying and editing a graph is cheap.

    Their values are in `weights`, by name. `format` is that of the file it came from, `files` lists every
    file read for it, and `notes` are remarks from loading that belong in a report. Functions that edit a
    model return a new one, unless they say that they work in place.
    """

    proto: onnx.ModelProto
    weights: dict[str, Weight] = field(default_factory=dict)
    path: Path = Path("model.onnx")
    format: str = "onnx"
    files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def graph(self) -> onnx.GraphProto:
        return self.proto.graph

    @property
    def inputs(self) -> list[TensorSpec]:
        return [self._spec(value) for value in self.graph.input]

    @property
    def outputs(self) -> list[TensorSpec]:
        return [self._spec(value) for value in self.graph.output]

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.proto.metadata_props}

    @property
    def opset(self) -> int:
        return next((o.version for o in self.proto.opset_import if o.domain in STANDARD_DOMAINS), 0)

    def copy(self) -> Model:
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        return replace(self, proto=proto, weights=dict(self.weights), notes=list(self.notes))

    def constant(self, tensor: TensorProto) -> np.ndarray:
        """The values of one of the graph's initializers."""
        if tensor.data_location == TensorProto.EXTERNAL:
            return read(self.weights[tensor.name])
        if tensor.data_type == TensorProto.BFLOAT16:
            bits = np.frombuffer(tensor.raw_data, "<u2") if tensor.raw_data else np.array(tensor.int32_data)
            return from_bfloat16(bits).reshape(tensor.dims)
        return numpy_helper.to_array(tensor)

    def store(self, name: str, values: np.ndarray) -> TensorProto:
        """The initializer to put in the graph for `values`. Large ones go to `weights`."""
        self.weights.pop(name, None)
        if values.nbytes <= INLINE_BYTES or values.dtype not in DTYPES.values():
            return numpy_helper.from_array(values, name)
        self.weights[name] = values
        return placeholder(name, values)

    def derive(
        self,
        name: str,
        tensor: TensorProto,
        change: Callable[[np.ndarray], np.ndarray],
        dtype: str = "float32",
    ) -> TensorProto:
        """Like `store`, for `tensor` after an elementwise `change`. A large result takes no memory yet."""
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.from_array(np.asarray(change(self.constant(tensor)), dtype), name)
        self.weights[name] = Derived(self.weights[tensor.name], change, np.dtype(dtype))
        return placeholder(name, self.weights[name])

    def add_constant(self, name: str, values: np.ndarray) -> str:
        self.graph.initializer.append(self.store(name, values))
        return name

    def drop_unused_constants(self) -> None:
        used = set(used_names(self.graph))
        refill(self.graph.initializer, [tensor for tensor in self.graph.initializer if tensor.name in used])
        self.weights = {name: weight for name, weight in self.weights.items() if name in used}

    @cached_property
    def digest(self) -> str:
        """A hash of the graph and its weights, wherever the file lies."""
        content = hashlib.sha256(self.proto.SerializeToString(deterministic=True))
        for name in sorted(self.weights):
            content.update(read(self.weights[name]).data)
        return content.hexdigest()

    def _spec(self, value: onnx.ValueInfoProto) -> TensorSpec:
        declared = value.type.tensor_type
        # NumPy has no BF16, so such tensors travel as float32.
        code = TensorProto.FLOAT if declared.elem_type == TensorProto.BFLOAT16 else declared.elem_type
        if code not in DTYPES:
            raise InputError(
                f"{self.path}: {value.name} is of type {_type_name(value.type)}, which cannot be compared",
                "cut the graph at numeric tensors with --input and --output",
                cause="unsupported",
            )
        shape = tuple(_axis(axis) for axis in declared.shape.dim) if declared.HasField("shape") else None
        return TensorSpec(value.name, DTYPES[code], shape)


def _type_name(declared: onnx.TypeProto) -> str:
    """Such as "string" or "sequence"."""
    kind = declared.WhichOneof("value") or "untyped"
    if kind == "tensor_type":
        return TensorProto.DataType.Name(declared.tensor_type.elem_type).lower()
    return kind.replace("_type", "")


def _axis(axis: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if axis.HasField("dim_value") and axis.dim_value >= 0:  # some exporters write -1 for a dynamic axis
        return axis.dim_value
    return axis.dim_param or None


def empty_model(path: Path, format: str = "onnx", opset: int = 13) -> Model:
    """A model with no nodes yet, in versions that TensorRT 8.5 and ONNX Runtime 1.17 both read."""
    proto = helper.make_model(
        onnx.GraphProto(name=path.stem),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=8,
        producer_name="trtdebug",
    )
    return Model(proto, path=path, format=format, files=[path])
