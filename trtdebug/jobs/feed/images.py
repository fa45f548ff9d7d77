"""Image files as batches for one input."""

from __future__ import annotations

import math
from pathlib import Path

from trtdebug.jobs.feed.sample import Notes, Sample, Shapes, filled
from trtdebug.model.spec import MADE_BITS, check_size
from trtdebug.preprocess.apply import prepare, to_batch
from trtdebug.preprocess.decode import open_image, read_header
from trtdebug.preprocess.geometry import size_of
from trtdebug.preprocess.layout import ImageInput
from trtdebug.preprocess.recipe import Recipe, Size
from trtdebug.preprocess.sources.source import blaming
from trtdebug.text import listing, shape_text

# So many headers are read at once, to refuse a wrong file before an engine is built for it.
_CHECKED_EARLY = 32


class ImageStream:
    """Each sample is `batch` consecutive files. The last repeats its own to fill the batch."""

    def __init__(
        self, files: list[Path], target: ImageInput, recipe: Recipe, batch: int, notes: Notes
    ) -> None:
        self.names = frozenset({target.spec.name})
        self.files = files
        self.batch = batch
        self._target = target
        self._recipe = recipe
        self._channels = target.channels(recipe)
        for file in files[:_CHECKED_EARLY]:
            for remark in read_header(file).remarks:
                notes.add(f"{file.name}: {remark}", topic=remark)
        shape = self.shapes(0)[target.spec.name]
        if target.size is None:
            why = "the recipe's size" if recipe.size else f"to suit {files[0].name}"
            chosen = f"{target.spec.name}:{shape_text(shape)}"
            notes.add(f"dynamic axes were set to {chosen}, {why}; choose others with --shape")
        if target.flat:
            notes.add(f"input {target.spec} was taken for a flattened {shape_text(target.size)} gray image")

    def __len__(self) -> int:
        return math.ceil(len(self.files) / self.batch)

    def read(self, index: int) -> Sample:
        files = self.files[index * self.batch : (index + 1) * self.batch]
        size = None  # where the input's size is dynamic, a batch's first image settles it
        prepared = []
        for file in files:  # one at a time, so that only one large photo is in memory
            image = open_image(file)
            size = size or self._target.size_for(self._recipe, size_of(image))
            with blaming(file):
                prepared.append(prepare(self._recipe, image, size, self._channels))
        tensor = to_batch(prepared, self._target)
        if self.batch > 1:  # or else it may have no batch axis
            tensor = filled(tensor, self.batch)
        title, name = listing([file.name for file in files], 1), self._target.spec.name
        return Sample(title, {name: tensor}, images=files, count=len(files), images_of={name: files})

    def shapes(self, index: int) -> Shapes:
        shape = self._target.shape(self.batch, self._channels, self._size(index))
        check_size(self._target.spec.name, shape, MADE_BITS)
        return {self._target.spec.name: shape}

    def _size(self, index: int) -> Size:
        known = self._target.size or self._recipe.size
        return self._target.size_for(self._recipe, known or read_header(self.files[index * self.batch]).size)
