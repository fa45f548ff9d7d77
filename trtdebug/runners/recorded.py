"""Outputs that were saved earlier, played back sample by sample."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Mapping, Protocol

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.model.cut import shapes_for
from trtdebug.model.model import Model
from trtdebug.model.planar import Planar
from trtdebug.model.spec import Tensors, TensorSpec
from trtdebug.tensors.frames import Facts
from trtdebug.tensors.read import read_tensors
from trtdebug.text import count

# Text that keeps a value less exactly than this, relative to its size, has too few digits to show a fault.
_FEW_DIGITS = 1e-3


class SampleSet(Protocol):
    def __len__(self) -> int: ...

    def shapes(self) -> list[dict[str, tuple[int, ...]]]: ...


class Recorded:
    """A recording has a frame for each sample, or one frame with all samples stacked along the first axis.

    `runner` picks one of several in Polygraphy's results.
    """

    backend = "recorded"

    def __init__(
        self,
        path: PathLike,
        model: Model,
        samples: SampleSet,
        precision: str | None,
        runner: str | None = None,
    ) -> None:
        self.path, self.title = Path(path), Path(path).name
        self._planar, self._specs = Planar(model), {spec.name: spec for spec in model.outputs}
        self._frames = read_tensors(
            path,
            self._planar.specs(_sized_outputs(model, samples)),
            "output",
            model_inputs=model.inputs,
            runner=runner,
        )
        self.notes = list(self._frames[0].notes)
        self._samples = len(samples)
        # Read once: a frame may hold every sample's outputs, and every layer as well.
        self._first = {name: self._frames[0][name] for name in self._specs if name in self._frames[0]}
        self._stacked = len(self._frames) != len(samples)
        if self._stacked and not self._can_be_split():
            held = (
                len(self._frames)
                if len(self._frames) > 1
                else max(map(_stacked_rows, self._first.values()), default=1)
            )
            raise InputError(
                f"{path}: holds outputs for {count(held, 'sample')}, and {len(samples)} were given",
                "give the inputs that it was recorded from, in the same order",
            )
        half = any(values.dtype == np.float16 for values in self._first.values())
        self.precision = precision or ("fp16" if half else "tf32")

    def play(self, index: int, like: Mapping[str, np.ndarray]) -> Tensors:
        """The outputs of sample `index`. Where only axes of 1 differ, they take the shapes in `like`."""
        frame = self._frames[0 if self._stacked else index]
        outputs = {}
        for name in frame:
            if name not in self._specs:
                continue
            expected = like.get(name)
            values = self._rows(name, index, expected) if self._stacked else frame[name]
            values = self._planar.to_graph(self._specs[name], values)
            if expected is not None and np.squeeze(values).shape == np.squeeze(expected).shape:
                values = self._restore_digits(values.reshape(expected.shape), expected, frame.facts(name))
            outputs[name] = values
        return outputs

    def _can_be_split(self) -> bool:
        divisible = (values.ndim > 1 and len(values) % self._samples == 0 for values in self._first.values())
        return len(self._frames) == 1 and all(divisible)

    def _rows(self, name: str, index: int, expected: np.ndarray | None) -> np.ndarray:
        """One sample's rows of the stacked frame."""
        stack = self._first[name]
        rows = len(stack) // self._samples
        # A short last batch, split evenly, would look as if every sample had been cut short.
        if expected is not None and expected.ndim == stack.ndim and rows < len(expected):
            raise InputError(
                f"{self.path}: {name} has {count(len(stack), 'row')}, "
                f"too few for {self._samples} batches of {len(expected)}",
                "give a --batch that divides the number of images, or save each batch on its own",
            )
        return stack[index * rows : (index + 1) * rows].copy()

    def _restore_digits(self, values: np.ndarray, expected: np.ndarray, facts: Facts) -> np.ndarray:
        """Of the numbers that print as `values`, those nearest to `expected`: lost digits are no fault."""
        if expected.dtype.kind != "f" or not (facts.absolute or facts.relative):
            return values
        if facts.relative > _FEW_DIGITS or facts.absolute > _FEW_DIGITS * np.abs(expected).max(initial=0):
            self.notes.append(f"{self.title} is printed with few digits, which can hide a small fault")
        if not np.isfinite(expected).all():
            return values
        slack = np.maximum(facts.absolute, facts.relative * np.abs(values))
        nearest = np.clip(expected, values - slack, values + slack)
        return np.where(np.isfinite(values), nearest, values)


def _sized_outputs(model: Model, samples: SampleSet) -> list[TensorSpec]:
    """A raw file's size settles only one axis beside the batch.

    Any more must follow from the inputs' shapes.
    """
    unsettled = [
        spec.name for spec in model.outputs if sum(not isinstance(n, int) for n in (spec.shape or ())[1:]) > 1
    ]
    inputs = samples.shapes() if unsettled else []
    shapes = shapes_for(model, inputs[0]) if len(inputs) == 1 else {}
    return [
        replace(spec, shape=(None, *shapes[spec.name][1:]))
        if spec.name in unsettled and spec.name in shapes
        else spec
        for spec in model.outputs
    ]


def _stacked_rows(values: np.ndarray) -> int:
    return len(values) if values.ndim > 1 else 1
