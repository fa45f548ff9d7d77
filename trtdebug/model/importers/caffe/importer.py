"""A Caffe network as a source for translation."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto

from trtdebug.model.importers.builder import Builder, Refusal, Shape
from trtdebug.model.importers.caffe import arithmetic, filters, shapes, ssd
from trtdebug.model.importers.caffe.context import Call, Weights
from trtdebug.model.importers.caffe.feeding import fed_shape, transform_of
from trtdebug.model.importers.caffe.geometry import crop_offsets
from trtdebug.model.importers.caffe.net import inference_net
from trtdebug.model.importers.caffe.prototxt import read_prototxt
from trtdebug.model.importers.caffe.weights import read_blobs
from trtdebug.model.importers.source import Source, outline_of
from trtdebug.model.model import Model
from trtdebug.model.spec import TensorSpec
from trtdebug.report import Finding
from trtdebug.text import listing

_LAYERS = {**filters.LAYERS, **arithmetic.LAYERS, **shapes.LAYERS, **ssd.LAYERS}
_KEEP_CHANNELS = ("batchnorm", "bias", "dropout", "mvn", "pooling", "power", "relu", "scale", "split")


class CaffeSource(Source):
    """Zeros stand in for the weights until `use` names their file."""

    def __init__(self, path: Path) -> None:
        message, foreign = read_prototxt(path)
        self.net = inference_net(path, message)
        self.layers = {layer.name: layer for layer in self.net.layers}
        self.weights = Weights()
        nodes = [
            NodeProto(name=n.name, op_type=n.settings.type, input=n.bottoms, output=n.tops)
            for n in self.net.layers
        ]
        self.outline = outline_of(path, "caffe", nodes, self.net.inputs, self.net.outputs)
        feeders = {layer.top[0]: layer for layer in self.net.feeders if layer.top}
        self.transforms = {name: transform_of(layer, path) for name, layer in feeders.items()}
        fed = {name: fed_shape(layer, self.transforms[name]) for name, layer in feeders.items()}
        stated = {**self.net.inputs, **fed}
        self.declared = {name: TensorSpec(name, np.dtype("float32"), shape) for name, shape in stated.items()}
        self.offsets, notes = crop_offsets(self.net)
        self.outline.notes += notes
        if foreign:
            self.outline.notes.append(
                f"ignored {listing(foreign)}, which trtdebug does not know; the model's own Caffe may "
                "compute otherwise"
            )

    def use(self, weights: Path) -> None:
        self.weights = Weights(weights, read_blobs(weights))
        self.outline.files[1:] = [weights]

    def parameters(self, node: NodeProto) -> int:
        return sum(map(math.prod, self.weights.taken.get(self.layers[node.name].settings.name, [])))

    def knows(self, node: NodeProto) -> bool:
        return self.layers[node.name].kind in _LAYERS

    def convert(self, builder: Builder, node: NodeProto, inputs: list[str]) -> list[str]:
        layer = self.layers[node.name]
        if not inputs:
            raise Refusal("has no bottom")
        made = _LAYERS[layer.kind](
            Call(builder, layer.settings, inputs, self.weights, self.offsets.get(node.name))
        )
        return [builder.own(tensor) for tensor in ([made] if isinstance(made, str) else made)]

    def input_shape(self, builder: Builder, name: str, stated: Shape | None) -> Shape | None:
        if stated is not None and stated[1:2] != ("channels",):
            if len(stated) == 3 and self._channels_read(name) == stated[0] != stated[1]:
                return (1, *stated)  # as TensorRT's Caffe parser and DeepStream write it
            return stated
        channels = self._channels_read(name)
        if stated is None:
            return None if channels is None else (1, channels, "height", "width")
        return (stated[0], channels or "channels", *stated[2:])

    def warnings(self, node: NodeProto) -> list[Finding]:
        if self.layers[node.name].settings.batch_norm_param.use_global_stats:
            return []
        evidence = (
            f"BatchNorm layer {node.name} has use_global_stats: false, so Caffe normalises by each batch "
            "even when testing; the ONNX uses the stored statistics"
        )
        return [
            Finding("training-mode", "confirmed", node.name, evidence, "delete that line from the prototxt")
        ]

    def metadata(self, model: Model) -> dict[str, Any]:
        transforms = (self.transforms.get(value.name) for value in model.graph.input)
        return next(({"caffe.transform": transform} for transform in transforms if transform), {})

    def _channels_read(self, name: str) -> int | str | None:
        """How many channels the first convolution after a blob expects, or None if there is none."""
        reached = {name}
        for layer in self.net.layers:
            if reached.isdisjoint(layer.bottoms[:1]):
                continue
            if layer.kind in _KEEP_CHANNELS:
                reached.update(layer.tops)
            elif layer.kind == "convolution":
                shape = next((blob.shape for blob in self.weights.blobs.get(layer.settings.name, [])), ())
                return shape[1] * layer.settings.convolution_param.group if len(shape) == 4 else "channels"
        return None
