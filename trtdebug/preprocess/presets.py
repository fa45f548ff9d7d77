"""The recipes that `--preprocess` knows by name, and the others that models commonly use."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from trtdebug.preprocess.recipe import STEPS, Recipe

IMAGENET: dict[str, Any] = {"scale": 1 / 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
CLIP: dict[str, Any] = {
    "scale": 1 / 255,
    "mean": (0.48145466, 0.4578275, 0.40821073),
    "std": (0.26862954, 0.26130258, 0.27577711),
}
HALVES: dict[str, Any] = {"scale": 1 / 255, "mean": 0.5, "std": 0.5}
_UNIT: dict[str, Any] = {"scale": 1 / 255}
_CAFFE: dict[str, Any] = {"color": "bgr", "mean": (103.939, 116.779, 123.68)}

# Keras' own loaders differ in their filters (this is `load_img`'s), and no library stands behind the rest.
_ANY_FILTER = frozenset({"filter"})

_NAMED = {
    "imagenet": Recipe("crop", "pil-bilinear", size=(224, 224), resize=(256, 256), **IMAGENET),
    "keras-tf": Recipe(filter="pil-nearest", scale=(1 / 127.5,), mean=(1,), guessed=_ANY_FILTER),
    "keras-caffe": Recipe(filter="pil-nearest", guessed=_ANY_FILTER, **_CAFFE),
    "keras-torch": Recipe(filter="pil-nearest", guessed=_ANY_FILTER, **IMAGENET),
    "yolo": Recipe("letterbox", size=(640, 640), **_UNIT),
    "clip": Recipe("crop", "pil-bicubic", size=(224, 224), **CLIP),
    "unit": Recipe(guessed=_ANY_FILTER, **_UNIT),
    "raw": Recipe(guessed=_ANY_FILTER),
}
PRESETS = {name: replace(recipe, name=name) for name, recipe in _NAMED.items()}

# Common too, but --preprocess does not know them.
_OTHERS = {
    "raw BGR": Recipe(color="bgr"),
    "unit BGR": Recipe(color="bgr", **_UNIT),
    "-1..1 BGR": replace(PRESETS["keras-tf"], color="bgr", filter="linear"),
    "imagenet mean only": Recipe(mean=(123.68, 116.779, 103.939)),
}


def usual_recipes(channels: int = 3) -> list[Recipe]:
    """Distinct recipes to try when none is known, the most common first. Every step is marked as guessed."""
    if channels == 1:
        usual = [PRESETS[name] for name in ("unit", "keras-tf", "raw")]
        usual.append(Recipe(name="mnist", mean=(0.1307,), std=(0.3081,), **_UNIT))
        usual = [replace(recipe, color="gray", filter="linear") for recipe in usual]
    else:
        usual = [*PRESETS.values(), *(replace(recipe, name=name) for name, recipe in _OTHERS.items())]
    return [replace(recipe, guessed=frozenset(STEPS)) for recipe in usual]
