"""UFF's element-wise nodes, reductions and matrix products."""

from __future__ import annotations

from functools import reduce
from typing import Callable

import numpy as np

from trtdebug.model.importers.builder import Refusal
from trtdebug.model.importers.uff.context import TO_FIRST, Call
from trtdebug.text import shape_text


def _titled(names: str) -> dict[str, str]:
    return {name: name.title() for name in names.split()}


_BINARY = _titled("add sub mul div min max pow")
_FUNCTIONS = _titled(
    "neg exp log abs sqrt ceil floor sin cos tan sinh cosh asin acos atan asinh acosh atanh rsqrt square "
    "relu relu6 sigmoid tanh elu selu softsign softplus"
)
_REDUCTIONS = _titled("sum prod max min mean")


def _combine(call: Call, op_type: str, tensors: list[str]) -> str:
    tensors, moved = call.alike(tensors)
    return call.layouts.mark(
        reduce(lambda left, right: call.builder.op(op_type, left, right), tensors), moved
    )


def binary(call: Call) -> str:
    return _combine(call, call.choice(_BINARY), call.take(2))


def squared_difference(call: Call) -> str:
    difference = _combine(call, "Sub", call.take(2))
    return _combine(call, "Mul", [difference, difference])


def function(call: Call) -> str:
    b, x = call.builder, call.x
    if call.node.settings.get("func") == "pow":
        raise Refusal("lost its exponent in the UFF converter", "convert the frozen graph instead")
    op_type = call.choice(_FUNCTIONS)
    if op_type == "Rsqrt":
        return call.like_x(b.op("Reciprocal", b.op("Sqrt", x)))
    if op_type == "Square":
        return call.like_x(b.op("Mul", x, x))
    return call.like_x(b.op("Clip", x, 0.0, 6.0) if op_type == "Relu6" else b.op(op_type, x))


def leaky_relu(call: Call) -> str:
    slope = call.node.get("negSlope" if call.node.operation == "_LReLU_TRT" else "alpha", float)
    return call.like_x(call.builder.op("LeakyRelu", call.x, alpha=slope))


def softmax(call: Call) -> str:
    # The converter writes axis 0, or none, for TensorFlow's softmax over the last axis.
    return call.like_x(
        call.builder.op("Softmax", call.x, axis=call.axis(call.node.get("axis", int, 0) or -1))
    )


def reduction(call: Call) -> str:
    b, x, op_type = call.builder, call.x, f"Reduce{call.choice(_REDUCTIONS)}"
    axes = sorted({call.axis(axis) for axis in call.node.integers("axes")})
    keep = int(call.node.get("keepdims", bool, False))
    if not axes:
        return x
    result = (
        b.op(op_type, x, axes, keepdims=keep)
        if op_type == "ReduceSum"
        else b.op(op_type, x, axes=axes, keepdims=keep)
    )
    if keep or not call.moved:
        return call.like_x(result)
    left = [axis for place, axis in enumerate(TO_FIRST) if place not in axes]
    return b.transpose(result, np.argsort(left).tolist())


def extreme(call: Call) -> str:
    (x,) = call.plain(1)
    return call.builder.op(
        call.node.operation, x, axis=call.builder.axis(x, call.node.get("axis", int)), keepdims=0
    )


def fully_connected(call: Call) -> str:
    b, (x, weights) = call.builder, call.plain(2)
    # The same two orders name K x C and C x K weights.
    turn_x, turn_weights = call.node.order(0, "NC", "CN") == "CN", call.node.order(1, "NC", "CN") == "NC"
    if b.rank(x) != 2:
        raise Refusal(f"takes rows, and its input is {shape_text(b.shape(x))}")
    taken, held = b.shape(x)[:1] if turn_x else b.shape(x)[1:], b.shape(weights)[turn_weights:][:1]
    if all(isinstance(size, int) for size in taken + held) and taken != held:
        raise Refusal(
            f"has weights for {shape_text(held)} values and gets {shape_text(taken)}; check the input's shape"
        )
    return b.op("Gemm", x, weights, transA=int(turn_x), transB=int(turn_weights))


def batch_matmul(call: Call) -> str:
    sides = []
    for tensor, key in zip(call.plain(2), ("adj_x", "adj_y")):
        *lead, rows, columns = range(max(call.builder.rank(tensor), 2))
        sides.append(
            call.builder.transpose(tensor, [*lead, columns, rows])
            if call.node.get(key, bool, False)
            else tensor
        )
    return call.builder.op("MatMul", *sides)


NODES: dict[str, Callable[[Call], str]] = {
    "Activation": function,
    "ArgMax": extreme,
    "ArgMin": extreme,
    "Binary": binary,
    "FullyConnected": fully_connected,
    "LeakyRelu": leaky_relu,
    "Reduce": reduction,
    "Softmax": softmax,
    "Unary": function,
    "_AddN": lambda call: _combine(call, "Add", call.take(max(call.node.get("N", int), 1))),
    "_AddV2": lambda call: _combine(call, "Add", call.take(2)),
    "_BatchMatMul": batch_matmul,
    "_BatchMatMulV2": batch_matmul,
    "_Cast": lambda call: call.like_x(call.builder.cast(call.x, call.node.dtype("DstT"))),
    "_Erf": lambda call: call.like_x(call.builder.op("Erf", call.x)),
    "_LReLU_TRT": leaky_relu,
    "_LeakyRelu": leaky_relu,
    "_SquaredDifference": squared_difference,
}
