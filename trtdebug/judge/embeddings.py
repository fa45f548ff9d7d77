"""Embeddings: which output holds them, and the cosine between both sides'."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import ClassVar, Mapping

import numpy as np

from trtdebug.judge.task import Agreement, Hints, usable
from trtdebug.report import Report

_NAMED = re.compile("embed|feat|pool|hidden|descriptor|vector", re.IGNORECASE)
_USUAL_WIDTHS = (128, 192, 256, 384, 512, 576, 768, 960, 1024, 1280, 1536, 2048, 4096)
# A shorter vector of length 1 is more likely a direction or a rotation.
_LEAST_WIDTH = 8


@dataclass
class Encoder:
    """Each picture has one vector of `width`, or one for each token."""

    name: ClassVar[str] = "embed"
    output: str
    width: int

    def agreement(self, expected: Mapping[str, np.ndarray], actual: Mapping[str, np.ndarray]) -> Agreement:
        """The cosine of each picture's worst vector."""
        want = self._vectors(expected[self.output])
        if not usable(actual, self.output, expected[self.output].shape):
            return {"cosine": np.zeros(len(want))}
        got = self._vectors(actual[self.output])
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            cosine = (want * got).sum(axis=2) / (np.linalg.norm(want, axis=2) * np.linalg.norm(got, axis=2))
        cosine = np.where((want == got).all(axis=2), 1.0, np.nan_to_num(cosine))
        return {"cosine": np.minimum(cosine.min(axis=1), 1.0)}

    def show(self, outputs: Mapping[str, np.ndarray], side: str, report: Report) -> None:
        """A vector has nothing to show but its agreement."""

    def answer(self, outputs: Mapping[str, np.ndarray], slot: int) -> str:
        vectors = self._vectors(outputs[self.output])[slot]
        tokens = f"{len(vectors)} x " if len(vectors) > 1 else ""
        return f"{tokens}{self.width} values, of length {np.linalg.norm(vectors, axis=1).mean():.4g}"

    def _vectors(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(1 if values.ndim == 1 else len(values), -1, self.width).astype(np.float64)


def find_encoder(outputs: Mapping[str, np.ndarray], hints: Hints) -> Encoder | None:
    """The shortest output is preferred, as a pooled vector is to its tokens."""
    for name, values in sorted(outputs.items(), key=lambda item: (not _NAMED.search(item[0]), item[1].size)):
        sides = [n for n in values.shape[values.ndim > 1 :] if n > 1]
        if values.dtype.kind != "f" or not sides or not values.size:
            continue
        width = sides[-1] if values.ndim <= 3 else int(np.prod(sides))
        vectors = len(sides) == 1 or (values.ndim == 3 and _NAMED.search(name))
        if hints.task == "embed" or (vectors and _are_embeddings(name, values, width, len(outputs) == 1)):
            return Encoder(name, width)
    return None


def _are_embeddings(name: str, values: np.ndarray, width: int, only_output: bool) -> bool:
    if _NAMED.search(name) or (only_output and width in _USUAL_WIDTHS):
        return True
    lengths = np.linalg.norm(values.reshape(-1, width), axis=1)
    return width >= _LEAST_WIDTH and bool(np.abs(lengths - 1).max() < 0.01)
