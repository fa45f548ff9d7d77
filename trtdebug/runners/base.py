"""The protocols for whatever gives a model's outputs: something that runs it, or a recording."""

from __future__ import annotations

from typing import Protocol, runtime_checkable

from trtdebug.model.spec import Tensors


class Runner(Protocol):
    @property
    def backend(self) -> str:
        """The report's `backend` value."""

    @property
    def title(self) -> str:
        """What ran, for people: "TensorRT 8.5.2 fp16"."""

    @property
    def precision(self) -> str:
        """The coarsest arithmetic that it really uses, which sets the budget."""

    def run(self, feeds: Tensors) -> Tensors:
        """The outputs by name. The arrays are the caller's to keep."""


@runtime_checkable
class Playback(Protocol):
    """Stands in for a runner with outputs that were saved earlier."""

    backend: str
    title: str
    precision: str
    notes: list[str]

    def play(self, index: int, like: Tensors) -> Tensors:
        """The outputs of the sample at `index`. `like` are the right ones, for their shapes."""
