"""Caffe's `transform_param`, which the importer keeps in the model's metadata."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping

from trtdebug.preprocess import settings
from trtdebug.preprocess.recipe import Recipe, Size, subtract_then_scale
from trtdebug.preprocess.sources.own import checked_mean
from trtdebug.preprocess.sources.source import Source, is_file

METADATA_KEY = "caffe.transform"


def caffe_recipe(transform: Mapping[str, Any], folder: Path, size: Size | None) -> Source:
    """The training pictures were resized before Caffe saw them, so the fit and filter stay guesses."""
    scale = settings.factors("scale", transform.get("scale") or 1)[0]
    offsets = settings.per_channel("mean_value", transform.get("mean_value") or 0)
    if not size and transform.get("crop_size"):
        size = settings.sides("crop_size", transform["crop_size"])
    recipe = Recipe(color="bgr", size=size, crop_rounding="floor", **subtract_then_scale(offsets, scale))
    source = Source(recipe).guessing("fit", "filter", "pad")
    if not transform.get("mean_file"):
        return source
    stated = Path(str(transform["mean_file"]))  # relative to wherever Caffe was started
    path = next((p for p in (folder / stated, folder / stated.name, stated) if is_file(p)), None)
    if path is None:
        note = f"the model's mean file {stated} is missing: put it beside the model, or give --mean"
        return source.guessing("values").noting(note)
    return with_mean_file(source, path, size)


def with_mean_file(source: Source, path: Path, size: Size | None) -> Source:
    """Subtract a .binaryproto from the pixels. If it is larger than `size`, both are cropped, as in Caffe."""
    from trtdebug.model.importers.caffe.weights import read_mean

    mean = checked_mean(read_mean(path).transpose(1, 2, 0))
    whole = mean.shape[0], mean.shape[1]
    size = size or whole
    source = source.changed(mean_image=mean, size=size, resize=None if size == whole else whole)
    notes = tuple(note for note in source.notes if "mean file" not in note)  # it is no longer missing
    return replace(source, files=(*source.files, path), notes=notes)
