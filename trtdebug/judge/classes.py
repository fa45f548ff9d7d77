"""Classifiers: which output holds the class scores, the top classes, and the agreement on them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import ClassVar, Mapping, Sequence

import numpy as np

from trtdebug.judge.task import Agreement, Hints, are_probabilities, class_name, usable
from trtdebug.judge.tensor import ROUNDING
from trtdebug.report import Prediction, Report, TensorResult

# The lead in probability from which a top class is no near tie.
CLEAR_LEAD = 0.2

_NAMED = re.compile("logit|prob|class|softmax", re.IGNORECASE)
_IMAGENET = (1000, 1001)


@dataclass
class Classifier:
    """Unless it is `sure` that the output holds class scores, they are shown and never judged."""

    name: ClassVar[str] = "classify"
    output: str
    shape: tuple[int, ...]
    labels: Sequence[str]
    sure: bool

    def agreement(self, expected: Mapping[str, np.ndarray], actual: Mapping[str, np.ndarray]) -> Agreement:
        want = _best_first(expected[self.output])
        fine = usable(actual, self.output, self.shape)
        got = _best_first(actual[self.output]) if fine else np.full_like(want, -1)
        agreement = {"top1": (want[:, 0] == got[:, 0]).astype(float)}
        if _rows(expected[self.output]).shape[1] > 5:
            agreement["top5"] = (want[:, :, None] == got[:, None]).any(axis=2).mean(axis=1)
        return agreement

    def show(self, outputs: Mapping[str, np.ndarray], side: str, report: Report) -> None:
        if usable(outputs, self.output, self.shape):
            report.predictions[side] = top_classes(outputs[self.output], self.labels)

    def answer(self, outputs: Mapping[str, np.ndarray], slot: int) -> str:
        best = top_classes(outputs[self.output], self.labels, slot, 1)
        return f"{best[0].score:.3f}  {best[0].label or f'class {best[0].index}'}" if best else "no number"


def find_classifier(outputs: Mapping[str, np.ndarray], hints: Hints, sure: bool) -> Classifier | None:
    name = _sure_output(outputs, hints) if sure else scores_output(outputs, hints.labels)
    return None if name is None else Classifier(name, outputs[name].shape, hints.labels, sure)


def _is_scores(values: np.ndarray) -> bool:
    """Whether a tensor has the shape of class scores: one row for each picture, and axes of size 1."""
    rows = values.reshape(1, -1) if values.ndim == 1 else values
    return values.dtype.kind == "f" and values.size > 0 and sum(n > 1 for n in rows.shape[1:]) == 1


def scores_output(outputs: Mapping[str, np.ndarray], labels: Sequence[str]) -> str | None:
    """The output that holds class scores, if the model looks like a classifier."""
    rows = [name for name, values in outputs.items() if _is_scores(values)]
    labelled = [name for name in rows if _labels_fit(_rows(outputs[name]), labels)]
    return next(iter(labelled or (rows if len(outputs) == 1 else [])), None)


def probabilities(values: np.ndarray) -> np.ndarray:
    """One row for each picture. Scores between 0 and 1 are taken as they are, and others as logits."""
    rows = _rows(values).astype(np.float64)
    if are_probabilities(rows):
        return rows
    with np.errstate(invalid="ignore"):
        powers = np.exp(rows - rows.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def top_classes(values: np.ndarray, labels: Sequence[str], slot: int = 0, most: int = 5) -> list[Prediction]:
    scores = probabilities(values)[slot]
    if not np.isfinite(scores).all():
        return []
    best = np.argsort(-scores, kind="stable")[:most]
    return [Prediction(int(i), class_name(labels, int(i), len(scores)), float(scores[i])) for i in best]


def check_decision(result: TensorResult, expected: np.ndarray, actual: np.ndarray) -> None:
    """Fail a result that is within its budget and yet changes a clear top class."""
    chosen = _rows(actual).argmax(axis=1)
    if (chosen == _rows(expected).argmax(axis=1)).all():
        return
    scores = probabilities(expected)
    lead = scores.max(axis=1) - scores[np.arange(len(scores)), chosen]
    if (lead > CLEAR_LEAD).any():
        slot = int(lead.argmax())
        result.ok, result.details["kind"] = False, ROUNDING
        result.problem = f"rounding changes the class from {scores[slot].argmax()} to {chosen[slot]}"


def _sure_output(outputs: Mapping[str, np.ndarray], hints: Hints) -> str | None:
    shaped = {name: values for name, values in outputs.items() if _is_scores(values)}
    sure = {
        name: values for name, values in shaped.items() if _holds_classes(name, _rows(values), hints.labels)
    }
    if not sure and hints.task == "classify":
        sure = shaped
    return scores_output(sure, hints.labels) or next(iter(sure), None)


def _holds_classes(name: str, rows: np.ndarray, labels: Sequence[str]) -> bool:
    if _labels_fit(rows, labels) or rows.shape[1] in _IMAGENET or _NAMED.search(name):
        return True
    return bool(rows.min() >= 0 and np.abs(rows.sum(axis=1) - 1).max() < 0.01)


def _labels_fit(rows: np.ndarray, labels: Sequence[str]) -> bool:
    """Some models put a background class before the labelled ones."""
    return bool(labels) and rows.shape[1] - len(labels) in (0, 1)


def _best_first(values: np.ndarray) -> np.ndarray:
    return np.argsort(-_rows(values), axis=1, kind="stable")[:, :5]


def _rows(values: np.ndarray) -> np.ndarray:
    return values.reshape(1 if values.ndim == 1 else len(values), -1)
