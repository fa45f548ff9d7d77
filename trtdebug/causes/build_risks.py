"""Notes on what in an ONNX model builds with some TensorRT versions, flags or precisions and not with others.

The operator list follows the operator table of NVIDIA's ONNX parser for TensorRT 8.5.
"""

from __future__ import annotations

from typing import Iterator, Sequence

import numpy as np
from onnx import NodeProto, TensorProto

from trtdebug.causes.obstacles import is_nvidia_plugin
from trtdebug.model.floats import FP16_MAX
from trtdebug.model.graph import all_nodes, attribute, data_tensors
from trtdebug.model.model import Model
from trtdebug.model.spec import TensorSpec
from trtdebug.model.weights import DTYPES
from trtdebug.text import listing

_LACKING_IN_8_5 = frozenset(
    """BlackmanWindow CastLike DeformConv Gelu GroupNormalization HammingWindow HannWindow Hardmax IsInf
    LayerNormalization Mish STFT""".split()
)
_QUANTISERS = ("QuantizeLinear", "DequantizeLinear")
_DATA_DEPENDENT = ("NonMaxSuppression", "NonZero")
_OLDEST_OPSET, _NEWEST_OPSET_IN_8_5 = 7, 17
_NARROWED = {
    TensorProto.INT64: "INT64, which TensorRT 8 narrows to INT32: size its buffers by the engine's types",
    TensorProto.DOUBLE: "FP64, which TensorRT narrows to FP32",
}


def build_risks(model: Model) -> list[str]:
    nodes = list(all_nodes(model.graph))
    return [
        *_opset_risks(model.opset),
        *_operator_risks(model, nodes),
        *_type_risks(model),
        *_value_risks(model, nodes),
    ]


def dynamic_axes(inputs: Sequence[TensorSpec]) -> list[str]:
    dynamic = [spec.name for spec in inputs if spec.shape and not spec.static]
    if not dynamic:
        return []
    return [f"a build needs a profile for the dynamic axes of {listing(dynamic)}; --shape sets one"]


def _opset_risks(opset: int) -> Iterator[str]:
    if opset > _NEWEST_OPSET_IN_8_5:
        yield f"opset {opset} is past {_NEWEST_OPSET_IN_8_5}, the last that TensorRT 8.5 knows"
    if opset < _OLDEST_OPSET:
        yield f"opset {opset} is older than the {_OLDEST_OPSET} that TensorRT supports"


def _operator_risks(model: Model, nodes: list[NodeProto]) -> Iterator[str]:
    newer = {node.op_type for node in nodes} & _LACKING_IN_8_5
    if any(node.op_type == "Resize" and attribute(node, "mode") == b"cubic" for node in nodes):
        newer.add("cubic Resize")
    if newer:
        yield f"TensorRT 8.5 has no {listing(sorted(newer))}; an export at a lower opset may avoid it"
    data = data_tensors(model.graph)
    dependent = [
        node for node in nodes if node.op_type in _DATA_DEPENDENT and not data.isdisjoint(node.input)
    ]
    if dependent:
        names = listing([f"{node.op_type} {node.name}" for node in dependent], 3)
        yield (
            f"the shape after {names} depends on the data: that needs TensorRT 8.5 or later, an output "
            "allocator if it reaches an output, and may not build on TensorRT-RTX"
        )
    plugins = sorted({node.op_type for node in nodes if is_nvidia_plugin(node)})
    if plugins:
        yield f"{listing(plugins)} needs NVIDIA's plugin library, and ONNX Runtime cannot run it"


def _type_risks(model: Model) -> Iterator[str]:
    ports = (*model.graph.input, *model.graph.output)
    for code, risk in _NARROWED.items():
        names = [value.name for value in ports if value.type.tensor_type.elem_type == code]
        if names:
            yield f"{listing(names)} is {risk}"


def _value_risks(model: Model, nodes: list[NodeProto]) -> Iterator[str]:
    # A Slice ends at the same place when its bounds are clamped to INT32.
    slice_bounds = {name for node in nodes if node.op_type == "Slice" for name in node.input[1:]}
    zero_points = {name for node in nodes if node.op_type in _QUANTISERS for name in node.input[2:]}
    found: dict[str, list[str]] = {}
    for tensor in model.graph.initializer:
        if tensor.data_type in DTYPES and all(tensor.dims) and tensor.name not in slice_bounds:
            check = _zero_point_risk if tensor.name in zero_points else _range_risk
            found.setdefault(check(model.constant(tensor)), []).append(tensor.name)
    yield from (f"constant {listing(names, 3)} {risk}" for risk, names in found.items() if risk)


def _zero_point_risk(values: np.ndarray) -> str:
    if values.dtype == np.uint8 or values.any():
        return "is a zero point that is unsigned or not 0, and TensorRT quantises symmetrically"
    return ""


def _range_risk(values: np.ndarray) -> str:
    largest = max(-float(values.min()), float(values.max()))
    if np.isnan(largest):
        return "holds NaN"
    if values.dtype == np.int64 and largest > 2**31:
        return "lies outside INT32, to which TensorRT 8 clamps it"
    if values.dtype.kind == "f" and FP16_MAX < largest < np.inf:
        return "lies outside FP16's range of 65504"
    return ""
