"""Transposes between a UFF graph's NHWC tensors and the CHW buffers of its engine, and of their dumps."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Sequence

import numpy as np

from trtdebug.model.model import Model
from trtdebug.model.spec import TensorSpec

RULE = "a UFF engine takes and returns CHW although its graph is NHWC"


class Planar:
    """Moves tensors between the graph's layout and the engine's. For other formats, nothing changes."""

    def __init__(self, model: Model | None) -> None:
        self.names: set[str] = set()
        if model is not None and model.format == "uff":
            self.names.update(json.loads(model.metadata["trtdebug.channels_last"]))

    def specs(self, specs: Sequence[TensorSpec]) -> list[TensorSpec]:
        """The graph's inputs or outputs as the engine declares them."""
        return [self._engine_spec(spec) for spec in specs]

    def to_engine(self, name: str, values: np.ndarray) -> np.ndarray:
        return values.transpose(0, 3, 1, 2) if name in self.names and values.ndim == 4 else values

    def to_graph(self, spec: TensorSpec, values: np.ndarray) -> np.ndarray:
        """Values that already have the graph's shape are left alone."""
        if spec.name not in self.names or values.ndim != 4 or spec.accepts(values.shape):
            return values
        moved = values.transpose(0, 2, 3, 1)
        return moved if spec.accepts(moved.shape) else values

    def _engine_spec(self, spec: TensorSpec) -> TensorSpec:
        if spec.name not in self.names or spec.shape is None or len(spec.shape) != 4:
            return spec
        batch, height, width, channels = spec.shape
        return replace(spec, shape=(batch, channels, height, width))
