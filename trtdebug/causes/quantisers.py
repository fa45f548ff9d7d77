"""QuantizeLinear nodes whose scale does not fit their tensor, in a quantised copy of a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping, Sequence

import numpy as np

from trtdebug.causes.raising import fewest_raised
from trtdebug.judge.oracle import Expectation
from trtdebug.model.graph import data_tensors, initializers
from trtdebug.model.model import Model
from trtdebug.model.names import Names
from trtdebug.report import Finding
from trtdebug.runners.onnx_runtime import OnnxRuntime
from trtdebug.runners.ranges import tensor_ranges
from trtdebug.text import count, listing

# Calibration methods clip outliers and leave headroom by less than this.
_FAR = 2.0


@dataclass
class _Quantiser:
    """`covered` is the largest magnitude that the node's integers can stand for, and `real` its tensor's."""

    node: str
    scale: np.ndarray
    covered: float
    real: float

    @property
    def misfit(self) -> float:
        return max(self.covered / self.real, self.real / self.covered)


def quantiser_finding(original: Model, quantised: Model, expectation: Expectation) -> Finding | None:
    """A finding if `quantised` fails, and passes once a few of its scales are made to fit their tensors."""
    # In the quantised model, one wrong scale distorts the ranges after it.
    ranges = {**tensor_ranges(quantised, [expectation.feeds]), **tensor_ranges(original, [expectation.feeds])}
    suspects = {q.node: q for q in _quantisers(quantised, ranges) if q.misfit > _FAR}
    if not suspects:
        return None

    def passes(nodes: Sequence[str]) -> bool:
        refitted = _refitted(quantised, [suspects[node] for node in nodes])
        return expectation.accepts(OnnxRuntime(refitted).run(expectation.feeds), "int8")

    needed = fewest_raised(sorted(suspects, key=lambda node: -suspects[node].misfit), passes)
    if not needed:
        return None
    first, *others = (quantiser for node, quantiser in suspects.items() if node in needed)
    evidence = (
        f"its scale covers the range {first.covered:.3g}, and its input really reaches {first.real:.3g}"
    )
    if others:
        evidence += f"; {listing([other.node for other in others], 3)} do not fit either"
    evidence += f"; with {count(len(needed), 'scale')} refitted, the model passes"
    fix = "quantise again, calibrating on real inputs with the recipe that the application uses"
    details = {
        "node": first.node,
        "nodes": needed,
        "calibrated_range": first.covered,
        "real_range": first.real,
    }
    return Finding("calibration", "confirmed", first.node, evidence, fix, details)


def _quantisers(model: Model, ranges: Mapping[str, float]) -> list[_Quantiser]:
    """Those that turn an activation into integers with one constant scale, in running order.

    A scale is handed on through nodes such as MaxPool. Of those that share one, the fullest stands for all.
    """
    constants, data = initializers(model.graph), data_tensors(model.graph)
    found: dict[bytes, _Quantiser] = {}
    for node in model.graph.node:
        settings = [constants.get(name) for name in node.input[1:] if name]
        if node.op_type != "QuantizeLinear" or node.input[0] not in data or None in settings:
            continue
        # With no zero point, the integers are unsigned.
        scale, zero, *_ = *(model.constant(tensor) for tensor in settings if tensor), np.zeros((), np.uint8)
        real = ranges.get(node.input[0], 0.0)
        if scale.size == 1 and zero.dtype.kind in "iu" and scale.item() > 0 and 0 < real < np.inf:
            integers = np.iinfo(zero.dtype)
            steps = max(integers.max - zero.item(), zero.item() - integers.min)
            quantiser = _Quantiser(node.name, scale, steps * scale.item(), real)
            earlier = found.setdefault(scale.tobytes(), quantiser)
            found[scale.tobytes()] = max(earlier, quantiser, key=lambda q: q.real / q.covered)
    return list(found.values())


def _refitted(model: Model, quantisers: Sequence[_Quantiser]) -> Model:
    """A copy in which these scales, wherever they are used, cover the real range."""
    model = model.copy()
    names, constants = Names(model.graph), initializers(model.graph)
    refits = {}
    for quantiser in quantisers:
        values = np.asarray(quantiser.scale * (quantiser.real / quantiser.covered), quantiser.scale.dtype)
        name = model.add_constant(names.fresh(f"{quantiser.node}/scale"), values)
        refits[quantiser.scale.tobytes()] = name
    for node in model.graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and node.input[1] in constants:
            node.input[1] = refits.get(model.constant(constants[node.input[1]]).tobytes(), node.input[1])
    return model
