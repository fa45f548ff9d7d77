"""Converts a model to a newer opset."""

from __future__ import annotations

import onnx

from trtdebug.errors import InputError
from trtdebug.model.graph import attribute, inferred, refill
from trtdebug.model.model import Model
from trtdebug.model.names import Names
from trtdebug.model.tidy import tidy

OLDEST_OPSET = 7  # that ONNX Runtime runs

_CONVERSION_ERRORS = (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError)


def at_least_opset(model: Model, opset: int) -> Model:
    """A copy, converted if its opset is older."""
    converted = model.copy()
    if model.opset == 0:  # it uses no standard operator, but an edit may add some
        converted.proto.opset_import.add(domain="", version=opset)
    elif model.opset < opset:
        if model.opset < OLDEST_OPSET:
            _align_broadcasts(converted)
        try:
            converted.proto = onnx.version_converter.convert_version(converted.proto, opset)
        except _CONVERSION_ERRORS as error:
            raise InputError(
                f"{model.path}: its opset {model.opset} cannot be raised to {opset}: {str(error).strip()}",
                f"export it again with opset {max(opset, 13)}",
                cause="unsupported",
            ) from error
        tidy(converted)
    return converted


def _align_broadcasts(model: Model) -> None:
    """In place. Up to opset 6 an `axis` lines up the smaller operand, and ONNX converts that wrongly."""
    ranks = {name: len(value.type.tensor_type.shape.dim) for name, value in inferred(model.proto).items()}
    names = Names(model.graph)
    nodes: list[onnx.NodeProto] = []
    for node in model.graph.node:
        axis = attribute(node, "axis")
        if attribute(node, "broadcast") and axis is not None and all(ranks.get(n) for n in node.input):
            larger_rank, smaller_rank = (ranks[name] for name in node.input)
            trailing = list(range(smaller_rank, larger_rank - axis % larger_rank))
            if trailing:
                node.input[1] = names.add(nodes, "Unsqueeze", node.input[1], axes=trailing)
            refill(node.attribute, [other for other in node.attribute if other.name != "axis"])
        nodes.append(node)
    refill(model.graph.node, nodes)
