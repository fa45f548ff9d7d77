"""The model and the right tensors, as the application's engine takes and returns them."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Sequence

import numpy as np
from onnx import helper

from trtdebug.causes.application.inputs import RightInput
from trtdebug.causes.application.picture.faults import tensor_scene
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.jobs.case import Case
from trtdebug.jobs.samples import Sample
from trtdebug.judge.oracle import Oracle
from trtdebug.judge.tensor import Tolerance
from trtdebug.model.graph import all_nodes, refill
from trtdebug.model.model import Model
from trtdebug.model.names import Names
from trtdebug.model.spec import Tensors, TensorSpec
from trtdebug.preprocess.decode import read_header, read_image

UFF_RULE = "a UFF engine takes and returns CHW although its graph is NHWC, so CHW data is right here"

_TO_PLANES, _TO_PIXELS = (0, 3, 1, 2), (0, 2, 3, 1)


class Subject:
    """With `planar`, the engine holds in CHW each tensor of four axes that the graph has in NHWC."""

    def __init__(self, case: Case, planar: bool, tolerance: Tolerance, oracle: Oracle | None = None) -> None:
        self.case, self.samples, self.planar = case, case.samples, planar
        self.oracle = oracle or Oracle(_with_planar_ends(case.model) if planar else case.model, tolerance)
        self.sample = lru_cache(8)(self._sample)
        self.inputs = lru_cache(4)(self._inputs)
        self.expected = lru_cache(8)(lambda index: self.oracle.reference.run(self.sample(index).tensors))

    def input_specs(self) -> list[TensorSpec]:
        return _specs(self.sample(0).tensors)

    def output_specs(self) -> list[TensorSpec]:
        """With the right shapes, except for lists of detections, of which an application may have more."""
        shapes = {
            name: values.shape
            for name, values in self.expected(0).items()
            if name not in self.oracle.selected
        }
        return [replace(spec, shape=shapes.get(spec.name, spec.shape)) for spec in self.case.model.outputs]

    def _sample(self, index: int) -> Sample:
        sample = self.samples[index]
        if self.planar:
            sample.tensors = {
                n: np.ascontiguousarray(x.transpose(_TO_PLANES)) if x.ndim == 4 else x
                for n, x in sample.tensors.items()
            }
        return sample

    def _inputs(self, index: int) -> dict[str, RightInput]:
        sample = self.sample(index)
        return {
            name: RightInput(tensor, lru_cache(4)(lambda slot, name=name: self._scene(sample, name, slot)))
            for name, tensor in sample.tensors.items()
        }

    def _scene(self, sample: Sample, name: str, slot: int) -> Scene | None:
        tensor, recipe = sample.tensors[name], self.samples.recipe
        target = self.samples.image_inputs.get(name)
        files = sample.images_of.get(name)
        if target is None or recipe is None or not files:
            return tensor_scene(tensor, slot) if tensor.ndim > 2 else None
        own = tensor.transpose(_TO_PIXELS) if self.planar and tensor.ndim == 4 else tensor
        height, width, channels = target.to_images(own).shape[1:]
        file, planar = files[slot % len(files)], self.planar or not target.order.endswith("C")
        pixels, orientation = read_image(file), read_header(file).orientation
        return Scene(pixels, recipe, (height, width), channels, planar, tensor.dtype, orientation)


def takes_planes(model: Model, captured: Sequence[Sequence[int]]) -> bool:
    """Whether it is a UFF engine that takes CHW. `captured` are its inputs' shapes, from a capture."""
    if model.format != "uff":
        return False
    channels = [spec.shape[-1] for spec in model.inputs if spec.shape and len(spec.shape) == 4]
    images = [shape for shape in captured if len(shape) in (3, 4)]
    interleaved = any(shape[-1] in channels and shape[-1] != shape[-3] for shape in images)
    return not interleaved and any(len(spec.shape or ()) == 4 for spec in (*model.inputs, *model.outputs))


def _specs(tensors: Tensors) -> list[TensorSpec]:
    return [TensorSpec(name, values.dtype, values.shape) for name, values in tensors.items()]


def _with_planar_ends(model: Model) -> Model:
    model = model.copy()
    graph, names = model.graph, Names(model.graph)
    first, last = [], []
    for value in (*graph.input, *graph.output):
        axes = value.type.tensor_type.shape.dim
        if len(axes) != 4:
            continue
        inner = names.fresh(f"{value.name}_nhwc")
        for ends in (ends for node in all_nodes(graph) for ends in (node.input, node.output)):
            ends[:] = [inner if name == value.name else name for name in ends]
        refill(axes, [axes[axis] for axis in _TO_PLANES])
        if any(value is other for other in graph.input):
            first.append(helper.make_node("Transpose", [value.name], [inner], inner, perm=_TO_PIXELS))
        else:
            last.append(helper.make_node("Transpose", [inner], [value.name], inner, perm=_TO_PLANES))
    refill(graph.node, [*first, *graph.node, *last])
    del graph.value_info[:]
    return model
