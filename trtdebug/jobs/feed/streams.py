"""Decides which input each argument feeds, and with which recipe."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, Sequence

from trtdebug.errors import InputError
from trtdebug.jobs.feed.arguments import Argument
from trtdebug.jobs.feed.images import ImageStream
from trtdebug.jobs.feed.options import FeedOptions
from trtdebug.jobs.feed.random_data import RandomStream
from trtdebug.jobs.feed.sample import Notes, Stream
from trtdebug.jobs.feed.shapes import settle
from trtdebug.jobs.feed.tensors import TensorStream
from trtdebug.model.model import Model
from trtdebug.model.planar import Planar
from trtdebug.model.spec import TensorSpec
from trtdebug.preprocess.choose import choose_recipe, named_recipe
from trtdebug.preprocess.decode import read_header
from trtdebug.preprocess.layout import ImageInput, image_input
from trtdebug.preprocess.sources.source import Source
from trtdebug.text import listing


class Feed:
    """Makes the streams, and keeps the recipes and notes that were settled on the way.

    `sources` and `targets` hold the recipe and the layout of each input that a recipe was used for. A recipe
    that the options do not give is looked for in `metadata`, and in the files `beside` the model or engine.
    """

    def __init__(
        self,
        specs: Sequence[TensorSpec],
        options: FeedOptions,
        model: Model | None,
        *,
        beside: Path | None,
        metadata: Mapping[str, str],
    ) -> None:
        self.specs = settle(specs, options)
        self.notes = Notes()
        self.sources: dict[str, Source] = {}
        self.targets: dict[str, ImageInput] = {}
        self._options, self._model, self._beside, self._metadata = options, model, beside, metadata
        self._planar = Planar(model)
        channels_last = model is not None and model.format not in ("onnx", "caffe")
        self._image_inputs: dict[str, ImageInput] = {}
        for declared, settled in zip(specs, self.specs):
            if target := _as_image_input(declared, settled, channels_last):
                self._image_inputs[settled.name] = target

    def streams(self, arguments: Sequence[Argument]) -> list[Stream]:
        """In the order of the arguments, except that all the images for one input make one stream."""
        named = {argument.name for argument in arguments}
        not_named = [spec for spec in self.specs if spec.name not in named] or self.specs
        streams: dict[int, Stream] = {}  # by the place of their first argument
        for place, argument in enumerate(arguments):
            if not argument.images:
                specs = self.specs if argument.name else not_named
                streams[place] = TensorStream(argument, specs, self._options, self.notes, self._planar)
        fed = named.union(*(stream.names for stream in streams.values()))
        places: dict[str, int] = {}
        files: dict[str, list[Path]] = {}
        for place, argument in enumerate(arguments):
            if argument.images:
                name = argument.name or self._input_for_images(argument, fed)
                places.setdefault(name, place)
                files.setdefault(name, []).extend(argument.images)
        for name, place in places.items():
            streams[place] = self._images(name, files[name])
        if not files:
            self._note_unused_recipe("tensors are taken as already preprocessed")
        return [streams[place] for place in sorted(streams)]

    def random_stream(self) -> Stream:
        for spec in self.specs:
            if spec.shape is None:
                raise InputError(
                    f"input {spec.name} declares no shape, so no random data can be made for it",
                    f"give an INPUT, or --shape {spec.name}:1x3x224x224",
                )
        images = {
            name: target
            for name, target in self._image_inputs.items()
            if _is_picture(target) and "mask" not in name.lower()
        }
        for target in images.values():
            source = self._choose(target)
            if source.recipe.states("values"):
                self._use(target, source)
        if not self.sources:
            self._note_unused_recipe("the random data is not normalised")
        seed = self._options.seed or 0
        self.notes.add(f"no INPUT was given, so this is random data (seed {seed}); real data can show more")
        recipes = {name: source.recipe for name, source in self.sources.items()}
        return RandomStream(self.specs, images, recipes, model=self._model, seed=seed, notes=self.notes)

    def _images(self, name: str, files: list[Path]) -> ImageStream:
        if name not in self._image_inputs:
            raise _takes_no_image(files[0], [spec for spec in self.specs if spec.name == name])
        target = self._image_inputs[name]
        source = self._choose(target)
        self._use(target, source)
        batch = target.fixed("N") or self._options.batch or 1
        return ImageStream(files, target, source.recipe, batch, self.notes)

    def _input_for_images(self, argument: Argument, fed: set[str | None]) -> str:
        """The input that images go to when they are given without a name.

        Colour inputs are preferred, then those that nothing else feeds, then those that are no masks.
        """
        targets = list(self._image_inputs.values())
        targets = [target for target in targets if "C" in target.order] or targets
        targets = [target for target in targets if target.spec.name not in fed] or targets
        targets = [target for target in targets if "mask" not in target.spec.name.lower()] or targets
        if not targets:
            raise _takes_no_image(argument.images[0], self.specs)
        if len(targets) > 1:
            forms = listing([f"{target.spec.name}=FILE" for target in targets])
            raise InputError(f"{argument.path}: the model has several image inputs", f"name each: {forms}")
        return targets[0].spec.name

    def _choose(self, target: ImageInput) -> Source:
        options = self._options
        return choose_recipe(
            options.preprocess, options.steps, target, self._model, self._beside, self._metadata
        )

    def _use(self, target: ImageInput, source: Source) -> None:
        self.sources[target.spec.name] = source
        self.targets[target.spec.name] = target
        for note in source.notes:
            self.notes.add(note)

    def _note_unused_recipe(self, why: str) -> None:
        flags = [f"--{key}" for key in self._options.steps]
        if self._options.preprocess is not None:
            named_recipe(self._options.preprocess)  # a mistyped name is an error even so
            flags.insert(0, "--preprocess")
        if flags:
            self.notes.add(f"{listing(flags)} had no effect: {why}")


def _as_image_input(declared: TensorSpec, settled: TensorSpec, channels_last: bool) -> ImageInput | None:
    """How an input holds images, once `--shape` and `--batch` have settled its axes."""
    before = image_input(declared)
    if before and before.order == "NHW" and not before.flat:  # a batch of 3 is not three channels
        return ImageInput(settled, before.order, settled.shape or ())
    return image_input(settled, channels_last)


def _is_picture(target: ImageInput) -> bool:
    """Whether, with no image to say so, the input still looks like one rather than a sequence or a state."""
    if len(target.order) == 4:
        return target.fixed("C") is not None or target.size is None
    return target.fixed("C") == 3


def _takes_no_image(file: Path, specs: Sequence[TensorSpec]) -> InputError:
    read_header(file)  # if it is no image either, that is the plainer fault
    inputs = listing([str(spec) for spec in specs]) or "a model with no inputs"
    return InputError(
        f"{file}: is an image, which does not fit {inputs}",
        "an image input has 1 or 3 channels; give other data as .npy or .npz",
    )
