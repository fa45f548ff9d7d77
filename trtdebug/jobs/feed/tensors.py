"""Tensors that are already preprocessed, checked against the model's inputs."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping, Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.jobs.feed.arguments import Argument
from trtdebug.jobs.feed.options import FeedOptions
from trtdebug.jobs.feed.sample import Notes, Sample, Shapes, filled
from trtdebug.jobs.feed.shapes import has_batch, leading, main_input
from trtdebug.model.planar import Planar
from trtdebug.model.spec import Tensors, TensorSpec
from trtdebug.preprocess.layout import image_input
from trtdebug.text import listing, shape_text, suggestion


@dataclass
class _Batches:
    """A long frame, cut along its first axis at `starts`."""

    frame: Tensors
    starts: range

    def read(self, index: int) -> Tensors:
        start = self.starts[index]
        return {name: array[start : start + self.starts.step] for name, array in self.frame.items()}


class TensorStream:
    """One sample for each frame of a tensor file or folder. A frame is the tensors of one recorded run.

    A lone frame that is longer than the model's batch is cut into several samples.
    """

    def __init__(
        self,
        argument: Argument,
        specs: Sequence[TensorSpec],
        options: FeedOptions,
        notes: Notes,
        planar: Planar,
    ) -> None:
        self._title = argument.title
        self._where = str(argument.path or "the array")
        self._notes = notes
        self._batch_stated = options.batch is not None
        self._specs = {spec.name: spec for spec in specs if argument.name in (None, spec.name)}
        self._main = main_input(specs)
        self._planar = planar
        self._frames = _frames(argument, planar.specs(list(self._specs.values())))
        if not len(self._frames):
            raise InputError(f"{self._where}: holds no tensors")
        first = self._frame(0)
        self.names = frozenset(first)
        self.files = _files(argument.path)
        self._batches = self._cut_into_batches(first) if len(self._frames) == 1 else None
        self._first_shapes = {name: tensor.shape for name, tensor in self.read(0).tensors.items()}

    def __len__(self) -> int:
        return len(self._batches.starts if self._batches else self._frames)

    def read(self, index: int) -> Sample:
        name = self._title if len(self) == 1 else f"{self._title}[{index}]"
        where = self._where
        if len(self._frames) > 1:
            name = getattr(self._frames[index], "name", name)
            where = f"{where}: {name}"
        tensors, ranks_and_counts = {}, []
        for key, array in self._arrays(index).items():
            shaped, real = self._shaped(array, self._specs[key], where)
            tensors[key] = self._converted(shaped, self._specs[key], where)
            ranks_and_counts.append((shaped.ndim, real))
        _, count = max(ranks_and_counts)  # a tensor of lower rank may have no batch axis
        return Sample(name, tensors, count=count)

    def shapes(self, index: int) -> Shapes:
        if all(self._specs[name].static for name in self.names):
            return self._first_shapes
        arrays = self._arrays(index).items()
        return {name: self._shaped(array, self._specs[name], self._where)[0].shape for name, array in arrays}

    def _arrays(self, index: int) -> Tensors:
        """One sample's arrays, in the shapes and types that were given."""
        if self._batches:
            return self._batches.read(index)
        frame = self._frame(index)
        if frame.keys() != self.names:
            held, wanted = listing(sorted(frame)), listing(sorted(self.names))
            raise InputError(f"{self._where}: sample {index} holds {held}, but the first holds {wanted}")
        return frame

    def _frame(self, index: int) -> Tensors:
        """The frame's tensors under the inputs' names. A file may hold outputs as well."""
        frame = self._frames[index]
        for note in getattr(frame, "notes", ()):
            self._notes.add(note)
        taken = {name: frame[name] for name in self._specs if name in frame}
        if taken:
            return taken
        if len(frame) == 1:
            (array,) = frame.values()
            return {self._input_for(array): array}
        raise InputError(
            f"{self._where}: holds {listing(list(frame)) or 'nothing'}, but no input of the model",
            suggestion(next(iter(frame), ""), self._specs),
        )

    def _input_for(self, array: np.ndarray) -> str:
        """For an array that bears no input's name: the only input, or the only one that it fits."""
        specs = list(self._specs.values())
        fitting = specs if len(specs) == 1 else [spec for spec in specs if spec.accepts(array.shape)]
        if len(fitting) != 1:
            raise InputError(
                f"{self._where}: it is not clear which input this is for",
                f"give it as NAME=FILE; the inputs are {listing([str(spec) for spec in specs])}",
            )
        return fitting[0].name

    def _cut_into_batches(self, frame: Tensors) -> _Batches | None:
        """None unless all the frame's tensors have one length, which is more than the model's batch."""
        batches = {self._batch_for(array, self._specs[name]) for name, array in frame.items()}
        batch = batches.pop() if len(batches) == 1 else None
        if batch is None:
            return None
        lengths = {len(array) for array in frame.values()}
        starts = range(0, max(lengths), batch)
        if len(lengths) > 1 or len(starts) < 2:
            return None
        self._notes.add(f"{self._title} was cut along its first axis into {len(starts)} batches of {batch}")
        return _Batches(frame, starts)

    def _shaped(self, array: np.ndarray, spec: TensorSpec, where: str) -> tuple[np.ndarray, int]:
        """The array in a shape that `spec` accepts, and how many of its batch slots are real."""
        # Another input may rightly be empty, such as a cache of past steps or a list of axes.
        if spec is self._main and array.shape[:1] == (0,):
            raise InputError(f"{where}: {spec.name} is {shape_text(array.shape)}, so it holds no samples")
        array = self._planar.to_graph(spec, array)
        if not spec.accepts(array.shape) and spec.accepts((leading(spec) or 1, *array.shape)):
            self._notes.add(
                f"{self._title} has no batch axis for input {spec.name}, so one was added", topic="axis"
            )
            array = array[None]
        real = len(array) if array.ndim > 1 and (spec.shape is None or has_batch(spec)) else 1
        if spec.accepts(array.shape):
            return array, real
        batch = self._batch_for(array, spec)
        if not batch or len(array) > batch:
            raise InputError(
                f"{where}: {shape_text(array.shape)} does not fit input {spec}", _shape_advice(array, spec)
            )
        self._notes.add(f"{self._title} does not fill the batch of {batch}, so it is repeated", topic="fill")
        return filled(array, batch), real

    def _batch_for(self, array: np.ndarray, spec: TensorSpec) -> int | None:
        """The model's fixed batch, if that is all that the array differs in and it surely is a batch."""
        batch = leading(spec)
        if not (batch and has_batch(spec) and spec.accepts((batch, *array.shape[1:]))):
            return None
        surely_a_batch = self._batch_stated or 1 in (batch, len(array)) or image_input(spec)
        return batch if surely_a_batch else None

    def _converted(self, array: np.ndarray, spec: TensorSpec, where: str) -> np.ndarray:
        """The array in the input's type. Rounding a float is allowed, and any other loss is refused."""
        if array.dtype.kind not in "biuf":
            raise InputError(f"{where}: {spec.name} holds {array.dtype}, not real numbers")
        with np.errstate(all="ignore"):
            result = np.array(array, spec.dtype, order="C")  # a copy: no caller can change another's sample
        if array.dtype.name != spec.dtype.name:
            lost = _lost(array, result)
            if lost.any():
                raise InputError(
                    f"{where}: holds the {array.dtype} {array[lost].flat[0]}, which input {spec} cannot",
                    f"save it as {spec.dtype}",
                )
            pixels = "; it is taken as already preprocessed" if array.dtype == np.uint8 else ""
            self._notes.add(
                f"input {spec.name} was given as {array.dtype} and converted to {spec.dtype}{pixels}"
            )
        if result.dtype.kind == "f" and result.size and np.isnan(result.max()):
            self._notes.add(f"{where}: input {spec.name} holds NaN", topic=f"NaN in {spec.name}")
        return result


def _frames(argument: Argument, specs: Sequence[TensorSpec]) -> Sequence[Mapping[str, np.ndarray]]:
    if argument.path is not None:
        from trtdebug.tensors.read import read_tensors

        return read_tensors(argument.path, specs, "input")
    assert argument.array is not None
    return [{argument.name or "": argument.array}]


def _lost(given: np.ndarray, converted: np.ndarray) -> np.ndarray:
    """Which values did not survive the change of type."""
    if given.dtype.kind == converted.dtype.kind == "f":
        return np.isinf(converted) & np.isfinite(given)
    return converted != given


def _files(path: Path | None) -> list[Path]:
    if path is None:
        return []
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def _shape_advice(array: np.ndarray, spec: TensorSpec) -> str:
    shape = array.shape if array.ndim == len(spec.shape or ()) else (1, *array.shape)
    if len(shape) in (3, 4):
        for axes in itertools.permutations(range(len(shape))):
            if spec.accepts([shape[axis] for axis in axes]):
                whole = "x" if shape == array.shape else "x[None]"
                return f"its axes are in another order: save {whole}.transpose{axes}"
    return "a tensor file is taken as already preprocessed; give an image to have it resized"
