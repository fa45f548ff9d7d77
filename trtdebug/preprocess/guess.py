"""The likeliest recipe for a model that states none."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtdebug.model.graph import consumers
from trtdebug.model.model import Model
from trtdebug.preprocess.layout import ImageInput
from trtdebug.preprocess.presets import PRESETS
from trtdebug.preprocess.recipe import STEPS, Recipe

_KEEP_VALUES = ("Transpose", "Cast", "Identity", "Reshape", "Unsqueeze", "Resize", "Pad")
# Pixel means and divisors such as 127.5 lie above this, and those for values in 0..1 far below it.
_PIXEL_SIZED = 50

# The origin of a recipe that nobody stated.
GUESSED = "a guess"


def guess_recipe(target: ImageInput, model: Model | None) -> Recipe:
    recipe = PRESETS[_likeliest_preset(target, model)]
    if recipe.filter == "pil-nearest":  # only Keras' own loader would choose it
        recipe = replace(recipe, filter="linear")
    if target.spec.dtype == np.int8:
        recipe = replace(recipe, mean=(128,), name="")
    if model is not None and model.format == "caffe":
        recipe = replace(recipe, color="bgr")
    return replace(recipe, size=recipe.size if recipe.resize else None, guessed=frozenset(STEPS))


def _likeliest_preset(target: ImageInput, model: Model | None) -> str:
    if target.spec.dtype.kind != "f" or (model is not None and _scales_pixels(model, target.spec.name)):
        return "raw"
    if target.fixed("C") == 1:
        return "unit"
    if model is not None and model.format == "caffe":
        return "keras-caffe"
    if target.order.endswith("C"):
        return "keras-tf"
    if target.spec.name == "images":  # the name in the YOLO exporters
        return "yolo"
    ranks = {len(value.type.tensor_type.shape.dim) for value in model.graph.output} if model else set()
    is_classifier = ranks == {2}
    return "imagenet" if is_classifier or target.size == (224, 224) else "unit"


def _scales_pixels(model: Model, name: str) -> bool:
    """Whether the graph starts by bringing 0..255 down itself, as Keras' Rescaling layer does."""
    users = consumers(model.graph)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    while True:
        nodes = [node for node in users.get(name, []) if node.op_type != "Shape"]
        if len(nodes) != 1:
            return False
        node = nodes[0]
        if node.op_type not in _KEEP_VALUES:
            break
        name = node.output[0]
    operands = [constants[operand] for operand in node.input if operand in constants]
    if node.op_type not in ("Add", "Sub", "Div", "Mul") or len(operands) != 1:
        return False
    typical = float(np.abs(model.constant(operands[0])).mean(dtype=np.float64))
    return typical < 1 / _PIXEL_SIZED if node.op_type == "Mul" else typical > _PIXEL_SIZED
