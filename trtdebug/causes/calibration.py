"""INT8 scales that do not fit the model or the data."""

from __future__ import annotations

import math
from typing import Mapping

from onnx import TensorProto

from trtdebug.causes.raising import Forecast
from trtdebug.model.graph import data_tensors
from trtdebug.model.int8 import TOP, quantised_inputs
from trtdebug.model.model import Model
from trtdebug.model.precision import FLOATS, element_types
from trtdebug.report import Finding
from trtdebug.runners.ranges import tensor_ranges

_RECALIBRATE = (
    "calibrate again on real images with the same recipe: --calibrate FOLDER --calibration-cache NEW"
)
# Calibration sets and methods move a range by less than this. Other preprocessing moves it by more.
_FAR = 3.0


def unusable_scales(model: Model, scales: Mapping[str, float], origin: str) -> Finding | None:
    """A finding if most scales are missing or one is no positive number. `origin` names their file."""
    needed = _tensors_needing_scales(model)
    missing = [name for name in needed if name not in scales]
    if len(missing) > len(needed) / 2:
        share = f"{len(missing)} of the {len(needed)} tensors that need one"
        evidence = f"{origin}: it has no scale for {share}: it is for another graph"
        return Finding("calibration", "confirmed", missing[0], evidence, _RECALIBRATE)
    for name in needed:
        if name in scales and not 0 < scales[name] < math.inf:
            evidence = f"{origin} gives it the scale {scales[name]}"
            return Finding("calibration", "confirmed", name, evidence, _RECALIBRATE)
    return None


def calibration_finding(forecast: Forecast, origin: str) -> Finding | None:
    """A finding if the model fails with the forecast's scales, and does much better with its own ranges."""
    expectation, scales = forecast.expectations[0], forecast.scales or {}
    # A result's noise is the error with scales from the tensors' own ranges.
    failed = [result for result in expectation.judge(forecast.outputs(), "int8") if not result.ok]
    if not any(result.error > _FAR * result.details["noise"] for result in failed):
        return None
    unusable = unusable_scales(forecast.model, scales, origin)
    if unusable:
        return unusable
    ranges = tensor_ranges(forecast.model, [expectation.feeds])
    misfits = _misfits(scales, ranges)
    if not misfits:
        return None
    far_inputs = [name for name in expectation.feeds if misfits.get(name, 1) > _FAR]
    where = far_inputs[0] if far_inputs else max(misfits, key=lambda name: misfits[name])
    calibrated, real = TOP * scales[where], ranges[where]
    worst = max(failed, key=lambda result: result.error)
    evidence = f"{origin} gives it the range {calibrated:.3g}, and it really reaches {real:.3g}"
    if far_inputs:
        evidence += ": the scales were made with other preprocessing"
    evidence += (
        f"; emulating these scales gives an error of {worst.error:.2g}, "
        f"and the tensors' own ranges {worst.details['noise']:.2g}"
    )
    details = {"calibrated_range": calibrated, "real_range": real}
    return Finding("calibration", "confirmed", where, evidence, _RECALIBRATE, details)


def _tensors_needing_scales(model: Model) -> list[str]:
    """The float activations that an INT8 node reads, in running order."""
    data, types = data_tensors(model.graph), element_types(model)
    int8_inputs = quantised_inputs(model.graph, data)
    read = [node.input[position] for node in model.graph.node for position in int8_inputs.get(node.name, [])]
    activations = [name for name in dict.fromkeys(read) if name in data]
    return [name for name in activations if types.get(name, TensorProto.FLOAT) in FLOATS]


def _misfits(scales: Mapping[str, float], ranges: Mapping[str, float]) -> dict[str, float]:
    """How many times too wide or too narrow each tensor's calibrated range is."""
    ratios = {name: TOP * scales.get(name, 0) / largest for name, largest in ranges.items() if largest > 0}
    return {name: max(ratio, 1 / ratio) for name, ratio in ratios.items() if ratio > 0}
