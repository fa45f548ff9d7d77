"""The samples behind a command's INPUT arguments."""

from __future__ import annotations

import os
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence

from trtdebug.jobs.feed.arguments import Argument, sort_arguments
from trtdebug.jobs.feed.join import Joined
from trtdebug.jobs.feed.options import FeedOptions
from trtdebug.jobs.feed.sample import Sample, Shapes
from trtdebug.jobs.feed.streams import Feed
from trtdebug.model.model import Model
from trtdebug.model.spec import TensorSpec
from trtdebug.preprocess.decode import read_header
from trtdebug.preprocess.geometry import Placement, place
from trtdebug.preprocess.guess import GUESSED
from trtdebug.preprocess.layout import ImageInput
from trtdebug.preprocess.recipe import Recipe
from trtdebug.preprocess.sources.own import recipe_document
from trtdebug.report import Report
from trtdebug.text import count, listing

__all__ = ["FeedOptions", "Sample", "Samples", "open_samples"]


class Samples:
    """A lazy sequence: each sample is read when it is asked for, from any thread, and none is kept.

    `recipe` is that of the first image input, or None if no input was made by one. `origin` says where it
    came from. `image_inputs` says how each input that was made by a recipe holds its images.
    """

    def __init__(self, joined: Joined, feed: Feed, title: str, random: bool) -> None:
        self._joined = joined
        self._notes = feed.notes
        self.title = title
        self.random = random
        self.image_inputs: dict[str, ImageInput] = feed.targets
        first = next(iter(feed.sources.values()), None)
        self.recipe: Recipe | None = first.recipe if first else None
        self.origin: str = first.origin if first else ""
        recipe_files = [file for source in feed.sources.values() for file in source.files]
        self.files: list[Path] = list(dict.fromkeys([*joined.files, *recipe_files]))

    def __len__(self) -> int:
        return len(self._joined)

    def __getitem__(self, index: int) -> Sample:
        return self._joined.read(range(len(self))[index])  # the range checks it, and allows -1

    def __iter__(self) -> Iterator[Sample]:
        return map(self._joined.read, range(len(self)))

    @contextmanager
    def reading(self, order: Sequence[int], processes: int) -> Iterator[Callable[[int], Sample]]:
        """A reader for threads that will ask for the samples in `order`.

        Other processes decode images ahead.
        """
        can_pass_sockets = os.name == "posix"  # to a child process
        if not (processes and self._joined.only_images and can_pass_sockets):
            yield self.__getitem__
            return
        from trtdebug.jobs.feed.decoders import Decoders

        with closing(Decoders(self._joined, order, processes)) as decoders:
            yield decoders.read

    @property
    def guessed(self) -> bool:
        """Whether nobody stated the normalisation. `recipe.guesses` lists every step that is a guess."""
        return self.recipe is not None and not self.recipe.states("values")

    @property
    def notes(self) -> list[str]:
        """Reading a sample may add to these."""
        return self._notes.all()

    def shapes(self) -> list[Shapes]:
        """The distinct input shapes over all samples. No image is decoded for them."""
        distinct = {tuple(self._joined.shapes(index).items()): None for index in range(len(self))}
        return [dict(shapes) for shapes in distinct]

    def placement(self, index: int) -> Placement | None:
        """Where a sample's first image lies in the network's input."""
        sample, target = self[index], next(iter(self.image_inputs.values()), None)
        if self.recipe is None or target is None or not sample.images:
            return None
        source = read_header(sample.images[0]).size
        return place(self.recipe, source, target.size_for(self.recipe, source))

    def describe(self, report: Report) -> None:
        report.note(*self.notes)
        if self.recipe is None:
            report.data["recipe"] = None
            report.about["recipe"] = (
                "none: random data" if self.random else "none: the tensors are used as given"
            )
            return
        guesses = self.recipe.guesses
        report.about["recipe"] = f"{self.recipe} ({_origin_text(self.origin, guesses)})"
        document = recipe_document(self.recipe)
        if document["mean_image"]:
            del document["mean_image"]["float32"]  # its pixels would fill the report
        report.data["recipe"] = {
            **document,
            "guessed": guesses,
            "origin": self.origin,
            "text": str(self.recipe),
        }


def _origin_text(origin: str, guesses: Sequence[str]) -> str:
    if origin == GUESSED:
        return origin
    return f"from {origin}; a guess for {', '.join(guesses)}" if guesses else f"from {origin}"


def open_samples(
    inputs: Sequence[Any],
    specs: Sequence[TensorSpec],
    options: FeedOptions,
    model: Model | None = None,
    *,
    beside: Path | None = None,
    metadata: Mapping[str, str] | None = None,
) -> Samples:
    """The samples for a model with the inputs `specs`. With no `inputs`, one of seeded random data.

    For an engine there is no `model`: `beside` is then its path, and `metadata` what it carries.
    """
    if model is not None:
        beside = beside or model.path
        metadata = model.metadata if metadata is None else metadata
    feed = Feed(specs, options, model, beside=Path(beside) if beside else None, metadata=metadata or {})
    arguments = sort_arguments(inputs, specs, feed.notes)
    if not arguments:
        return Samples(Joined([feed.random_stream()], feed.specs), feed, "seeded random data", random=True)
    return Samples(Joined(feed.streams(arguments), feed.specs), feed, _title(arguments), random=False)


def _title(arguments: Sequence[Argument]) -> str:
    """A few files are named, and more are counted."""
    if len(arguments) > 3 and all(argument.images for argument in arguments):
        return count(sum(len(argument.images) for argument in arguments), "image")
    if len(arguments) > 1 and all(argument.path is None for argument in arguments):
        return count(len(arguments), "array")
    if len(arguments) > 3:
        return count(len(arguments), "file")
    return listing([argument.title for argument in arguments], 3)
