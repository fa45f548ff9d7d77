"""Faults of an engine as a whole: unstable, stale, or built somewhere else."""

from __future__ import annotations

import math

from trtdebug.errors import SetupError
from trtdebug.judge.stability import Repeats
from trtdebug.report import Finding, TensorResult
from trtdebug.runners.tensorrt.plan import EngineFile


def nondeterminism_finding(repeats: Repeats, worst: TensorResult, command: str | None) -> Finding:
    """`command`, if there is one, looks for the layer."""
    evidence = (
        f"on one input, {repeats.differing} of {repeats.runs} back-to-back runs differ from the first, "
        f"starting with run {repeats.first_differing}, by up to {repeats.spread:.2g}; "
        f"rounding explains {worst.budget:.2g}"
    )
    fix = "this is a race inside the engine: try another TensorRT version or precision"
    if command:
        fix += f"; to find the layer:  {command}"
    details = {"runs": repeats.runs, "differing": repeats.differing, "spread": repeats.spread}
    return Finding("nondeterminism", "confirmed", worst.name, evidence, fix, details)


def stale_finding(
    file: EngineFile, worst: TensorResult, fresh: float, precision: str, command: str
) -> Finding:
    """For a deployed engine that fails where a fresh build passes, with an error of `fresh`."""
    evidence = (
        f"{file.path.name} is steadily wrong ({worst.problem}, error {worst.error:.2g}), "
        f"and a fresh {precision} build of the model passes with {fresh:.2g}: it was built from other weights"
    )
    if precision == "int8":
        evidence += ", or with other INT8 scales"
    certain = precision != "int8" and math.isfinite(worst.error)  # NaN can have many other causes
    fix = f"rebuild it, and key saved engines by the model's hash:  {command}"
    return Finding("weights", "confirmed" if certain else "suspected", worst.name, evidence, fix)


def version_finding(file: EngineFile, error: SetupError, command: str) -> Finding:
    evidence = f"{error.message}\nits header says {file.built_by}"
    return Finding("engine-version", "confirmed", file.path.name, evidence, f"rebuild it here:  {command}")
