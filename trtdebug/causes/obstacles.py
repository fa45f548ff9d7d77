"""What will stop a TensorRT build of an ONNX model.

The operator lists follow the operator tables of NVIDIA's ONNX parser for TensorRT 8.5 and 10.0.
"""

from __future__ import annotations

from typing import Collection, Iterator, Mapping, Sequence

import onnx
from onnx import NodeProto, TensorProto

from trtdebug.causes.export import training_nodes_finding
from trtdebug.model.graph import all_nodes, attribute
from trtdebug.model.model import Model
from trtdebug.model.weights import DTYPES
from trtdebug.report import Finding
from trtdebug.text import command_line, listing

_LACKING = frozenset(
    """AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im Compress
    ConcatFromSequence DFT Det ImageDecoder MaxRoiPool MaxUnpool MelWeightMatrix Multinomial
    NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement RegexFullMatch SequenceAt
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap
    SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit TfIdfVectorizer
    Unique""".split()
)
_INTEGER_KERNELS = ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul")


def onnx_obstacles(model: Model, refused: Sequence[tuple[str, str]] | None) -> list[Finding]:
    """`refused` is each node and reason that TensorRT's parser gave, or None if it could not be asked.

    Some parsers stop at the first fault, so the documented ones are added unless it accepted the model.
    """
    nodes = {node.name: node for node in all_nodes(model.graph)}
    documented = {} if refused == [] else {found.where: found for found in _documented(model)}
    constants = {tensor.name for tensor in model.graph.initializer}
    confirmed: dict[str, Finding] = {}
    for where, reason in refused or ():
        evidence = f"TensorRT's parser refuses it: {' '.join(reason.split())}"
        fix = documented[where].fix if where in documented else _cut_around(nodes.get(where), constants)
        details = {"obstacle": nodes[where].op_type if where in nodes else "parser"}
        finding = Finding("unsupported", "confirmed", where or model.path.name, evidence, fix, details)
        confirmed.setdefault(where, finding)
    findings = [
        *confirmed.values(),
        *(found for where, found in documented.items() if where not in confirmed),
    ]
    training = training_nodes_finding(model, {})
    # Without details it is a random operator, which may be meant.
    if training is not None and training.details:
        findings.append(training)
    return findings


def _documented(model: Model) -> Iterator[Finding]:
    for value in (*model.graph.input, *model.graph.output):
        if value.type.tensor_type.elem_type not in (*DTYPES, TensorProto.BFLOAT16):
            evidence = f"{value.name} holds strings, a sequence or another type that TensorRT lacks"
            fix = "cut the graph at numeric tensors with --input and --output"
            yield _suspected("type", value.name, evidence, fix)
    constants = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    strings = {name for name, kind in constants.items() if kind == TensorProto.STRING}
    functions = {(function.domain, function.name) for function in model.proto.functions}
    yield from _quantised_biases(model, constants)
    for node in all_nodes(model.graph):
        op_type, cut = node.op_type, _cut_around(node, constants)
        literal = attribute(node, "value") if op_type == "Constant" else None
        if not strings.isdisjoint(node.input) or getattr(literal, "data_type", 0) == TensorProto.STRING:
            yield _suspected("string", node.name, "it uses strings, and TensorRT has none", cut)
        elif op_type in _INTEGER_KERNELS:
            fix = "quantise to QuantizeLinear/DequantizeLinear pairs instead, statically and symmetrically"
            yield _suspected(op_type, node.name, f"TensorRT has no {op_type}", fix)
        elif op_type in _LACKING or (op_type == "MaxPool" and any(node.output[1:])):
            what = "MaxPool that gives indices" if op_type == "MaxPool" else op_type
            yield _suspected(op_type, node.name, f"TensorRT 8.5 and 10.0 have no {what}", cut)
        elif not (_is_standard(node) or is_nvidia_plugin(node) or (node.domain, op_type) in functions):
            evidence = f"{op_type} is no standard ONNX operator, so TensorRT needs a plugin of that name"
            yield _suspected(op_type, node.name, evidence, f"load that plugin, or {cut}")


def _quantised_biases(model: Model, constants: Mapping[str, int]) -> Iterator[Finding]:
    """One finding for them all, as one setting of the quantiser makes them."""
    dequantisers = [node for node in all_nodes(model.graph) if node.op_type == "DequantizeLinear"]
    biases = [node.name for node in dequantisers if constants.get(node.input[0]) == TensorProto.INT32]
    if biases:
        evidence = f"TensorRT dequantises no INT32, as is asked for at {listing(biases, 3)}"
        fix = (
            "quantise again with the biases left in float: QuantizeBias=False in ONNX Runtime's extra_options"
        )
        yield _suspected("int32-bias", biases[0], evidence, fix)


def _suspected(kind: str, where: str, evidence: str, fix: str) -> Finding:
    return Finding("unsupported", "suspected", where, evidence, fix, {"obstacle": kind})


def _is_standard(node: NodeProto) -> bool:
    return node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type)


def is_nvidia_plugin(node: NodeProto) -> bool:
    return node.op_type.endswith("_TRT") or node.op_type.startswith("TRT_")


def _cut_around(node: NodeProto | None, constants: Collection[str]) -> str:
    read = [name for name in node.input if name and name not in constants] if node else []
    if node is None or not read or not node.output:
        return "export the model without that part, or cut it off with --input and --output"
    before, after = command_line("--output", read[0]), command_line("--input", node.output[0])
    return f"export the model without it, or cut the graph: {before} ends before it, {after} starts after it"
