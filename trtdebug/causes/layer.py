"""Layers that give a wrong result on the right input."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np
from onnx import NodeProto

from trtdebug.judge.metrics import norm, relative_error
from trtdebug.model.graph import initializers
from trtdebug.model.model import Model
from trtdebug.model.precision import PRODUCTS
from trtdebug.report import Finding, LayerResult
from trtdebug.text import listing, shape_text

_MOST_FINDINGS = 8
# When this many of the layers with weights are wrong, and this share of them, the checkpoint is another.
_CHECKPOINT_LAYERS = 4
_CHECKPOINT_SHARE = 0.6
# A change in a weight is named if it is at least this share of the layer's budget.
_NOTABLE_CHANGE = 0.25
# It is called a multiplication if a single factor leaves less than this share of it unexplained.
_GAIN_RESIDUE = 0.1


def layer_findings(
    layers: Sequence[LayerResult], model: Model, other: Model | None, fix: str
) -> list[Finding]:
    """A finding for each layer that is wrong on its own inputs, or for the worst of them if there are many.

    `other` is the model that was judged, if not `model` itself.
    """
    # A layer with several outputs has a result for each, and counts once.
    faulty = list({layer.nodes[0]: layer for layer in layers if not layer.ok}.values())
    checkpoint = None if other is None else _checkpoint_finding(faulty, model)
    if checkpoint:
        return [checkpoint]
    worst = sorted(faulty, key=lambda layer: -layer.error / layer.budget)[:_MOST_FINDINGS]
    return [_finding(layer, model, other, fix) for layer in faulty if layer in worst]


def _checkpoint_finding(faulty: Sequence[LayerResult], model: Model) -> Finding | None:
    weighted = {node.name for node in model.graph.node if node.op_type in PRODUCTS}
    changed = [layer.nodes[0] for layer in faulty if layer.nodes[0] in weighted]
    if len(changed) < max(_CHECKPOINT_LAYERS, _CHECKPOINT_SHARE * len(weighted)):
        return None
    evidence = f"{len(changed)} of {len(weighted)} layers with weights give another result on the same input"
    return Finding("weights", "confirmed", changed[0], evidence, "export both from one checkpoint")


def _finding(layer: LayerResult, model: Model, other: Model | None, fix: str) -> Finding:
    node, *fused = layer.nodes
    subject = f"it (with {listing(fused, 3)})" if fused else "it"
    if math.isfinite(layer.error):
        problem = f"is off by {layer.error:.2g}"
    else:
        problem = "gives NaN, inf or another shape"
    evidence = (
        f"on the same inputs as the reference, {subject} {problem}; rounding explains {layer.budget:.2g}"
    )
    change = None if other is None else _change_in_layer(layer, model, other)
    if change:
        evidence += f"\n{change}"
        fix = "find the export or edit step that changed this node"
    details = {"node": node, "nodes": layer.nodes, "tensor": layer.tensor, "error": layer.error}
    return Finding("layer", "confirmed", node, evidence, fix, details)


def _change_in_layer(layer: LayerResult, model: Model, other: Model) -> str | None:
    """The first way in which the two files differ at this layer, among the nodes that both have."""
    twins = {node.name: node for node in other.graph.node}
    constants, other_constants = initializers(model.graph), initializers(other.graph)

    def changed_weight(node: NodeProto, twin: NodeProto) -> str | None:
        for name, twin_name in zip(node.input, twin.input):
            if name in constants and twin_name in other_constants:
                expected, actual = model.constant(constants[name]), other.constant(other_constants[twin_name])
                change = _changed_values(expected, actual, layer.budget)
                if change:
                    return f"has {name} {change}"
        return None

    for node in model.graph.node:
        if node.name in layer.nodes and node.name in twins:
            change = _changed_operator(node, twins[node.name]) or changed_weight(node, twins[node.name])
            if change:
                return f"in {other.path.name}, {node.name} {change}"
    return None


def _changed_operator(node: NodeProto, twin: NodeProto) -> str | None:
    if twin.op_type != node.op_type:
        return f"is {twin.op_type}, not {node.op_type}"
    for attribute in (*node.attribute, *twin.attribute):
        if attribute not in node.attribute or attribute not in twin.attribute:
            return f"has another {attribute.name}"
    return None


def _changed_values(expected: np.ndarray, actual: np.ndarray, budget: float) -> str | None:
    if actual.shape != expected.shape:
        return f"as {shape_text(actual.shape)}, not {shape_text(expected.shape)}"
    error = relative_error(expected, actual)
    if error <= _NOTABLE_CHANGE * budget:
        return None
    if math.isfinite(error) and norm(expected):
        gain = float(np.vdot(expected.astype(float), actual.astype(float))) / norm(expected) ** 2
        if relative_error(expected * gain, actual) < _GAIN_RESIDUE * error:
            return f"multiplied by {gain:.4g}"
    return f"changed by {error:.2g}"
