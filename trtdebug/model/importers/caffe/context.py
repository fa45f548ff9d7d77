"""What the conversion of one Caffe layer is given: its settings, its input tensors and its weights."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.model.importers.builder import Builder, Refusal, Shape
from trtdebug.model.importers.caffe.weights import Blobs
from trtdebug.model.spec import check_size
from trtdebug.model.weights import Derived, Stored, Weight
from trtdebug.text import count, shape_text


@dataclass
class Weights:
    """The blobs of a .caffemodel. Without a file, zeros stand in, which is enough to work out shapes."""

    path: Path | None = None
    blobs: Blobs = field(default_factory=dict)
    taken: dict[str, list[tuple[int, ...]]] = field(default_factory=dict)

    def take(self, layer: str, shapes: Sequence[Shape]) -> list[Weight]:
        """A layer's blobs in the shapes that it needs. An axis that is not a number takes what is there."""
        blobs = self.blobs.get(layer, []) if self.path else [_zeros(layer, shape) for shape in shapes]
        if len(blobs) != len(shapes):
            raise self._mismatch(f"{count(len(blobs), 'blob')} for layer {layer}, which needs {len(shapes)}")
        blobs = [self._shaped(layer, blob, shape) for blob, shape in zip(blobs, shapes)]
        if blobs:
            self.taken[layer] = [blob.shape for blob in blobs]
        return blobs

    def _shaped(self, layer: str, blob: Weight, wanted: Shape) -> Weight:
        # Old files pad every blob to four axes.
        rank = max(len(blob.shape), len(wanted))
        held = (1,) * (rank - len(blob.shape)) + blob.shape
        padded = (1,) * (rank - len(wanted)) + wanted
        if any(isinstance(need, int) and need != size for size, need in zip(held, padded)):
            needs = shape_text(size if isinstance(size, int) else None for size in wanted)
            raise self._mismatch(f"{shape_text(blob.shape)} for layer {layer}, which needs {needs}")
        shape: Any = held[rank - len(wanted) :]
        if isinstance(blob, Stored):
            return replace(blob, shape=shape)
        return blob.reshape(shape) if isinstance(blob, np.ndarray) else blob

    def _mismatch(self, what: str) -> InputError:
        return InputError(
            f"{self.path}: does not fit this network: it holds {what}",
            "give this network's own .caffemodel with --weights, and check the input's shape",
        )


def _zeros(layer: str, shape: Shape) -> Weight:
    sizes = [size if isinstance(size, int) else 1 for size in shape]
    check_size(f"the weights of layer {layer}", sizes)
    return Derived(np.broadcast_to(np.float32(0), sizes), np.asarray, np.dtype("float32"))  # takes no memory


@dataclass
class Call:
    """`layer` is the prototxt's message, and `offsets` are a Crop's, where they were derived."""

    builder: Builder
    layer: Any
    inputs: list[str]
    weights: Weights
    offsets: list[int] | None = None

    @property
    def x(self) -> str:
        """The only input."""
        return self.bottoms(1)[0]

    def bottoms(self, number: int) -> list[str]:
        if len(self.inputs) != number:
            raise Refusal(f"has {count(len(self.inputs), 'bottom')}, and takes {number}")
        return self.inputs

    def nchw_shape(self, tensor: str) -> Shape:
        shape = self.builder.shape(tensor)
        if len(shape) != 4:
            raise Refusal(f"takes batch x channels x height x width, and its input is {shape_text(shape)}")
        return shape

    def channels(self) -> int | str | None:
        return self.builder.shape(self.x)[self.builder.axis(self.x, 1)]

    def blobs(self, *shapes: Shape, bias: Shape | None = None) -> list[str]:
        """The layer's weights as constants, then its bias if it has one."""
        taken = self.weights.take(self.layer.name, [*shapes, *([] if bias is None else [bias])])
        labels = ["weights"] * len(shapes) + ["bias"]
        return [self.builder.constant(blob, label) for blob, label in zip(taken, labels)]

    def broadcast_from(self, tensor: str, axis: int) -> str:
        """`tensor`, shaped to broadcast against the first input from `axis` on."""
        rank, own = self.builder.rank(self.inputs[0]), self.builder.rank(tensor)
        if not own or axis + own == rank:
            return tensor
        return self.builder.op("Unsqueeze", tensor, list(range(own, rank - axis)))


def product(sizes: Shape) -> int | None:
    """None if a size is dynamic."""
    known = [size for size in sizes if isinstance(size, int)]
    return math.prod(known) if len(known) == len(sizes) else None
