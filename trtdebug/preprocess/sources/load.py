"""Loads a recipe from a file of any kind that --preprocess takes."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping

from trtdebug.errors import InputError
from trtdebug.files import PathLike, read_text
from trtdebug.preprocess.recipe import CHECKS, Size
from trtdebug.preprocess.sources import huggingface, own, timm, ultralytics
from trtdebug.preprocess.sources.deepstream import deepstream_recipe
from trtdebug.preprocess.sources.deepstream_config import is_deepstream_config, read_deepstream_config
from trtdebug.preprocess.sources.parsing import YAML_SUFFIXES, json_object, parse_yaml
from trtdebug.preprocess.sources.source import Source, blaming

_KINDS = (
    "give an nvinfer or nvdspreprocess config, a preprocessor_config.json, timm's config.json, "
    "Ultralytics' metadata.yaml or a trtdebug recipe"
)


def load_recipe(path: PathLike, size: Size | None = None) -> Source:
    """`size` is the model's, where it is fixed: some libraries' rules depend on it."""
    file, text = Path(path), read_text(path)
    with blaming(file):
        if file.suffix.lower() == ".json" or text.lstrip().startswith("{"):
            source = _from_document(json_object(text), file, size)
        elif file.suffix.lower() in YAML_SUFFIXES and not is_deepstream_config(text):
            document = parse_yaml(text)
            source = _from_document(document if isinstance(document, dict) else {}, file, size)
        elif is_deepstream_config(text) or "[primary-gie]" in text:
            source = deepstream_recipe(read_deepstream_config(file))
        else:
            raise InputError("holds no recipe", _KINDS)
    return replace(source, origin=str(file), files=tuple(dict.fromkeys((file, *source.files))))


def _from_document(document: Mapping[str, Any], file: Path, size: Size | None) -> Source:
    if own.VERSION_KEY in document or (document and document.keys() <= CHECKS.keys()):
        return own.own_recipe(document)
    if timm.is_timm(document):
        return timm.timm_recipe(document, size)
    if ultralytics.is_ultralytics(document):
        return ultralytics.ultralytics_recipe(document, size)
    if isinstance(document.get("image_processor"), dict):  # processor_config.json
        document = document["image_processor"]
    if not huggingface.is_huggingface(document):
        raise InputError("holds no recipe", _KINDS)
    return _huggingface(document, file.with_name("config.json"), size)


def _huggingface(document: Mapping[str, Any], config: Path, size: Size | None) -> Source:
    """Where the document names no processor class, the model's `config` does."""
    if huggingface.class_name(document) or not config.is_file():
        return huggingface.huggingface_recipe(document, size)
    with blaming(config):
        model_type = str(json_object(read_text(config)).get("model_type", ""))
    return replace(huggingface.huggingface_recipe(document, size, model_type), files=(config,))
