"""Seeded random inputs that a model can really run on."""

from __future__ import annotations

import re
import zlib
from pathlib import Path
from typing import Iterator, Mapping, Sequence

import numpy as np
from onnx import NodeProto

from trtdebug.jobs.feed.sample import Notes, Sample, Shapes
from trtdebug.jobs.feed.shapes import has_batch, main_input
from trtdebug.model.graph import attribute, consumers, inferred
from trtdebug.model.model import Model
from trtdebug.model.spec import MADE_BITS, TensorSpec, check_size
from trtdebug.preprocess.layout import ImageInput, is_named
from trtdebug.preprocess.recipe import Recipe
from trtdebug.preprocess.values import normalise
from trtdebug.text import listing, shape_text

# The sizes of dynamic axes.
_IMAGE_SIZE = (224, 224)
_LENGTH = 32
_AUDIO_LENGTH = 16000  # a second, as the first convolutions span hundreds of samples

# Token ids stay below this where the size of their table is unknown.
_SAFE_IDS = 100
# An integer input of up to this many values is taken for a count or a size.
_FEW_VALUES = 4

# An index passes through these with its values unchanged.
_MOVES = (
    "Cast",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Flatten",
    "Identity",
    "Transpose",
    "Expand",
    "Slice",
    "Split",
)


class RandomStream:
    """One sample. `images` are the inputs that look like images; with a recipe, they get its range."""

    def __init__(
        self,
        specs: Sequence[TensorSpec],
        images: Mapping[str, ImageInput],
        recipes: Mapping[str, Recipe],
        *,
        model: Model | None,
        seed: int,
        notes: Notes,
    ) -> None:
        self.names = frozenset(spec.name for spec in specs)
        self.files: list[Path] = []
        self._specs, self._images, self._recipes, self._seed = specs, images, recipes, seed
        self._shapes = _choose_shapes(specs, images, recipes)
        self._main = main_input(specs)
        integers = [spec.name for spec in specs if spec.dtype.kind in "iu"]
        self._table_sizes = _table_sizes(model, integers) if model is not None and integers else {}
        chosen = [f"{spec.name}:{shape_text(self._shapes[spec.name])}" for spec in specs if not spec.static]
        if chosen:
            notes.add(f"dynamic axes were set to {listing(chosen)}; choose others with --shape")

    def __len__(self) -> int:
        return 1

    def shapes(self, index: int) -> Shapes:
        return dict(self._shapes)

    def read(self, index: int) -> Sample:
        tensors = {spec.name: np.require(self._values(spec), spec.dtype, ["C", "W"]) for spec in self._specs}
        count = len(tensors[self._main.name]) if self._main and has_batch(self._main) else 1
        return Sample("random data", tensors, count=count)

    def _values(self, spec: TensorSpec) -> np.ndarray:
        # Seeded by name too, so that an input's values do not depend on which other inputs there are.
        random = np.random.default_rng([self._seed, zlib.crc32(spec.name.encode())])
        shape = self._shapes[spec.name]
        if spec.name in self._recipes:
            target, recipe = self._images[spec.name], self._recipes[spec.name]
            pixels = target.to_images(random.integers(0, 256, shape, np.uint8))
            return target.to_tensor(np.stack([normalise(image, recipe) for image in pixels]))
        meant = self._by_name(spec, shape)
        if meant is not None:
            return np.broadcast_to(meant, shape)
        if spec.dtype.kind == "f":
            return random.random(shape, np.float32)
        if spec.dtype.kind == "b":  # a single one is a switch such as is_training, and stays off
            return random.integers(0, 2, shape) if np.prod(shape) > 1 else np.zeros(shape)
        return random.integers(*self._integer_range(spec, shape), shape, spec.dtype)

    def _by_name(self, spec: TensorSpec, shape: tuple[int, ...]) -> np.ndarray | int | None:
        """The values of an input whose name says what it means."""
        name, is_integer = spec.name.lower(), spec.dtype.kind in "iu"
        is_picture = spec.dtype.kind == "f" and len(shape) > 3
        if "mask" in name and not is_picture:  # attend to everything
            return 1
        if is_integer and re.search("token_type|type_ids|segment", name):
            return 0
        if is_integer and "position" in name and shape:
            return np.arange(shape[-1]) % self._table_sizes.get(spec.name, shape[-1] or 1)
        if is_integer and re.search(r"len(gth)?s?($|[^a-z])", name) and len(shape) <= 1:
            return self._sequence_length()
        holds_pairs = shape[-1:] == (2,)  # a detector's height and width, or its factor for each
        if holds_pairs and "scale_factor" in name:
            return 1
        if holds_pairs and self._images and re.search("size|shape", name):
            return np.array(self._image_size())
        return None

    def _image_size(self) -> tuple[int, ...]:
        """The height and width of the first image input."""
        name, target = next(iter(self._images.items()))
        return target.to_images(np.broadcast_to(0, self._shapes[name])).shape[1:3]

    def _sequence_length(self) -> int:
        """A length that the main input surely has: its shortest dynamic axis after the batch."""
        assert self._main is not None
        axes, sizes = (self._main.shape or ())[1:], self._shapes[self._main.name][1:]
        dynamic = [size for size, axis in zip(sizes, axes) if not isinstance(axis, int)]
        return min(dynamic or sizes or [1])

    def _integer_range(self, spec: TensorSpec, shape: tuple[int, ...]) -> tuple[int, int]:
        """The least value, and one more than the greatest."""
        limits = np.iinfo(spec.dtype)
        if spec.name in self._table_sizes:
            return 0, min(self._table_sizes[spec.name], limits.max + 1)
        if spec.dtype.itemsize == 1:
            return limits.min, limits.max + 1
        if spec.name in self._images:
            return 0, 256
        # Never 0, which the model may divide by. For a count or a size, 1 is the safest.
        return (1, _SAFE_IDS) if np.prod(shape) > _FEW_VALUES else (1, 2)


def _choose_shapes(
    specs: Sequence[TensorSpec], images: Mapping[str, ImageInput], recipes: Mapping[str, Recipe]
) -> Shapes:
    """Axes of one name get one size. Images choose first, as their recipe may fix it."""
    by_axis: dict[object, int] = {}
    shapes = {}
    for spec in sorted(specs, key=lambda spec: spec.name not in images):
        if spec.name in images:
            target, recipe = images[spec.name], recipes.get(spec.name, Recipe())
            batch, image_size = target.fixed("N") or 1, target.size_for(recipe, _IMAGE_SIZE)
            wanted = target.shape(batch, target.channels(recipe), image_size)
        else:
            wanted = tuple(_axis_size(spec, place) for place in range(len(spec.shape or ())))
        axes = wanted if spec.shape is None else spec.shape
        shapes[spec.name] = tuple(
            by_axis.setdefault(axis, size) if is_named(axis) else size for axis, size in zip(axes, wanted)
        )
        check_size(spec.name, shapes[spec.name], MADE_BITS)
    return shapes


def _axis_size(spec: TensorSpec, place: int) -> int:
    """A dynamic axis gets a size that suits its name and the input's."""
    assert spec.shape
    axis, rank = spec.shape[place], len(spec.shape)
    if isinstance(axis, int):
        return axis
    axis_name, input_name = (axis or "").lower(), spec.name.lower()
    placed_like_a_batch = place == 0 and rank > 1 and not re.search("seq|len|time|num", axis_name)
    if "batch" in axis_name or placed_like_a_batch:
        return 1
    if rank == 1 and "len" in input_name:
        return 1  # one length for each slot of the batch
    named_like_audio = re.search("input_values|wav|pcm|audio$|samples", f"{axis_name} {input_name}")
    if named_like_audio and spec.dtype.kind == "f" and place == rank - 1:
        return _AUDIO_LENGTH
    return _LENGTH


def _table_sizes(model: Model, names: Sequence[str]) -> dict[str, int]:
    """For each of these inputs that indexes a table, the size of the smallest such table."""
    users = consumers(model.graph)
    gathers = {name: list(_gathers(users, name)) for name in names}
    dims = {tensor.name: list(tensor.dims) for tensor in model.graph.initializer}
    # Shape inference is slow, and needed only for a table that is no constant.
    if any(node.input[0] not in dims for nodes in gathers.values() for node in nodes):
        types = inferred(model.proto).items()
        dims = {name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for name, value in types}
    return {name: min(_table_size(node, dims) for node in nodes) for name, nodes in gathers.items() if nodes}


def _table_size(gather: NodeProto, dims: Mapping[str, list[int]]) -> int:
    """Index 0 is all that a table of unknown size is sure to have."""
    shape, axis = dims.get(gather.input[0], []), attribute(gather, "axis", 0)
    return max(shape[axis], 1) if -len(shape) <= axis < len(shape) else 1


def _gathers(users: Mapping[str, list[NodeProto]], name: str) -> Iterator[NodeProto]:
    """The nodes that take the values of the tensor `name` as indices."""
    waiting = [name]
    while waiting:
        tensor = waiting.pop()
        for node in users.get(tensor, []):
            if node.op_type in ("Gather", "GatherElements") and node.input[1] == tensor:
                yield node
            elif node.op_type in (*_MOVES, "Gather") and node.input[0] == tensor:
                waiting += node.output
