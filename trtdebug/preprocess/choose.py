"""Settles the recipe: a preset, a file, what lies beside the model or a guess, with the flags on top."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.model.model import Model
from trtdebug.preprocess.guess import GUESSED, guess_recipe
from trtdebug.preprocess.layout import ImageInput
from trtdebug.preprocess.presets import PRESETS
from trtdebug.preprocess.recipe import RAW_VALUES, STEP_OF, Recipe, Size
from trtdebug.preprocess.sources.beside import discover
from trtdebug.preprocess.sources.caffe import with_mean_file
from trtdebug.preprocess.sources.load import load_recipe
from trtdebug.preprocess.sources.source import Source
from trtdebug.preprocess.values import gain_and_offset
from trtdebug.text import shape_text, suggestion

_LEAST_LEVELS = 16  # fewer cannot be meant for an integer input
_GUESS_NOTE = "the preprocessing is a guess, so predictions may be off: state it with --preprocess"


def choose_recipe(
    preprocess: PathLike | Recipe | None,
    flags: Mapping[str, Any],
    target: ImageInput,
    model: Model | None = None,
    beside: Path | None = None,
    metadata: Mapping[str, str] | None = None,
) -> Source:
    """The recipe for `target`. `flags` maps fields of Recipe to the values that the user gave for them."""
    mean_file = flags["mean"] if isinstance(flags.get("mean"), Path) else None
    if preprocess is not None:
        source = named_recipe(preprocess, target)
    else:
        found, notes = discover(beside, metadata or {}, target)
        source = (found or Source(guess_recipe(target, model), GUESSED)).noting(*notes)
        value_flags = [key for key in flags if STEP_OF[key] == "values"]
        completes_prototxt = found and mean_file and value_flags == ["mean"]
        if value_flags and not completes_prototxt:
            source = _from_raw_pixels(source, was_found=found is not None)
    if mean_file:
        source = _with_flags(source, {**flags, "mean": 0}, target)
        source = with_mean_file(source, mean_file, target.size or source.recipe.size)
    else:
        source = _with_flags(source, flags, target)
    source = _for_channels(source, target, flags)
    source = _for_dtype(source, target, flags)
    source = _for_size(source, target.size)
    return source if source.recipe.states("values") else source.noting(_GUESS_NOTE)


def named_recipe(preprocess: PathLike | Recipe, target: ImageInput | None = None) -> Source:
    """What `--preprocess` names."""
    if isinstance(preprocess, Recipe):
        return Source(preprocess, "the caller")
    name = os.fspath(preprocess).strip().lower().replace("_", "-")
    if isinstance(preprocess, str) and name in PRESETS:
        return Source(PRESETS[name], f"preset {name}")
    if not os.path.lexists(preprocess):
        raise InputError(
            f"--preprocess {preprocess}: is neither a preset nor a file", suggestion(name, PRESETS)
        )
    return load_recipe(preprocess, target.size if target else None)


def _from_raw_pixels(source: Source, was_found: bool) -> Source:
    """With no preset, `--scale 0.5` means just that: nothing of another normalisation stays."""
    if was_found:
        note = f"the value flags start from raw pixels, so the normalisation in {source.origin} is not used"
        return source.changed(**RAW_VALUES).noting(note)
    plain = Recipe(color=source.recipe.color, guessed=source.recipe.guessed)
    return replace(source, recipe=plain, origin="")


def _with_flags(source: Source, flags: Mapping[str, Any], target: ImageInput) -> Source:
    if not flags:
        return source
    recipe, changes = source.recipe, dict(flags)
    guessed = set(recipe.guessed)
    fit = flags.get("fit", recipe.fit)
    if "fit" in flags and (fit, recipe.fit) != ("crop", "crop"):
        changes.setdefault("resize", None)  # 256 belongs to the crop, not to a stretch in its place
    is_deepstream = recipe.even_source  # whose rounding and padding hold for both of its fits
    if fit != recipe.fit and not is_deepstream:
        changes = {"size_rounding": None, "pad": Recipe.pad, **changes}
        guessed.add("pad")
    if "resize" in flags:  # it is meant for this model, whatever size the recipe was written for
        changes["size"] = target.size or recipe.size or flags["resize"]
    if "mean" in flags:
        changes["mean_image"] = None
    guessed -= {STEP_OF[key] for key in flags if key != "resize"}
    origin = f"{source.origin}, changed by flags" if source.origin else "flags"
    return replace(source, origin=origin).changed(**changes, guessed=guessed, name="")


def _for_channels(source: Source, target: ImageInput, flags: Mapping[str, Any]) -> Source:
    """A one-channel input gets gray pixels, and the average of any per-channel values."""
    recipe = source.recipe
    if target.channels(recipe) != 1:
        return source
    lists = {key: getattr(recipe, key) for key in ("scale", "mean", "std") if len(getattr(recipe, key)) > 1}
    for key in flags:
        if key in lists or (key == "color" and recipe.color != "gray"):
            raise InputError(
                f"--{key} is for three channels, but input {target.spec} has one",
                "leave it out" if key == "color" else "give one value",
            )
    source = source.changed(color="gray", guessed=recipe.guessed - {"color"})
    if not lists:
        return source
    averages = {key: sum(numbers) / 3 for key, numbers in lists.items()}
    note = f"input {target.spec.name} has one channel, so it gets the average of the recipe's three"
    return source.changed(**averages).guessing("values").noting(note)


def _for_dtype(source: Source, target: ImageInput, flags: Mapping[str, Any]) -> Source:
    """An integer input that cannot hold the recipe's values gets raw pixels, unless flags gave them."""
    recipe, dtype = source.recipe, target.spec.dtype
    gain, offset = gain_and_offset(recipe, target.channels(recipe))
    ends = np.concatenate([offset, offset + 255 * gain])
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    coarse = dtype.kind != "f" and np.abs(gain).min() * 255 < _LEAST_LEVELS
    in_range = float(limits.min) - 1 <= ends.min() and ends.max() <= float(limits.max) + 1
    if in_range and not coarse:
        return source
    problem = f"the recipe gives {ends.min():.3g} to {ends.max():.3g}, which input {target.spec} cannot hold"
    if dtype.kind == "f" or any(STEP_OF[key] == "values" for key in flags):
        fix = "change --scale, --mean or --std; an integer input usually takes raw pixels"
        raise InputError(problem, fix)
    source = source.changed(**{**RAW_VALUES, "mean": 128 if dtype == np.int8 else 0}, name="")
    return source.guessing("values").noting(f"{problem}, so the pixels are not normalised")


def _for_size(source: Source, size: Size | None) -> Source:
    """Scale the recipe to a model whose size is fixed."""
    recipe = source.recipe
    if not size:
        return source
    if source.files and recipe.size not in (None, size):
        sizes = f"{shape_text(recipe.size)}, and the model takes {shape_text(size)}"
        source = source.noting(f"{source.files[0]} is written for {sizes}")
    return source.changed(size=size, resize=recipe.resize and recipe.box(size))
