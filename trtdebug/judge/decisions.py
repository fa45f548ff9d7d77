"""Recognises what a model decides, and puts both sides' decisions and their agreement into words."""

from __future__ import annotations

from collections import defaultdict
from typing import Collection, Mapping, Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.judge.classes import find_classifier
from trtdebug.judge.detectors import find_detector
from trtdebug.judge.embeddings import find_encoder
from trtdebug.judge.lists import find_lists
from trtdebug.judge.masks import find_segmenter
from trtdebug.judge.rows import Outputs, RowLayout
from trtdebug.judge.task import Agreement, Hints, Task
from trtdebug.model.spec import TensorSpec
from trtdebug.preprocess.layout import image_input
from trtdebug.report import Report
from trtdebug.text import listing, shape_text

_WORDS = {
    "top1": "same top class {:.2%}",
    "top5": "top 5 shared {:.2%}",
    "boxes": "boxes paired {:.2%}",
    "mask_iou": "mask IoU {:.4f}",
    "pixels": "same pixels {:.2%}",
    "cosine": "cosine {:.6f}",
}


def lists_in(outputs: Outputs, selected: Collection[str], hints: Hints) -> list[RowLayout]:
    """The outputs whose rows may come in any order."""
    if hints.task == "none":
        return []
    lists = find_lists(outputs, selected, hints.task == "detect")
    return [layout for layout in lists if hints.task in ("auto", "detect") or layout.names[0] in selected]


def recognise(
    outputs: Outputs, feeds: Outputs, hints: Hints, lists: Sequence[RowLayout], selected: Collection[str] = ()
) -> Task | None:
    """A task that the user states must be found. Otherwise the surest signs are tried first."""
    size = input_size(feeds)
    # Scores and vectors have a row for each picture, unlike a list of the entries that a graph selects.
    batches = {values.shape[:1] for values in feeds.values()}
    listed = [
        name for name, values in outputs.items() if name in selected and values.shape[:1] not in batches
    ]
    vectors = {name: values for name, values in outputs.items() if name not in listed or hints.task != "auto"}
    finders = (
        ("detect", lambda: find_detector(outputs, lists, size, hints)),
        ("classify", lambda: find_classifier(vectors, hints, sure=True)),
        ("embed", lambda: find_encoder(vectors, hints)),
        ("classify", lambda: find_classifier(vectors, hints, sure=False)),
        ("segment", lambda: find_segmenter(outputs, size, hints)),
    )
    for name, find in finders:
        task = find() if hints.task in ("auto", name) else None
        if task is not None:
            return task
    if hints.task not in ("auto", "none") and not any(np.isnan(values).any() for values in outputs.values()):
        shapes = listing([f"{name} ({shape_text(values.shape)})" for name, values in outputs.items()])
        raise InputError(
            f"--task {hints.task}: none of the outputs looks like that: {shapes}",
            "leave out --task, or choose other outputs with --output",
        )
    return None


def input_size(feeds: Outputs) -> tuple[int, int] | None:
    """The height and width of the first input that can be a picture."""
    images = (image_input(TensorSpec(name, values.dtype, values.shape)) for name, values in feeds.items())
    return next((image.size for image in images if image is not None and image.size), None)


class Agreements:
    """The mean and the least of each measure over many pictures, none of which is kept."""

    def __init__(self) -> None:
        self.task: str | None = None
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)
        self._least: dict[str, float] = {}

    def add(self, task: Task | None, agreement: Agreement) -> None:
        """Only the task of the first sample that has one is counted."""
        if task is None or self.task not in (None, task.name):
            return
        self.task = task.name
        for measure, values in agreement.items():
            for value in values[~np.isnan(values)].tolist():
                self._sums[measure] += value
                self._counts[measure] += 1
                self._least[measure] = min(self._least.get(measure, value), value)

    @property
    def means(self) -> dict[str, float]:
        """The task's main measure comes first."""
        return {measure: total / self._counts[measure] for measure, total in self._sums.items()}

    def describe(self, report: Report) -> None:
        report.data["task"] = self.task
        report.data["agreement"] = {
            measure: {"mean": mean, "least": self._least[measure], "pictures": self._counts[measure]}
            for measure, mean in self.means.items()
        }
        if self.means:
            report.about["agreement"] = agreement_text(self.means)
        elif self.task == "detect":
            report.note("neither side detects anything with confidence, so agreeing on it proves little")


def agreement_text(means: Mapping[str, float]) -> str:
    return ", ".join(_WORDS[measure].format(value) for measure, value in means.items())
