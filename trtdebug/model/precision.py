"""Which arithmetic each node of a graph is computed in, under a given `--precision`."""

from __future__ import annotations

import math
from typing import Collection, Mapping

from onnx import NodeProto, TensorProto, ValueInfoProto

from trtdebug.model.graph import all_nodes, attribute, element_type, inferred, subgraphs
from trtdebug.model.model import Model
from trtdebug.model.widen import NARROW, narrow_types

PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "int8")  # from fine to coarse

# Marks a model written by `fix`, whose types hold even if no node was left narrow.
FIXED_KEY = "trtdebug.precision"

FLOATS = {TensorProto.FLOAT, *NARROW}
# Operators that are matrix products: tensor cores run them, and TF32 affects no others.
PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "Attention", "LSTM", "GRU", "RNN"}

# Operators that only pick or move values, and so add no rounding of their own.
MOVES = set(
    """Abs Cast Compress Concat DepthToSpace Dropout Expand Flatten Gather GatherElements GatherND
    GlobalMaxPool Identity Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape Slice SpaceToDepth Split
    Squeeze Tile TopK Transpose Trilu Unsqueeze Where""".split()
)
# With those, the operators that FP32 computes without error. Rounding their operands would tip a tie.
EXACT = MOVES.union(
    "ArgMax ArgMin Ceil Equal Floor Greater GreaterOrEqual Less LessOrEqual Mod Round Sign".split()
)
# Operators whose later inputs are settings, such as scales and thresholds, which keep full precision.
_VALUE_INPUT_COUNTS = {"Resize": 1, "Upsample": 1, "Dropout": 1, "QuantizeLinear": 1, "NonMaxSuppression": 2}
# Operators none of whose inputs are rounded: they read shapes, counts or integers, or run a subgraph.
_NO_VALUES = {"Shape", "Size", "Range", "DequantizeLinear", "OneHot", "If", "Loop", "Scan"}

_TERMS_PER_ROUNDING = 16  # how many products a tensor core adds up before it rounds the sum


def value_inputs(node: NodeProto) -> range:
    """The positions of the inputs that an engine holds in the node's own precision."""
    # The ML domain holds trees and look-up tables, which have no narrow form.
    if node.op_type in _NO_VALUES or node.domain == "ai.onnx.ml":
        return range(0)
    return range(_VALUE_INPUT_COUNTS.get(node.op_type, len(node.input)))


def value_operands(node: NodeProto) -> list[str]:
    """The names of those inputs."""
    return [node.input[position] for position in value_inputs(node)]


def summing_loss(node: NodeProto, types: Mapping[str, ValueInfoProto]) -> float:
    """The error of a product whose kernel also sums in FP16, as a multiple of one rounding's error."""
    if node.op_type not in ("Conv", "Gemm", "MatMul") or node.input[1] not in types:
        return 1.0
    weight_shape = [axis.dim_value for axis in types[node.input[1]].type.tensor_type.shape.dim]
    if node.op_type == "Conv":
        terms = math.prod(weight_shape[1:])
    elif len(weight_shape) > 1:
        terms = weight_shape[-1] if attribute(node, "transB", 0) else weight_shape[-2]
    else:
        terms = 1
    # The errors add in quadrature, and on average a partial sum has half the variance of the whole.
    roundings = terms / _TERMS_PER_ROUNDING
    return max(1.0, math.sqrt(roundings / 2))


def coarsest(*precisions: str) -> str:
    return max(precisions, key=PRECISIONS.index)


def element_types(model: Model) -> dict[str, int]:
    return {name: element_type(value) for name, value in inferred(model.proto).items()}


def is_quantised(model: Model) -> bool:
    return any(node.op_type == "QuantizeLinear" for node in all_nodes(model.graph))


def declared_precisions(model: Model) -> dict[str, str]:
    """The nodes that the graph's own types put in FP16 or BF16."""
    if not narrow_types(model):
        return {}
    types, declared = element_types(model), {}
    for node in all_nodes(model.graph):
        floats = [types[name] for name in (*node.output, *node.input) if types.get(name) in FLOATS]
        if floats and floats[0] in NARROW:
            declared[node.name] = NARROW[floats[0]]
    return declared


def sets_own_types(model: Model) -> bool:
    """Whether the graph's types decide its precision, rather than `--precision`.

    Narrow inputs or outputs alone do not make it so: some node must compute in a narrow type.
    """
    declared = declared_precisions(model)
    computes = any(node.name in declared and node.op_type != "Cast" for node in all_nodes(model.graph))
    return computes or FIXED_KEY in model.metadata


def own_precision(model: Model) -> str:
    """The coarsest arithmetic that the graph itself asks for."""
    return "int8" if is_quantised(model) else coarsest("fp32", *declared_precisions(model).values())


def built_precision(model: Model, precision: str) -> str:
    """The coarsest arithmetic in an engine that is built from `model` with `--precision`."""
    return coarsest(_default_precision(model, precision), own_precision(model))


def node_precisions(model: Model, precision: str, keep: Collection[str] = ()) -> dict[str, str]:
    """The precision of every node by name.

    Nodes in `keep`, with their branches and loop bodies, stay in FP32, where TF32 is still allowed.
    """
    if precision == "int8" and is_quantised(model):
        precision = "tf32"  # its own Q/DQ nodes do the rounding
    default, declared = _default_precision(model, precision), declared_precisions(model)
    precisions = {node.name: declared.get(node.name, default) for node in all_nodes(model.graph)}
    for node in all_nodes(model.graph):
        if node.name in keep:
            inside = [inner.name for body in subgraphs(node) for inner in all_nodes(body)]
            precisions.update(dict.fromkeys([node.name, *inside], _fp32_arithmetic(precision)))
    return precisions


def _default_precision(model: Model, precision: str) -> str:
    """That of a node which the graph's own types leave in FP32."""
    return _fp32_arithmetic(precision) if sets_own_types(model) else precision


def _fp32_arithmetic(precision: str) -> str:
    """How an FP32 node computes: every `--precision` but fp32 itself allows TF32."""
    return "fp32" if precision == "fp32" else "tf32"
