"""Finds a model's recipe in its metadata or in the files beside it."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Mapping, Sequence

from trtdebug.errors import InputError
from trtdebug.files import read_text
from trtdebug.preprocess.layout import ImageInput
from trtdebug.preprocess.recipe import STEPS, Size
from trtdebug.preprocess.sources import caffe, own, timm, ultralytics
from trtdebug.preprocess.sources.deepstream_config import read_deepstream_config
from trtdebug.preprocess.sources.load import load_recipe
from trtdebug.preprocess.sources.neighbours import Neighbours
from trtdebug.preprocess.sources.parsing import MAX_CONFIG_CHARACTERS, YAML_SUFFIXES, json_object
from trtdebug.preprocess.sources.source import Source, blaming
from trtdebug.text import listing, shape_text

_CONFIG_SUFFIXES = (".txt", ".ini", ".cfg", ".conf", *YAML_SUFFIXES)
_MOST_CONFIGS = 200  # a folder with more text files holds annotations


def discover(
    model: Path | None, metadata: Mapping[str, str], target: ImageInput
) -> tuple[Source | None, list[str]]:
    """The recipe, if one is found, and why any candidates were passed over."""
    if model is None:
        return from_metadata(metadata, Path(), target.size), []
    near = Neighbours(model)
    notes: list[str] = []
    source = (
        _own_file(near, target.size)
        or from_metadata(metadata, model, target.size)
        or _hub_file(near, target.size, notes)
        or _deepstream_config(near, notes)
    )
    return source, notes


def from_metadata(metadata: Mapping[str, str], model: Path, size: Size | None) -> Source | None:
    readers = {
        own.METADATA_KEY: own.own_recipe,
        timm.METADATA_KEY: lambda document: timm.timm_recipe(document, size),
        caffe.METADATA_KEY: lambda document: caffe.caffe_recipe(document, model.parent, size),
    }
    for key, reader in readers.items():
        if key in metadata:
            with blaming(f"{model}: metadata {key}"):
                return replace(reader(json_object(metadata[key])), origin=f"the model's metadata ({key})")
    if not ultralytics.is_ultralytics(metadata):
        return None
    with blaming(f"{model}: metadata"):
        source = ultralytics.ultralytics_recipe(metadata, size)
    return replace(source, origin="the model's metadata (Ultralytics)")


def _own_file(near: Neighbours, size: Size | None) -> Source | None:
    files = [path for path in near.own(".recipe.") if path.suffix.lower() in (".json", *_CONFIG_SUFFIXES)]
    if len(files) > 1:
        names = listing([path.name for path in files])
        problem = f"{near.model}: has several recipes beside it: {names}"
        raise InputError(problem, "pick one with --preprocess")
    return load_recipe(files[0], size) if files else None


def _hub_file(near: Neighbours, size: Size | None, notes: list[str]) -> Source | None:
    """A Hugging Face or timm config. One that is passed over adds to `notes`."""
    for file in filter(None, map(near.shared, ("preprocessor_config.json", "config.json"))):
        try:
            document = json_object(read_text(file))
            if file.name.lower() == "config.json" and not timm.is_timm(document):
                continue
            source = load_recipe(file, size)
            sizes = timm.timm_sizes(document) if timm.is_timm(document) else [source.recipe.size]
            objection = _why_not_this_models(near, sizes, size, str(document.get("architecture", "")))
        except InputError as error:
            objection = error.message
        if not objection:
            return source
        notes.append(f"{file} was not used ({objection}); to use it, give it to --preprocess")
    return None


def _why_not_this_models(
    near: Neighbours, sizes: Sequence[Size | None], size: Size | None, architecture: str
) -> str:
    """Why a file with a general name may be another model's. Empty if there is no reason to think so."""
    if architecture and re.search(rf"(?<![a-z0-9]){re.escape(architecture.lower())}(?![a-z0-9])", near.stem):
        return ""
    if size and sizes[0] and size not in sizes:
        return f"it is for {shape_text(sizes[0])}, and the model takes {shape_text(size)}"
    other_models = near.other_models()
    return f"it may belong to {listing(other_models, 2)}" if other_models else ""


def _deepstream_config(near: Neighbours, notes: list[str]) -> Source | None:
    """An nvinfer config that names the model. Several that disagree add to `notes`."""
    files = [path for path in near.files.values() if path.suffix.lower() in _CONFIG_SUFFIXES]
    if len(files) > _MOST_CONFIGS:
        return None
    sources = []
    for file in files:
        with suppress(InputError, OSError):  # most are no configs at all
            if file.stat().st_size <= MAX_CONFIG_CHARACTERS and _names_model(file, near.model):
                sources.append(load_recipe(file))
    if len({source.recipe for source in sources}) > 1:
        names = listing([source.origin for source in sources])
        notes.append(f"{names} name this model and disagree, so none was used; pick one with --preprocess")
    elif sources:
        source = sources[0]
        note = f"{source.origin} says what DeepStream does, which may not be what the model was trained on"
        return source.guessing(*STEPS).noting(note)
    return None


def _names_model(file: Path, model: Path) -> bool:
    config = read_deepstream_config(file)
    return any(path and path.name == model.name for path in (config.model_file, config.engine_file))
