"""UFF's element-wise nodes, reductions and matrix products."""

from __future__ import annotations

from functools import reduce
from typing import Callable

import numpy as np

from trtdebug.model.importers.builder import Builder, Refusal
from trtdebug.model.importers.uff.context import TO_NCHW, Call
from trtdebug.model.importers.uff.file import Node
from trtdebug.text import shape_text


def _titled(names: str) -> dict[str, str]:
    """ONNX spells the name of each of these functions with a capital."""
    return {name: name.title() for name in names.split()}


_BINARY = _titled("add sub mul div min max pow")
_FUNCTIONS = _titled(
    "neg exp log abs sqrt ceil floor sin cos tan sinh cosh asin acos atan asinh acosh atanh rsqrt square "
    "relu relu6 sigmoid tanh elu selu softsign softplus"
)
_REDUCTIONS = _titled("sum prod max min mean")


def _combine(call: Call, op_type: str, tensors: list[str]) -> str:
    tensors, transposed = call.in_one_layout(tensors)
    return call.layouts.mark(
        reduce(lambda left, right: call.builder.op(op_type, left, right), tensors), transposed
    )


def binary(call: Call) -> str:
    return _combine(call, call.function(_BINARY), call.first_inputs(2))


def squared_difference(call: Call) -> str:
    difference = _combine(call, "Sub", call.first_inputs(2))
    return _combine(call, "Mul", [difference, difference])


def add_n(call: Call) -> str:
    return _combine(call, "Add", call.first_inputs(max(call.node.get("N", int), 1)))


def unary(call: Call) -> str:
    if call.node.settings.get("func") == "pow":
        raise Refusal("lost its exponent in the UFF converter", "convert the frozen graph instead")
    return call.laid_out_as_x(_apply(call.builder, call.function(_FUNCTIONS), call.x))


def _apply(b: Builder, function: str, x: str) -> str:
    if function == "Rsqrt":
        return b.op("Reciprocal", b.op("Sqrt", x))
    if function == "Square":
        return b.op("Mul", x, x)
    return b.op("Clip", x, 0.0, 6.0) if function == "Relu6" else b.op(function, x)


def leaky_relu(call: Call) -> str:
    slope = call.node.get("negSlope" if call.node.operation == "_LReLU_TRT" else "alpha", float)
    return call.laid_out_as_x(call.builder.op("LeakyRelu", call.x, alpha=slope))


def softmax(call: Call) -> str:
    # The converter writes axis 0, or none, for TensorFlow's softmax over the last axis.
    axis = call.axis(call.node.get("axis", int, 0) or -1)
    return call.laid_out_as_x(call.builder.op("Softmax", call.x, axis=axis))


def reduction(call: Call) -> str:
    b, op_type = call.builder, f"Reduce{call.function(_REDUCTIONS)}"
    axes = sorted({call.axis(axis) for axis in call.node.integers("axes")})
    keep = int(call.node.get("keepdims", bool, False))
    if not axes:
        return call.x
    if op_type == "ReduceSum":  # the only one whose axes are an input in opset 13
        result = b.op(op_type, call.x, axes, keepdims=keep)
    else:
        result = b.op(op_type, call.x, axes=axes, keepdims=keep)
    if keep or not call.transposed:
        return call.laid_out_as_x(result)
    source_axes_left = [axis for place, axis in enumerate(TO_NCHW) if place not in axes]
    return b.transpose(result, np.argsort(source_axes_left).tolist())


def arg_extreme(call: Call) -> str:
    (x,) = call.source_inputs(1)
    axis = call.builder.axis(x, call.node.get("axis", int))
    return call.builder.op(call.node.operation, x, axis=axis, keepdims=0)


def fully_connected(call: Call) -> str:
    b = call.builder
    x, weights = call.source_inputs(2)
    transpose_x, transpose_weights = call.node.order(0, "NC", "CN") == "CN", rows_are_outputs(call.node)
    if b.rank(x) != 2 or b.rank(weights) != 2:
        given = " and ".join(shape_text(b.shape(tensor)) for tensor in (x, weights))
        raise Refusal(f"takes two matrices, and its inputs are {given}")
    width = b.shape(x)[0 if transpose_x else 1]
    expected = b.shape(weights)[1 if transpose_weights else 0]
    if isinstance(width, int) and isinstance(expected, int) and width != expected:
        raise Refusal(f"has weights for {expected} values and gets {width}; check the input's shape")
    return b.op("Gemm", x, weights, transA=int(transpose_x), transB=int(transpose_weights))


def rows_are_outputs(dense: Node) -> bool:
    """Whether its weights are outputs x inputs. That order, KC, is stored as the same list as NC."""
    return dense.order(1, "NC", "CN") == "NC"


def batch_matmul(call: Call) -> str:
    b, operands = call.builder, []
    for tensor, adjoint in zip(call.source_inputs(2), ("adj_x", "adj_y")):
        *batch, rows, columns = range(max(b.rank(tensor), 2))
        swapped = call.node.get(adjoint, bool, False)
        operands.append(b.transpose(tensor, [*batch, columns, rows]) if swapped else tensor)
    return b.op("MatMul", *operands)


NODES: dict[str, Callable[[Call], str]] = {
    "Activation": unary,
    "ArgMax": arg_extreme,
    "ArgMin": arg_extreme,
    "Binary": binary,
    "FullyConnected": fully_connected,
    "LeakyRelu": leaky_relu,
    "Reduce": reduction,
    "Softmax": softmax,
    "Unary": unary,
    "_AddN": add_n,
    "_AddV2": lambda call: _combine(call, "Add", call.first_inputs(2)),
    "_BatchMatMul": batch_matmul,
    "_BatchMatMulV2": batch_matmul,
    "_Cast": lambda call: call.laid_out_as_x(call.builder.cast(call.x, call.node.dtype("DstT"))),
    "_Erf": lambda call: call.laid_out_as_x(call.builder.op("Erf", call.x)),
    "_LReLU_TRT": leaky_relu,
    "_LeakyRelu": leaky_relu,
    "_SquaredDifference": squared_difference,
}
