"""Our own recipe file: JSON with a version number and the fields of Recipe."""

from __future__ import annotations

import base64
import json
from typing import Any, Mapping

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import PathLike, write_file
from trtdebug.preprocess import settings
from trtdebug.preprocess.recipe import CHECKS, STEP_OF, STEPS, MeanImage, Recipe
from trtdebug.preprocess.sources.source import Source
from trtdebug.text import suggestion

VERSION_KEY = "trtdebug_recipe"
VERSION = 1
METADATA_KEY = "trtdebug.recipe"


def recipe_document(recipe: Recipe) -> dict[str, Any]:
    """Every field as a JSON value, so that a later default cannot change what a saved recipe means."""
    document = {VERSION_KEY: VERSION, "name": recipe.name, **{key: getattr(recipe, key) for key in CHECKS}}
    document = {key: list(value) if isinstance(value, tuple) else value for key, value in document.items()}
    document["guessed"] = [step for step in STEPS if step in recipe.guessed]
    document["mean_image"] = None
    if mean := recipe.mean_image:
        document["mean_image"] = {"shape": list(mean.shape), "float32": base64.b64encode(mean.data).decode()}
    return document


def save_recipe(recipe: Recipe, path: PathLike) -> None:
    """One key a line, since json's indent would give each number of a list its own."""
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in recipe_document(recipe).items()]
    write_file(path, "{\n" + ",\n".join(lines) + "\n}\n")


def own_recipe(document: Mapping[str, Any]) -> Source:
    fields = dict(document)
    if VERSION_KEY not in fields:
        raise InputError("the recipe has no version", f'add "{VERSION_KEY}": {VERSION}')
    version = settings.whole_number(VERSION_KEY, fields.pop(VERSION_KEY), 1, 1 << 31)
    if version > VERSION:
        raise InputError(
            f"is a recipe of version {version}, and this release reads {VERSION}", "update trtdebug"
        )
    known = [*CHECKS, "name", "mean_image"]
    for key in fields:
        if key not in known:
            raise InputError(f"a recipe has no key {settings.quoted(key)}", suggestion(key, known))
    # In a file written by hand, a step that is left out is not stated.
    given = {step for key, step in {**STEP_OF, "mean_image": "values"}.items() if key in fields}
    fields["guessed"] = CHECKS["guessed"]("guessed", fields.get("guessed", [])) | (set(STEPS) - given)
    fields["name"] = str(fields.get("name") or "")
    fields["mean_image"] = _mean_image(fields.get("mean_image"))
    return Source(Recipe(**fields))


def _mean_image(entry: Any) -> MeanImage | None:
    if entry is None:
        return None
    try:
        height, width, channels = entry["shape"]
        values = np.frombuffer(base64.b64decode(entry["float32"]), "<f4").reshape(height, width, channels)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError("mean_image: needs a shape of three axes, and as many float32 values") from error
    return checked_mean(values)


def checked_mean(values: np.ndarray) -> MeanImage:
    if not values.size or values.shape[2] not in (1, 3) or not np.isfinite(values).all():
        raise InputError("the mean image must hold finite values in 1 or 3 channels")
    return MeanImage.of(values)
