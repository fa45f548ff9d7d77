"""The picture and the likely recipe behind a tensor that comes with no photo."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtdebug.causes.application.picture.scene import Scene
from trtdebug.preprocess.geometry import place, size_of
from trtdebug.preprocess.presets import usual_recipes
from trtdebug.preprocess.recipe import Recipe
from trtdebug.preprocess.values import gain_and_offset

_SAMPLE = 3000
_LEAST_RANGE = 32  # levels
_WHOLE_PIXELS = 0.1  # their mean distance from a whole number; 0.25 under a wrong normalisation


def inferred_scene(values: np.ndarray, planar: bool, dtype: np.dtype) -> Scene:
    """The scene that renders `values`, which are finite and height x width x 1 or 3 channels."""
    size, channels = size_of(values), values.shape[2]
    usual = _usual_normalisation(values.astype(np.float32))
    low, high = float(values.min()), float(values.max())
    recipe = usual or Recipe(scale=(max(high - low, 1e-6) / 255,), mean=(-low,))
    gain, offset = gain_and_offset(recipe, channels)
    levels = ((values - offset) / gain).astype(np.float32)
    pixels = np.ascontiguousarray(np.broadcast_to(levels, (*size, 3)))
    pixels, recipe = _without_bands(pixels, replace(recipe, color="rgb" if channels == 3 else "gray"))
    return Scene(pixels, recipe, size, channels, planar, dtype, inferred=True, whole_pixels=usual is not None)


def _usual_normalisation(values: np.ndarray) -> Recipe | None:
    """One under which the values are whole pixels."""
    channels = values.shape[2]
    sample = values.reshape(-1, channels)[:: values.size // _SAMPLE + 1]
    fitting = []
    for usual in usual_recipes(channels):
        gain, offset = gain_and_offset(usual, channels)
        levels = (sample - offset) / gain
        if not (levels.min() > -0.5 and levels.max() < 255.5 and np.ptp(levels) > _LEAST_RANGE):
            continue
        # Scores that pile up at 0 and 1 are whole pixels too, so those ends do not count.
        between = levels[(levels > 0.5) & (levels < 254.5)]
        distance = round(float(np.abs(between - np.rint(between)).mean()), 2) if between.size else np.inf
        if distance < _WHOLE_PIXELS:
            fitting.append(((distance, -np.ptp(levels)), usual))
    if not fitting:
        return None
    _, usual = min(fitting, key=lambda fit: fit[0])
    return Recipe(scale=usual.scale, mean=usual.mean, std=usual.std)


def _without_bands(pixels: np.ndarray, recipe: Recipe) -> tuple[np.ndarray, Recipe]:
    """The picture inside a letterbox, with the recipe that puts the bands back."""
    colour = pixels[-1, -1]
    differs = (pixels != colour).any(axis=2)
    if not differs.any() or np.abs(colour - np.clip(np.rint(colour), 0, 255)).max() >= 0.2:
        return pixels, recipe
    rows, columns = np.flatnonzero(differs.any(axis=1)), np.flatnonzero(differs.any(axis=0))
    inside = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    pad = tuple(round(float(level)) for level in colour)
    for anchor in ("center", "corner"):
        boxed = replace(recipe, fit="letterbox", anchor=anchor, pad=pad)
        placement = place(boxed, size_of(pixels[inside]), size_of(pixels))
        if placement.padded and placement.content == inside:
            return np.ascontiguousarray(pixels[inside]), boxed
    return pixels, recipe
