"""Small samples of a model's outputs, so that hundreds of replays can be kept and compared."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from trtdebug.causes.application.read_back import ReadBack
from trtdebug.causes.application.tensor.values import softmax_axis
from trtdebug.model.spec import Tensors

_VALUES = 4096  # over all outputs
_FEWEST_VALUES = 64  # of one output
_SMALLEST_PROBABILITY = 1e-6  # FP16 keeps nothing of a smaller one
_SMALLEST_SIZE = 1e-4  # FP16 loses digits below this
_LEVEL_WEIGHT = 0.5  # of an output's mean and size, against its pattern


class Sketcher:
    """A sketch is one vector, with the values at fixed places of each output in `actual`."""

    def __init__(self, expected: Tensors, actual: Tensors) -> None:
        self._shapes = {name: values.shape for name, values in actual.items() if values.size}
        share, rng = max(_VALUES // max(len(self._shapes), 1), _FEWEST_VALUES), np.random.default_rng(0)
        self._places = {
            name: np.sort(rng.choice(actual[name].size, min(share, actual[name].size), replace=False))
            for name in self._shapes
        }
        self._lengths = np.array([len(places) for places in self._places.values()])
        self._starts = np.cumsum(self._lengths) - self._lengths
        # A confident softmax hides all but one value, and its logarithm shows the rest.
        self._logarithmic = {
            name
            for name in self._shapes
            if softmax_axis(expected[name]) is not None or softmax_axis(actual[name]) is not None
        }
        right = self.sketch(expected)
        sizes = np.sqrt(self._means(np.square(right, dtype=np.float64))) if right is not None else np.ones(1)
        # An output that a fault has all but silenced holds mostly rounding, which must not be magnified.
        self._least_sizes = np.where(sizes > 0, np.minimum(sizes, _SMALLEST_SIZE), 1)
        self.size = int(self._lengths.sum())

    def sketch(self, outputs: Tensors, read_back: ReadBack | None = None) -> np.ndarray | None:
        """None if an output has another shape, or values that are no numbers."""
        parts = []
        for name, places in self._places.items():
            if outputs[name].shape != self._shapes[name]:
                return None
            values = read_back.changed(name, outputs[name]) if read_back else outputs[name]
            part = values.reshape(-1)[places].astype(np.float32)
            parts.append(np.log(np.abs(part) + _SMALLEST_PROBABILITY) if name in self._logarithmic else part)
        sketch = np.concatenate(parts)
        return sketch if np.isfinite(sketch).all() else None

    def distance(self, observed: np.ndarray, sketch: np.ndarray) -> float:
        """The relative error of each output, averaged."""
        observed = observed.astype(np.float64)
        sizes = np.maximum(np.sqrt(self._means(observed**2)), self._least_sizes)
        return float(np.mean(np.sqrt(self._means((observed - sketch) ** 2)) / sizes))

    def features(self, sketches: Sequence[np.ndarray]) -> np.ndarray:
        """A row for each sketch, with each output's pattern apart from its size and mean.

        A wrong range can make an output thousands of times larger, which would drown every other fault.
        """
        values = np.array(sketches, np.float64)
        means = self._means(values)
        values -= np.repeat(means, self._lengths, axis=1)
        spreads = np.maximum(np.sqrt(self._means(values**2)), self._least_sizes)
        values /= np.repeat(spreads * np.sqrt(self._lengths), self._lengths, axis=1)
        levels = np.hstack([np.log(spreads) / 3, means / (np.abs(means) + spreads)])
        return np.hstack([values, _LEVEL_WEIGHT * levels]).astype(np.float32)

    def _means(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._starts, axis=-1) / self._lengths
