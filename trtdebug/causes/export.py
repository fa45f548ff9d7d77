"""Faults from before TensorRT: an export that differs from its framework, or is in training mode."""

from __future__ import annotations

from typing import Sequence

import numpy as np
from onnx import NodeProto

from trtdebug.judge.budget import FLOOR
from trtdebug.judge.metrics import relative_error
from trtdebug.judge.oracle import Expectation
from trtdebug.model.graph import all_nodes, attribute
from trtdebug.model.model import Model
from trtdebug.model.spec import Tensors
from trtdebug.report import Finding, TensorResult
from trtdebug.runners.onnx_runtime import OnnxRuntime
from trtdebug.runners.source import Source

_EVAL = "call model.eval() before running it and before exporting it"
_BATCH_NORM = "BatchNormalization"
_IN_TRAINING = {
    "Dropout": "this Dropout was exported in training mode, so it drops other values on each run",
    _BATCH_NORM: "this batch norm was exported in training mode, so it uses each batch's own statistics",
}
_RANDOM = "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial".split()
_EXPORT_AGAIN = (
    "export again: look for in-place writes to slices, Python branches on values, and shapes fixed by tracing"
)


def hidden_training_finding(model: Model, expectation: Expectation) -> Finding | None:
    """For outputs that pass: a random result widens its own budget, so its passing proves nothing."""
    finding = training_nodes_finding(model, expectation.feeds)
    if finding is None or not expectation.replayable:
        return None
    if any(node.name == finding.where and node.op_type == _BATCH_NORM for node in all_nodes(model.graph)):
        return finding
    runtime = OnnxRuntime(model)
    first, _, third = (runtime.run(expectation.feeds) for _ in range(3))  # seeds 0 and 1 give the same draws
    spread = max(relative_error(first[name], third[name]) for name in first)
    if spread <= FLOOR["fp32"]:  # noise that is scaled to nothing, or lies in a branch not taken
        return None
    finding.certainty = "confirmed"
    finding.evidence += f"; two runs of the model itself on one input differ by {spread:.2g}"
    return finding


def training_nodes_finding(model: Model, feeds: Tensors) -> Finding | None:
    """A node that makes the graph's own result random, or depend on the batch."""
    for node in all_nodes(model.graph):
        if node.op_type in _RANDOM:
            evidence = f"this {node.op_type} draws other numbers in each runtime, so no two results can agree"
            fix = f"{_EVAL}, or make the noise an input"
            return Finding("training-mode", "suspected", node.name, evidence, fix)
        if node.op_type in _IN_TRAINING and _is_training(model, node, feeds):
            evidence = _IN_TRAINING[node.op_type]
            return Finding("training-mode", "suspected", node.name, evidence, _EVAL, {"node": node.name})
    return None


def _is_training(model: Model, node: NodeProto, feeds: Tensors) -> bool:
    if node.op_type == _BATCH_NORM:
        # Before opset 14, the sign of training is that the node also gives its statistics.
        gives_statistics = any(node.output[1:]) and not attribute(node, "is_test")
        return bool(attribute(node, "training_mode", gives_statistics))
    switch = node.input[2] if len(node.input) > 2 else ""
    constant = next((tensor for tensor in model.graph.initializer if tensor.name == switch), None)
    return bool(np.any(feeds.get(switch, False) if constant is None else model.constant(constant)))


def export_finding(
    source: Source | None, given: Tensors, onnx: Expectation, failed: Sequence[TensorResult]
) -> Finding:
    """Why the framework's outputs, `given`, are not ONNX Runtime's.

    A recording has no `source` to run again.
    """
    worst = max(failed, key=lambda result: result.error)
    gap = (
        f"ONNX Runtime and the reference differ before TensorRT is involved ({worst.problem}, error "
        f"{worst.error:.2g})"
    )
    if source is None:
        fix = f"{_EXPORT_AGAIN}; and check that the recording was made from these inputs"
        return Finding("export", "suspected", worst.name, gap, fix)
    again = source.run(onnx.feeds)
    spread = max(relative_error(given[name], again[name]) for name in given)
    if spread > worst.budget:
        evidence = f"the reference is the faulty side: two of its runs on one input differ by {spread:.2g}"
        return Finding("training-mode", "confirmed", worst.name, evidence, _EVAL)
    evaluated = source.run_in_eval_mode(onnx.feeds)
    if evaluated is not None and onnx.accepts(evaluated, "fp32"):
        evidence = f"{gap}; after eval() the reference agrees with the ONNX model"
        return Finding("training-mode", "confirmed", worst.name, evidence, _EVAL)
    statistic = source.changed_statistic
    if statistic:  # a traced or exported graph keeps its mode, whatever eval() says
        evidence = f"{gap}; the reference is in training mode: running it changes its {statistic}"
        return Finding("training-mode", "suspected", worst.name, evidence, _EVAL)
    return Finding("export", "confirmed", worst.name, gap, _EXPORT_AGAIN)
