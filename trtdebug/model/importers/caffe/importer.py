"""A Caffe network, ready to be converted layer by layer."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto

from trtdebug.model.importers.builder import Builder, Refusal, Shape
from trtdebug.model.importers.caffe import arithmetic, filters, shapes, ssd
from trtdebug.model.importers.caffe.context import Call, Weights
from trtdebug.model.importers.caffe.crop import crop_offsets
from trtdebug.model.importers.caffe.data_layers import fed_shape, transform_of
from trtdebug.model.importers.caffe.net import Layer, inference_net
from trtdebug.model.importers.caffe.prototxt import read_prototxt
from trtdebug.model.importers.caffe.weights import read_blobs
from trtdebug.model.importers.source import Source, outline_of
from trtdebug.model.model import Model
from trtdebug.model.spec import TensorSpec
from trtdebug.report import Finding
from trtdebug.text import listing

_LAYERS = {**filters.LAYERS, **arithmetic.LAYERS, **shapes.LAYERS, **ssd.LAYERS}
_KEEP_CHANNELS = ("batchnorm", "bias", "dropout", "mvn", "pooling", "power", "relu", "scale", "split")
_FLOAT = np.dtype("float32")


class CaffeSource(Source):
    """Zeros stand in for the weights until `use` names their file."""

    def __init__(self, path: Path) -> None:
        message, unknown_settings = read_prototxt(path)
        self.net = inference_net(path, message)
        self.layers = {layer.name: layer for layer in self.net.layers}
        self.weights = Weights()
        self.transforms = {}
        input_shapes = dict(self.net.inputs)
        for layer in (layer for layer in self.net.data_layers if layer.top):
            self.transforms[layer.top[0]] = transform = transform_of(layer, path)
            input_shapes[layer.top[0]] = fed_shape(layer, transform)
        self.declared = {name: TensorSpec(name, _FLOAT, shape) for name, shape in input_shapes.items()}
        nodes = map(_outline_node, self.net.layers)
        self.outline = outline_of(path, "caffe", nodes, self.net.inputs, self.net.outputs)
        self.offsets, crop_notes = crop_offsets(self.net)
        self.outline.notes += crop_notes
        if unknown_settings:
            self.outline.notes.append(
                f"ignored {listing(unknown_settings)}, which trtdebug does not know; the model's own Caffe "
                "may compute otherwise"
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
        call = Call(builder, layer.settings, inputs, self.weights, self.offsets.get(node.name))
        made = _LAYERS[layer.kind](call)
        return [builder.copy_if_named(tensor) for tensor in ([made] if isinstance(made, str) else made)]

    def input_shape(self, builder: Builder, name: str, stated: Shape | None) -> Shape | None:
        channels = self._channels_read(name)
        if stated is None:
            return None if channels is None else (1, channels, "height", "width")
        if stated[1:2] == ("channels",):
            return (stated[0], channels or "channels", *stated[2:])
        if len(stated) == 3 and channels == stated[0] != stated[1]:
            return (1, *stated)  # without the batch, as TensorRT's Caffe parser and DeepStream write it
        return stated

    def warnings(self, node: NodeProto) -> list[Finding]:
        if self.layers[node.name].settings.batch_norm_param.use_global_stats:
            return []
        evidence = (
            f"BatchNorm layer {node.name} has use_global_stats: false, so Caffe normalises by each batch "
            "even when testing; the ONNX uses the stored statistics"
        )
        fix = "delete that line from the prototxt"
        return [Finding("training-mode", "confirmed", node.name, evidence, fix)]

    def metadata(self, model: Model) -> dict[str, Any]:
        transforms = (self.transforms.get(value.name) for value in model.graph.input)
        return next(({"caffe.transform": transform} for transform in transforms if transform), {})

    def _channels_read(self, name: str) -> int | str | None:
        """How many channels the first convolution after a blob expects.

        None if there is no convolution, and a dynamic axis if its weights are unknown.
        """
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


def _outline_node(layer: Layer) -> NodeProto:
    return NodeProto(name=layer.name, op_type=layer.settings.type, input=layer.bottoms, output=layer.tops)
