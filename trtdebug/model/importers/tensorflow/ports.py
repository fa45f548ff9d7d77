"""Which tensors of a frozen graph are its real inputs and outputs, and which are flags."""

from __future__ import annotations

import re
from typing import Any, Container

from trtdebug.model.importers.builder import Shape, picture_shape
from trtdebug.model.importers.tensorflow.graph import (
    BOOL,
    FLOAT,
    IMAGE_DECODERS,
    PLACEHOLDERS,
    STRING,
    Nodes,
    attr,
    constant_behind,
    data_inputs,
    node_of,
    shape_of,
    single_value,
    type_of,
)

# What reads files, records and sound. TensorRT has no such layers, so a network starts after them.
DECODERS = frozenset(
    """DecodeWav AudioSpectrogram Mfcc AudioMicrofrontend DecodeRaw DecodeCSV DecodeBase64 ParseExample
    ParseExampleV2 ParseSingleExample ParseTensor ReadFile IteratorGetNext IteratorGetNextSync QueueDequeueV2
    QueueDequeueManyV2 QueueDequeueUpToV2""".split()
).union(IMAGE_DECODERS)
_NO_RESULT = re.compile(
    "Const|NoOp|Assert|Exit|Switch|Placeholder|Save|Restore|Assign|Var|.*Summary|.*Table|.*Enqueue"
)
_TRAINING = re.compile(r"(^|/)(gradients|save)(_\d+)?/")
_MAX_PORTS = 4096  # the number is merely declared, so a damaged file can make it anything
_WEIGHTED = ("Conv2D", "DepthwiseConv2dNative", "MatMul")
_KEEP_AXES = """Add AddV2 BiasAdd Cast Div FusedBatchNorm FusedBatchNormV3 Identity Maximum Minimum
    MirrorPad Mul Pad RealDiv ResizeBilinear Sub""".split()


def sinks(nodes: Nodes) -> list[str]:
    """The nodes whose result nothing reads, apart from training, bookkeeping and stray constants."""
    network = {name: node for name, node in nodes.items() if not _TRAINING.search(name)}
    read = {node_of(tensor) for node in network.values() for tensor in node.input}
    return [name for name, node in network.items() if name not in read and _is_result(nodes, node)]


def _is_result(nodes: Nodes, node: Any) -> bool:
    marks_branch = node.op == "Identity" and any(nodes[node_of(t)].op == "Switch" for t in node.input[:1])
    return not (marks_branch or _NO_RESULT.match(node.op)) and constant_behind(nodes, node.name) is None


def likely_outputs(nodes: Nodes, inputs: Container[str]) -> list[str]:
    """The sinks, with the scores in place of any class name that is looked up from them."""
    live = downstream(nodes, inputs or _of_kind(nodes, *PLACEHOLDERS, *DECODERS))
    ends = dict.fromkeys(sinks(nodes))
    waiting = [name for name in ends if name in live] or list(ends)
    seen, outputs = set(ends), []
    while waiting:
        tensor = waiting.pop(0)
        node = nodes[node_of(tensor)]
        picks_class = tensor not in ends and node.op in ("ArgMax", "Cast")
        if picks_class or type_of(nodes, tensor) == STRING:
            earlier = [t for t in data_inputs(node) if node_of(t) in live and t not in seen]
            seen.update(earlier)
            waiting += dict.fromkeys(earlier)
        else:
            outputs += _all_outputs(node) if tensor in ends else [tensor]
    return outputs


def _of_kind(nodes: Nodes, *ops: str) -> set[str]:
    return {name for name, node in nodes.items() if node.op in ops}


def _all_outputs(node: Any) -> list[str]:
    """Every result of a node, apart from by-products such as a batch norm's statistics."""
    number = {
        "CombinedNonMaxSuppression": 4,
        "IdentityN": len(data_inputs(node)),
        "Split": attr(node, "num_split").i,
        "SplitV": attr(node, "num_split").i,
        "TopKV2": 2,
        "Unpack": attr(node, "num").i,
    }.get(node.op, 1)
    return [node.name, *(f"{node.name}:{port}" for port in range(1, min(number, _MAX_PORTS)))]


def flag_value(nodes: Nodes, node: Any) -> float | None:
    """What a placeholder stands for at inference, if it is a switch or a setting and no real input."""
    if shape_of(attr(node, "shape").shape):  # it has axes
        return None
    if node.op == "PlaceholderWithDefault":
        return single_value(constant_behind(nodes, node.input[0])) if node.input else None
    kind = attr(node, "dtype").type
    if kind == BOOL and re.search("train|phase", node.name, re.IGNORECASE):
        return False
    return 1.0 if kind == FLOAT and re.search("keep_?prob", node.name, re.IGNORECASE) else None


def downstream(nodes: Nodes, starts: Container[str]) -> set[str]:
    """The nodes that are, or depend on, the nodes or tensors in `starts`."""
    reached: set[str] = set()
    for name, node in nodes.items():
        if name in starts or any(t in starts or node_of(t) in reached for t in data_inputs(node)):
            reached.add(name)
    return reached


def inside_network(nodes: Nodes) -> set[str]:
    """The nodes past the network's start. A placeholder there, as at a retrained bottleneck, is no input."""

    def after(*ops: str) -> set[str]:
        return downstream(nodes, _of_kind(nodes, *ops))

    return after(*_WEIGHTED) | (after("Placeholder") - after(*DECODERS))


def declared_shape(nodes: Nodes, tensor: str) -> Shape | None:
    node = nodes[node_of(tensor)]
    stated = attr(node, "shape")
    if node.op in PLACEHOLDERS and stated.HasField("shape"):
        shape = shape_of(stated.shape)  # before 2017, no axes meant an unknown shape
        return None if shape == () and implied_shape(nodes, tensor) else shape
    recorded = attr(node, "_output_shapes").list.shape
    return shape_of(recorded[0]) if recorded and ":" not in tensor else None


def implied_shape(nodes: Nodes, tensor: str) -> Shape | None:
    """The shape that the first convolution or dense layer after a tensor implies."""
    reached = {tensor}
    for name, node in nodes.items():
        if reached.isdisjoint(node.input[:1]):
            continue
        second = constant_behind(nodes, node.input[1]) if len(node.input) > 1 else None
        if node.op in _KEEP_AXES and (len(node.input) == 1 or second is not None):
            reached.add(name)
        elif node.op in _WEIGHTED and second is not None:
            sizes = [axis.size for axis in second.shape.dim]
            if len(sizes) == 2:
                return ("batch", sizes[1 if attr(node, "transpose_b").b else 0])
            if len(sizes) == 4:
                return picture_shape(sizes[2], channels_last=attr(node, "data_format").s != b"NCHW")
    return None
