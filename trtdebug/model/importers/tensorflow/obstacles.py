"""Everything in a frozen graph that stands between it and TensorRT, each with its way out."""

from __future__ import annotations

from typing import Any, Container, Iterable

from trtdebug.model.importers.builder import shape_flag
from trtdebug.model.importers.tensorflow import ports
from trtdebug.model.importers.tensorflow.graph import (
    PLACEHOLDERS,
    STRING,
    attr,
    node_of,
    type_of,
    upstream,
)
from trtdebug.model.importers.tensorflow.plan import Plan
from trtdebug.model.spec import TensorSpec
from trtdebug.report import Certainty, Finding
from trtdebug.text import command_line, listing

# What tf2onnx 1.17 turns into operators that TensorRT has, or folds away.
_CONVERTIBLE = frozenset(
    """Abs Acos Acosh Add AddN AddV2 AdjustContrastv2 AdjustHue AdjustSaturation All Any ArgMax ArgMin Asin
    Asinh Atan Atan2 Atanh AvgPool AvgPool3D BatchMatMul BatchMatMulV2 BatchMatMulV3 BatchToSpaceND BiasAdd
    BiasAddV1 BroadcastTo Cast Ceil CheckNumerics ClipByValue CombinedNonMaxSuppression Concat ConcatV2
    Const Conv2D Conv2DBackpropInput Conv3D Conv3DBackpropInputV2 Cos Cosh CropAndResize Cumsum DepthToSpace
    DepthwiseConv2dNative Div DivNoNan Einsum Elu EnsureShape Enter Equal Erf Exit Exp ExpandDims
    ExtractImagePatches FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars Fill Floor FloorDiv FloorMod
    FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 Gather GatherNd GatherV2 Greater GreaterEqual Identity
    IdentityN If IsNan LRN LSTMBlockCell LeakyRelu Less LessEqual Log LogSoftmax LogicalAnd LogicalNot
    LogicalOr LoopCond MatMul MatrixBandPart Max MaxPool MaxPool3D MaxPoolV2 Maximum Mean Merge Min Minimum
    MirrorPad Mul Neg NextIteration NoOp NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4
    NonMaxSuppressionV5 NotEqual OneHot OnesLike Pack Pad PadV2 PartitionedCall Pow Prod
    QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 RandomStandardNormal
    RandomUniform Range Rank RealDiv Reciprocal Relu Relu6 Reshape ResizeBicubic ResizeBilinear
    ResizeNearestNeighbor ReverseSequence ReverseV2 Rint Roll Round Rsqrt ScatterNd Select SelectV2 Selu
    Shape Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToBatchND SpaceToDepth Split
    SplitV Sqrt Square SquaredDifference Squeeze StatefulPartitionedCall StatelessIf StatelessWhile
    StopGradient StridedSlice Sub Sum Switch Tan Tanh TensorScatterUpdate Tile TopKV2 Transpose TruncateDiv
    Unpack Where While ZerosLike""".split()
)
_OTHER_KINDS = {"Assert": "assertion", **dict.fromkeys(("Variable", "VariableV2", "VarHandleOp"), "variable")}
_PROBLEMS = {
    "string": "holds strings, and TensorRT has no string type",
    "decoder": "reads or decodes data, which no TensorRT layer does",
    "default": "has a default value: the UFF converter has no such input, and tf2onnx may keep it as one",
    "conditional": "ends a Switch/Merge conditional, for which TensorRT's UFF parser has no layer",
    "assertion": "has no TensorRT layer",
    "batch norm": "is in training mode: it normalises by each batch, not by the learnt statistics",
    "variable": "is a variable, whose value is in a checkpoint: the graph is not frozen",
    "operation": "has no known conversion to a TensorRT layer",
}


def obstacles(plan: Plan) -> list[Finding]:
    """All that the file holds, or with `--input` and `--output` all between those."""
    is_cut = plan.chosen_inputs or plan.chosen_outputs
    ends = plan.outputs if is_cut else [*ports.sinks(plan.nodes), *plan.outputs]
    found = _among(plan, upstream(plan.nodes, ends, plan.chosen_inputs.__contains__).values(), _PROBLEMS)
    for tensor in plan.outputs:
        if plan.chosen_outputs.count(tensor) > 1:
            evidence = f"output {tensor} is named more than once, and tf2onnx would list it so"
            found.append(_finding("repeated output", tensor, evidence, "name it once; trtdebug convert does"))
    return found + [shapeless(plan, spec) for spec in plan.inputs if _lacks_shape(plan, spec)]


def remaining(plan: Plan, *kinds: str) -> list[Finding]:
    """The obstacles of these kinds that the remedies leave in the network."""
    fed = [plan.nodes[node_of(spec.name)] for spec in plan.inputs if spec.dtype.kind == "S"]
    return _among(plan, [*fed, *plan.kept.values()], kinds)


def _among(plan: Plan, nodes: Iterable[Any], kinds: Container[str]) -> list[Finding]:
    used = {*plan.kept, *(node_of(spec.name) for spec in plan.inputs)}
    found = []
    for node in nodes:
        kind = _kind(plan, node)
        if kind in kinds:
            title = node.name if node.name == node.op else f"{node.op} {node.name}"
            fix = _fix(plan, kind, node.name, node.name in used)
            found.append(_finding(kind, node.name, f"{title} {_PROBLEMS[kind]}", fix))
    return found


def _finding(kind: str, where: str, evidence: str, fix: str) -> Finding:
    cause = "training-mode" if kind == "batch norm" else "unsupported"
    certainty: Certainty = "suspected" if kind == "operation" else "confirmed"
    return Finding(cause, certainty, where, evidence, fix, {"obstacle": kind})


def _kind(plan: Plan, node: Any) -> str:
    """A key of _PROBLEMS, or nothing for a harmless node."""
    op = node.op
    if op in ("Const", "AsString", *PLACEHOLDERS) and type_of(plan.nodes, node.name) == STRING:
        return "string"
    if op in PLACEHOLDERS:
        return "default" if op == "PlaceholderWithDefault" and node.name not in plan.chosen_inputs else ""
    if op == "Merge":  # one that follows an Enter heads a loop
        return "" if any(plan.nodes[node_of(t)].op == "Enter" for t in node.input) else "conditional"
    if op.startswith("FusedBatchNorm"):
        training = attr(node, "is_training")  # it defaults to true
        return "batch norm" if training.b or not training.HasField("b") else ""
    if op in _CONVERTIBLE or op.startswith(("TensorArray", "TensorList", "ReadVariableOp")):
        return ""
    return "decoder" if op in ports.DECODERS else _OTHER_KINDS.get(op, "operation")


def _fix(plan: Plan, kind: str, name: str, used: bool) -> str:
    if kind == "decoder":
        starts = listing([spec.name for spec in plan.inputs])
        return f"do that step in the application; trtdebug convert starts the network at {starts}"
    if name in plan.flags:
        other = command_line("--input", f"{name}=VALUE")
        return f"it is a flag: trtdebug convert fixes it to {flag_text(plan, name)}, or as in {other}"
    if not used:
        return "trtdebug convert leaves it out, as the outputs do not need it"
    if kind == "default":
        does = "passes on the network before it" if name in plan.kept else "makes it a plain input"
        return f"trtdebug convert {does}"
    if kind == "conditional":
        return _conditional_fix(plan, name)
    if kind == "batch norm":
        return _training_fix(plan)
    if kind == "variable":
        return "freeze the graph with convert_variables_to_constants"
    return "cut it off with --input or --output"


def flag_text(plan: Plan, name: str) -> str:
    value = plan.flags[name]
    return str(bool(value)).lower() if name in plan.boolean_placeholders else f"{value:g}"


def _conditional_fix(plan: Plan, name: str) -> str:
    if name in plan.kept and plan.kept[name].op != "Merge":
        return "its condition is fixed at inference, so trtdebug convert keeps only the branch that runs"
    free = [flag for flag in plan.boolean_placeholders if flag not in plan.flags]
    as_if = "trtdebug convert turns it into an ONNX If"
    return f"decide it with {_set_false(free[:1])} (or true); otherwise {as_if}" if free else as_if


def _training_fix(plan: Plan) -> str:
    not_false = [name for name in plan.boolean_placeholders if plan.flags.get(name, True)]
    export = "export the graph for inference"
    return f"pass {_set_false(not_false)}, or {export}" if not_false else export


def _set_false(flags: list[str]) -> str:
    return command_line(*(word for name in flags for word in ("--input", f"{name}=false")))


def _lacks_shape(plan: Plan, spec: TensorSpec) -> bool:
    """At an inner tensor, TensorFlow usually works the shape out."""
    return spec.shape is None and plan.nodes[node_of(spec.name)].op in PLACEHOLDERS


def shapeless(plan: Plan, spec: TensorSpec) -> Finding:
    implied = ports.implied_shape(plan.nodes, spec.name)
    fix = f"pass {shape_flag(TensorSpec(spec.name, spec.dtype, implied))}"
    fix += "; without it, trtdebug convert leaves those sizes dynamic" if implied else ", with the batch"
    return _finding("shape", spec.name, f"input {spec.name} has no shape, not even a number of axes", fix)
