"""Ranks the usual recipes by how well the model responds to each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping, Sequence

import numpy as np

from trtdebug.causes.application.response import PIXELS, Misfit, Response
from trtdebug.judge.oracle import Oracle
from trtdebug.model.spec import Tensors
from trtdebug.preprocess.recipe import Recipe


@dataclass(frozen=True)
class Ranked:
    """`score` is the top probability of a classifier, and for other models how steady the output is."""

    recipe: Recipe
    score: float
    remark: str
    outputs: Tensors


def rank_recipes(
    oracle: Oracle, feeds: Tensors, name: str, tensors: Mapping[Recipe, np.ndarray]
) -> Sequence[Ranked]:
    """The recipes that made `tensors`, the one that the model responds to best first."""
    response = Response(oracle, feeds, name)
    # Recipes fall into two ranges, and a verdict on one holds for the others of its range.
    misfits: dict[bool, Misfit | None] = {}
    scored = []
    for recipe, tensor in tensors.items():
        large = bool(np.abs(tensor).max() > PIXELS)
        if large not in misfits or (large and not misfits[large]):
            misfits[large] = response.misfit(tensor)
        outputs = response.outputs(tensor)
        score = response.confidence(outputs)
        score = 1 - response.contrast_effect(tensor) if score is None else score
        scored.append((recipe, score if np.isfinite(score) else 0.0, large, outputs))
    remarks = {
        large: f"the range looks too {'large' if large else 'small'}" if misfit else ""
        for large, misfit in misfits.items()
    }
    ranked = [Ranked(recipe, score, remarks[large], outputs) for recipe, score, large, outputs in scored]
    return sorted(ranked, key=lambda entry: (bool(entry.remark), -round(entry.score, 2)))
