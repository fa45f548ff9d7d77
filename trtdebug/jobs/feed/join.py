"""Puts streams together: those for the same inputs one after another, and the others side by side."""

from __future__ import annotations

import bisect
import itertools
from typing import Sequence

from trtdebug.errors import InputError
from trtdebug.jobs.feed.images import ImageStream
from trtdebug.jobs.feed.sample import Sample, Shapes, Stream
from trtdebug.model.spec import TensorSpec
from trtdebug.preprocess.layout import is_named
from trtdebug.text import count, listing, shape_text


class _Column:
    """The streams for one set of inputs. A column of a single sample goes with every sample of the others."""

    def __init__(self, streams: list[Stream]) -> None:
        self.streams = streams
        self.names = sorted(streams[0].names)
        self.starts = [0, *itertools.accumulate(map(len, streams))]
        self.length = self.starts[-1]

    def locate(self, index: int) -> tuple[Stream, int]:
        """The stream that holds a sample, and the sample's index in it."""
        index = index if self.length > 1 else 0
        place = bisect.bisect_right(self.starts, index) - 1
        return self.streams[place], index - self.starts[place]


class Joined:
    """The samples for all of a model's inputs. Making it checks that the streams feed each input once."""

    def __init__(self, streams: Sequence[Stream], specs: Sequence[TensorSpec]) -> None:
        groups: dict[frozenset[str], list[Stream]] = {}
        for stream in streams:
            groups.setdefault(stream.names, []).append(stream)
        self.files = [file for stream in streams for file in stream.files]
        self.only_images = all(isinstance(stream, ImageStream) for stream in streams)
        self._specs = specs
        self._columns = [_Column(group) for group in groups.values()]
        self._length = max(column.length for column in self._columns)
        self._check_inputs()
        self._check_lengths([stream for stream in streams if isinstance(stream, ImageStream)])
        self.shapes(0)  # to refuse unequal batches now

    def __len__(self) -> int:
        return self._length

    def read(self, index: int) -> Sample:
        parts = [stream.read(place) for stream, place in self._locate(index)]
        tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
        self._check_batches({name: tensor.shape for name, tensor in tensors.items()})
        main = self._main_part(parts)
        return Sample(
            main.name,
            {spec.name: tensors[spec.name] for spec in self._specs},
            images=[image for part in parts for image in part.images],
            count=main.count,
            images_of={name: files for part in parts for name, files in part.images_of.items()},
        )

    def shapes(self, index: int) -> Shapes:
        shapes: Shapes = {}
        for stream, place in self._locate(index):
            shapes.update(stream.shapes(place))
        self._check_batches(shapes)
        return {spec.name: shapes[spec.name] for spec in self._specs}

    def _locate(self, index: int) -> list[tuple[Stream, int]]:
        return [column.locate(index) for column in self._columns]

    def _main_part(self, parts: list[Sample]) -> Sample:
        """The part that names a sample: one that changes from sample to sample, and images before tensors."""
        ranks = [(column.length, len(part.images), part.count) for column, part in zip(self._columns, parts)]
        return parts[ranks.index(max(ranks))]

    def _check_batches(self, shapes: Shapes) -> None:
        """Inputs whose first axes have the same name must have the same size there."""
        first_with_axis: dict[object, str] = {}
        for spec in self._specs:
            if not spec.shape or not is_named(spec.shape[0]):
                continue
            first = first_with_axis.setdefault(spec.shape[0], spec.name)
            if shapes[first][0] != shapes[spec.name][0]:
                given = " and ".join(f"{name} is {shape_text(shapes[name])}" for name in (first, spec.name))
                raise InputError(
                    f"{given}, but they share the axis {spec.shape[0]}", "give --batch to regroup them"
                )

    def _check_inputs(self) -> None:
        given = [name for column in self._columns for name in column.names]
        twice = sorted({name for name in given if given.count(name) > 1})
        if twice:
            raise InputError(f"input {listing(twice)} is given both alone and in a file with other inputs")
        missing = [spec for spec in self._specs if spec.name not in given]
        if missing:
            raise InputError(
                f"no data was given for input {listing([str(spec) for spec in missing])}",
                f"add {missing[0].name}=FILE, or give no INPUT at all for random data",
            )

    def _check_lengths(self, images: Sequence[ImageStream]) -> None:
        lengths = {listing(column.names): column.length for column in self._columns if column.length > 1}
        if len(set(lengths.values())) <= 1:  # unequal numbers of images may still fill as many batches
            lengths = {listing(list(s.names)): len(s.files) for s in images if len(s.files) > 1}
        if len(set(lengths.values())) > 1:
            told = listing([f"{names} has {count(length, 'sample')}" for names, length in lengths.items()])
            raise InputError(
                f"the inputs do not pair up: {told}", "give each as many, or a single one for all"
            )
