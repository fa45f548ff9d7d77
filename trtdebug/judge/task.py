"""What a model's outputs decide, and how far two sets of them agree on it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Dict, Mapping, Protocol, Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.report import Report

TASKS = ("auto", "classify", "detect", "segment", "embed", "none")

# Rounding can put a probability a little over 1.
MOST_PROBABLE = 1.001

# For each measure, a value for each picture in the batch, or NaN. The task's main measure comes first.
Agreement = Dict[str, np.ndarray]


@dataclass(frozen=True)
class Hints:
    """`--task`, and the class names."""

    task: str | None = None
    labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        task = str(self.task or "auto").strip().lower()
        if task not in TASKS:
            raise InputError(f"there is no task called {self.task}", f"choose from {', '.join(TASKS)}")
        object.__setattr__(self, "task", task)


class Task(Protocol):
    @property
    def name(self) -> str:
        """One of TASKS."""

    def agreement(self, expected: Mapping[str, np.ndarray], actual: Mapping[str, np.ndarray]) -> Agreement:
        """An output that is missing, misshapen or NaN agrees on nothing."""

    def show(self, outputs: Mapping[str, np.ndarray], side: str, report: Report) -> None:
        """Put the answer for the first picture in the report, as that of `side`."""

    def answer(self, outputs: Mapping[str, np.ndarray], slot: int) -> str:
        """The answer for one picture, in a few words."""


def usable(outputs: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...]) -> bool:
    return name in outputs and outputs[name].shape == shape and not np.isnan(outputs[name]).any()


def are_probabilities(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and values.max() <= MOST_PROBABLE)


def class_name(labels: Sequence[str], index: int, classes: int | None = None) -> str:
    """Some models put a background class before the labelled ones."""
    if labels and classes == len(labels) + 1:
        return labels[index - 1] if index else "background"
    return labels[index] if 0 <= index < len(labels) and classes in (None, len(labels)) else ""
