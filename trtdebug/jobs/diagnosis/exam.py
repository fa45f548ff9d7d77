"""One sample with the frame that an application saved for it, and what both sides of the engine share."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Mapping, Sequence

import numpy as np

from trtdebug.causes.application.effect import Effects
from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.inputs import RightInput
from trtdebug.causes.application.reading import Dump, sized
from trtdebug.jobs.diagnosis.subject import Subject
from trtdebug.jobs.feed.sample import filled
from trtdebug.model.spec import Tensors
from trtdebug.report import Finding, TensorResult

_NEIGHBOURS = (-1, -2, 1, -3, 2)


@dataclass
class Exam:
    """`sent` is the input that the engine got or is thought to have got, and `received` its outputs.

    `checked` lists what was held against something independent of it: "input", "output" or "config".
    """

    subject: Subject
    index: int
    labels: Sequence[str]
    precision: str
    findings: list[Finding] = field(default_factory=list)
    results: list[TensorResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    about: dict[str, str] = field(default_factory=dict)
    sent: Tensors = field(default_factory=dict)
    received: Tensors = field(default_factory=dict)

    @property
    def feeds(self) -> Tensors:
        return self.subject.sample(self.index).tensors

    @property
    def inputs(self) -> dict[str, RightInput]:
        return self.subject.inputs(self.index)

    @property
    def expected(self) -> Tensors:
        return self.subject.expected(self.index)

    @cached_property
    def effects(self) -> Effects:
        return Effects(self.subject.oracle, self.feeds, self.expected, self.labels)

    @property
    def neighbours(self) -> dict[str, int]:
        """The other samples that a stale buffer may hold, by name."""
        last = len(self.subject.samples) - 1
        places = dict.fromkeys([*(self.index + step for step in _NEIGHBOURS), 0, last])
        near = [place for place in places if 0 <= place <= last and place != self.index]
        return {f"frame {place} ({self.subject.sample(place).name})": place for place in near}

    def real_slots(self, dumps: Mapping[str, Dump], like: Tensors) -> dict[str, Dump]:
        """Spare slots of a batch may hold anything, so they are replaced by copies of the real ones."""
        sample = self.subject.sample(self.index)
        batch = max((right.slots for right in self.inputs.values()), default=1)
        if sample.count >= batch or self.subject.case.keywords.get("batch"):
            return dict(dumps)
        self.notes.append(
            f"INPUT fills {sample.count} of the batch's {batch} slots, and only those were judged"
        )
        real = dict(dumps)
        for name, dump in dumps.items():
            right = like[name]
            if dump.as_bound(right.dtype).size == right.size and right.shape[:1] == (batch,):
                slots = filled(dump.values.reshape(batch, -1)[: sample.count], batch)
                real[name] = replace(dump, values=slots.reshape(dump.values.shape))
        return real

    def blame(self, faults: Sequence[Fault], name: str, source: str) -> list[Fault]:
        """The faults that are no mere departures from a guess. Those become a note about `source`."""
        scene = self.inputs[name].scene(0)
        excused = [fault for fault in faults if scene and fault.step and not scene.recipe.states(fault.step)]
        for fault in excused:
            told = (
                fault.evidence.partition("\n")[0]
                .replace("the model takes", "the guess is")
                .replace("it should be", "the guess is")
            )
            self.notes.append(f"{source} is not blamed, since the recipe only guesses {fault.step}: {told}")
        return [fault for fault in faults if not any(fault is other for other in excused)]

    def note_what_is_hidden(self, name: str) -> None:
        scene = self.inputs[name].scene(0)
        hidden = scene.hidden() if scene and not scene.inferred else []
        if hidden:
            self.notes.append(
                f"this image cannot reveal {'; '.join(hidden)}: "
                "try a colourful, lopsided photo of another shape"
            )


def excuse(result: TensorResult, why: str) -> None:
    """Passes a tensor for a reason other than its budget, which then shows in place of the budget."""
    result.ok, result.problem = True, ""
    result.details.pop("kind", None)
    if not result.error <= result.budget:
        result.budget, result.details["excused"] = result.error, why


def as_tensor(dump: Dump, like: np.ndarray, convert: bool = True) -> np.ndarray:
    """What a zeroed buffer for `like` holds of the dump.

    Without `convert`, its bytes are copied as they are.
    """
    values = dump.as_bound(like.dtype) if convert else replace(dump, typed=False).as_bound(like.dtype)
    with np.errstate(all="ignore"):
        return sized(values, like.size).astype(like.dtype).reshape(like.shape)
