"""A tensor's type, shape, range and mean, for the JSON and for a table."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from trtdebug.text import shape_text

STATISTICS_HEADER = ["type", "shape", "min", "max", "mean", ""]


def statistics(values: np.ndarray) -> dict[str, Any]:
    """The range and mean are those of the finite values."""
    is_finite = np.isfinite(values)
    finite = values if is_finite.all() else values[is_finite]  # indexing would copy a large tensor
    return {
        "dtype": str(values.dtype),
        "shape": values.shape,
        "min": float(finite.min()) if finite.size else math.nan,
        "max": float(finite.max()) if finite.size else math.nan,
        "mean": float(finite.mean(dtype=float)) if finite.size else math.nan,
        "not_finite": values.size - finite.size,
    }


def statistics_cells(facts: dict[str, Any]) -> list[str]:
    """The result of `statistics` as a row under STATISTICS_HEADER."""
    figures = [f"{facts[key]:.4g}" for key in ("min", "max", "mean")]
    remark = f"{facts['not_finite']} NaN or inf" if facts["not_finite"] else ""
    return [facts["dtype"], shape_text(facts["shape"]), *figures, remark]
