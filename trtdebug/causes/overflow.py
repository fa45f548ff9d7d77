"""Values that FP16 cannot hold: too large or too small, in activations or in weights."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Mapping

import numpy as np

from trtdebug.causes.fp16_range import RangeSurvey, held_in_fp16
from trtdebug.causes.raising import Forecast, fewest_raised
from trtdebug.judge.metrics import comparable, difference, norm, relative_error
from trtdebug.judge.oracle import Expectation
from trtdebug.model.cut import Cutter
from trtdebug.model.floats import FP16_MAX, FP16_SMALLEST_NORMAL
from trtdebug.model.graph import subgraphs
from trtdebug.model.model import Model
from trtdebug.model.spec import Tensors
from trtdebug.report import Finding
from trtdebug.runners.emulated import Emulated
from trtdebug.runners.onnx_runtime import OnnxRuntime
from trtdebug.text import count

# How near the forecast must come to the observed outputs, as a share of their error, to have replayed it.
_REPLAYED = 0.25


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
    if not _fails_by_range(forecast.model, expectation, replay):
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


def _fails_by_range(model: Model, expectation: Expectation, replay: Tensors) -> bool:
    """Whether the FP16 emulation fails, and not just as it does with no limit to its range."""
    if expectation.accepts(replay, "fp16"):
        return False
    unlimited = Emulated(model, "fp16", ranged=False).run(expectation.feeds)
    if expectation.accepts(unlimited, "fp16"):
        return True
    errors = _errors(expectation.outputs, replay)
    worst = max(errors, key=lambda name: errors[name])
    return not _same_fault(expectation.outputs[worst], unlimited[worst], replay[worst])


def _is_replayed(site: _Site, expected: Tensors, actual: Mapping[str, np.ndarray], replay: Tensors) -> bool:
    """Whether the emulation goes wrong as the candidate did, at the candidate's worst output."""
    errors = _errors(expected, {name: actual[name] for name in replay if name in actual})
    if not errors:
        return False
    worst = max(errors, key=lambda name: errors[name])
    # Kernels differ in what they make of an infinity: x / inf is 0 on a CPU, and NaN in some of TensorRT's.
    if site.overflows and math.isinf(errors[worst]) and actual[worst].shape == expected[worst].shape:
        return True
    return _same_fault(expected[worst], actual[worst], replay[worst])


def _errors(expected: Tensors, actual: Tensors) -> dict[str, float]:
    return {name: relative_error(expected[name], actual[name]) for name in actual if name in expected}


def _same_fault(expected: np.ndarray, actual: np.ndarray, replay: np.ndarray) -> bool:
    """Whether `replay` goes wrong as `actual` does. Kernels differ in how far NaN spreads, so any will do."""
    if not expected.shape == actual.shape == replay.shape:  # as after NonZero or NMS
        return abs(actual.size - replay.size) < _REPLAYED * abs(actual.size - expected.size)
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
        for name in held_in_fp16(node)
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
