"""Values that FP16 cannot hold: too large or too small, in activations or in weights."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Mapping

import numpy as np
from onnx import NodeProto

from trtdebug.causes.application.response import LOUD, PIXELS, Response
from trtdebug.causes.raising import Forecast, fewest_raised
from trtdebug.judge.metrics import comparable, difference, norm, relative_error
from trtdebug.judge.oracle import Expectation, Oracle
from trtdebug.model.cut import Cutter
from trtdebug.model.floats import FP16_MAX, FP16_SMALLEST_NORMAL, magnitude_outside_fp16
from trtdebug.model.graph import data_tensors, subgraphs
from trtdebug.model.model import Model
from trtdebug.model.precision import node_precisions, value_operands
from trtdebug.model.spec import Tensors
from trtdebug.report import Finding
from trtdebug.runners.onnx_runtime import OnnxRuntime
from trtdebug.runners.ranges import tensor_ranges
from trtdebug.text import count

# Another image can make a tensor this many times larger, so a repair leaves that much room.
_HEADROOM = 16.0
# How near the forecast must come to the observed outputs, as a share of their error, to have replayed it.
_REPLAYED = 0.25

_BRIGHTEST_PIXEL = 255


class RangeSurvey:
    """The largest magnitude of every tensor and weight that FP16 nodes touch."""

    def __init__(self, model: Model, samples: list[Tensors]) -> None:
        self.model = model
        self.data = data_tensors(model.graph)
        precisions = node_precisions(model, "fp16")
        self.nodes = [
            node
            for node in model.graph.node
            if precisions[node.name] == "fp16" and not self.data.isdisjoint(node.output)
        ]
        self.largest = {**tensor_ranges(model, samples), **self._weight_ranges()}

    def outside(self, name: str, headroom: float = 1.0) -> bool:
        return magnitude_outside_fp16(self.largest.get(name, 0.0), headroom)

    def nodes_outside(self, headroom: float = 1.0) -> list[str]:
        """The nodes that read or write a tensor outside FP16's range, or within `headroom` of its ends."""
        return [
            node.name for node in self.nodes if any(self.outside(name, headroom) for name in _touched(node))
        ]

    def ranked(self) -> list[str]:
        """Every FP16 node, the likeliest to need FP32 first."""
        everything = [node.name for node in self.nodes]
        return list(dict.fromkeys([*self.nodes_outside(), *self.nodes_outside(_HEADROOM), *everything]))

    def with_headroom(self, keep: list[str]) -> list[str]:
        """`keep` in running order, with the nodes after them that would read a value near the limit."""
        near: set[str] = set()
        kept = []
        for node in self.nodes:
            if node.name in keep or near.intersection(node.input):
                kept.append(node.name)
                near.update(name for name in node.output if self.largest.get(name, 0) * _HEADROOM > FP16_MAX)
        return kept

    def _weight_ranges(self) -> dict[str, float]:
        used = {name for node in self.nodes for name in value_operands(node)}
        weights = ((t.name, self.model.constant(t)) for t in self.model.graph.initializer if t.name in used)
        return {
            name: float(np.abs(values).max(initial=0, where=np.isfinite(values)))
            for name, values in weights
            if values.dtype.kind == "f"
        }


@dataclass
class _Site:
    """Where FP16's range is left, and the largest magnitude there.

    With no `tensor`, it lies in a branch or loop body of the node, where ranges are not measured.
    """

    node: str
    tensor: str
    largest: float

    @property
    def overflows(self) -> bool:
        return self.largest > FP16_MAX


def overflow_finding(forecast: Forecast, actual: Mapping[str, np.ndarray], command: str) -> Finding | None:
    """A finding if FP16's range alone makes the model fail. `command` is the `fix` command for this case."""
    expectation = forecast.expectations[0]
    replay = forecast.outputs()
    if not _fails_by_range(expectation, replay):
        return None
    survey = RangeSurvey(forecast.model, [expectation.feeds])
    fewest = fewest_raised(survey.ranked(), forecast.passes)
    site = _first_site(survey, fewest or survey.nodes_outside())
    if site is None:
        return None
    evidence = _evidence(survey, site, expectation.feeds)
    replayed = _is_replayed(site, expectation.outputs, actual, replay)
    if not replayed:
        evidence += "; emulating that breaks the outputs too, though not in the same way"
    keep = survey.with_headroom(fewest or [])
    if keep:
        fix = f"keep {count(len(keep), 'node')} in FP32:  {command}"
    else:
        fix = "give the tensor the type float32"
    details = {"node": site.node, "tensor": site.tensor, "largest": site.largest, "keep": keep}
    return Finding("overflow", "confirmed" if replayed else "suspected", site.node, evidence, fix, details)


def unscaled_input(
    model: Model, expectation: Expectation, overflow: Finding, known: Finding | None
) -> Finding | None:
    """The finding that takes the place of `overflow`, if that goes away once raw pixels are divided by 255.

    `known` is an earlier finding about the input's range, if there is one. It is then extended and returned.
    """
    oracle, feeds = Oracle(model), expectation.feeds
    for name, values in feeds.items():
        if values.dtype.kind != "f" or not PIXELS < np.abs(values).max(initial=0) <= _BRIGHTEST_PIXEL:
            continue
        # Many detectors are trained on raw pixels, and their first layer's outputs then have a usual size.
        too_large = values.min() >= 0 and (Response(oracle, feeds, name).spread(values) or 0) > LOUD
        if not known and not too_large:
            continue
        scaled = oracle.expect({**feeds, name: values / values.dtype.type(_BRIGHTEST_PIXEL)})
        if Forecast(model, "fp16", [scaled]).passes():
            span = f"it spans {values.min():.3g} to {values.max():.3g}, as raw pixels do"
            root = known or Finding("normalization", "suspected", name, span, "normalise it as in training")
            consequence = f"so {overflow.where} overflows: {overflow.evidence}"
            root.evidence += f"\n{consequence}; divided by 255, it does not"
            root.details["overflow"] = overflow.details
            return root
    return None


def _touched(node: NodeProto) -> list[str]:
    """The tensors that an FP16 node holds in FP16."""
    return [*value_operands(node), *node.output]


def _fails_by_range(expectation: Expectation, replay: Tensors) -> bool:
    """Whether the FP16 emulation fails, and not just as it does with no limit to its range."""
    if expectation.accepts(replay, "fp16"):
        return False
    unlimited = expectation.draws("fp16")
    if not unlimited:  # the user's tolerance has taken the place of the draws
        return True
    errors = _errors(expectation.outputs, replay)
    worst = max(errors, key=lambda name: errors[name])
    return not _same_fault(expectation.outputs[worst], unlimited[0][worst], replay[worst])


def _is_replayed(site: _Site, expected: Tensors, actual: Mapping[str, np.ndarray], replay: Tensors) -> bool:
    """Whether the emulation goes wrong as the candidate did, at the candidate's worst output."""
    errors = _errors(expected, {name: actual[name] for name in replay if name in actual})
    if not errors:
        return False
    worst = max(errors, key=lambda name: errors[name])
    # Kernels differ in what they make of an infinity: x / inf is 0 on a CPU, and NaN in some of TensorRT's.
    if site.overflows and math.isinf(errors[worst]):
        return True
    return _same_fault(expected[worst], actual[worst], replay[worst])


def _errors(expected: Tensors, actual: Tensors) -> dict[str, float]:
    return {name: relative_error(expected[name], actual[name]) for name in actual if name in expected}


def _same_fault(expected: np.ndarray, actual: np.ndarray, replay: np.ndarray) -> bool:
    """Whether `replay` goes wrong as `actual` does. Kernels differ in how far NaN spreads, so any will do."""
    broken = [math.isinf(relative_error(expected, values)) for values in (actual, replay)]
    if any(broken):
        return all(broken)
    _, actual_values = comparable(expected, actual)
    _, replay_values = comparable(expected, replay)
    return norm(actual_values - replay_values) <= _REPLAYED * norm(difference(expected, actual))


def _first_site(survey: RangeSurvey, suspects: list[str]) -> _Site | None:
    """Where the range is first left among the nodes named in `suspects`."""
    nodes = [node for node in survey.nodes if node.name in suspects]
    sites = [
        _Site(node.name, name, survey.largest[name])
        for node in nodes
        for name in _touched(node)
        if name in survey.largest
    ]
    outside = [site for site in sites if survey.outside(site.tensor)]
    if outside:  # an overflow goes before an underflow, which is often harmless
        return next((site for site in outside if site.overflows), outside[0])
    for node in nodes:
        if subgraphs(node):
            return _Site(node.name, "", math.inf)
    return sites[0] if sites else None  # only some of a tensor's values underflow


def _evidence(survey: RangeSurvey, site: _Site, feeds: Tensors) -> str:
    if not site.tensor:
        return "values in its branches or loop body leave FP16's range; with no limit to the range, it passes"
    too_large = f"reaches {site.largest:.2g} and FP16 ends at 65504"
    if site.tensor not in survey.data:
        too_small = f"is at most {site.largest:.2g}; FP16 loses bits below 6e-5 and is 0 below 6e-8"
        return f"its constant {site.tensor} {too_large if site.overflows else too_small}"
    if site.tensor in feeds:
        subject, values = f"its input {site.tensor}", feeds[site.tensor]
    else:
        up_to_site = Cutter(survey.model).part({}, [site.tensor])
        subject, values = "it", OnnxRuntime(up_to_site).run(feeds)[site.tensor]
    sizes = np.abs(values)
    if site.overflows:
        return f"{subject} {too_large}; {_percent(sizes > FP16_MAX)} of its values become inf"
    share = _percent((sizes > 0) & (sizes < FP16_SMALLEST_NORMAL))
    return (
        f"{subject} underflows: {share} of its values are below 6e-5, "
        "where FP16 loses bits; it is 0 below 6e-8"
    )


def _percent(mask: np.ndarray) -> str:
    """The share of `mask` that is true."""
    percent = 100 * float(mask.mean())
    digits = 2 if percent < 99.5 else 3  # two would print 100 as 1e+02
    return f"{percent:.{digits}g}%"
