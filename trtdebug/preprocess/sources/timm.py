"""timm's `pretrained_cfg`, as `timm.data.create_transform` applies it for evaluation."""

from __future__ import annotations

import math
from typing import Any, Mapping

from trtdebug.errors import InputError
from trtdebug.preprocess import settings
from trtdebug.preprocess.presets import IMAGENET
from trtdebug.preprocess.recipe import PILLOW_FILTERS, Recipe, Size
from trtdebug.preprocess.sources.source import Source

METADATA_KEY = "pretrained_cfg"
DEFAULT_CROP_SHARE = 0.875

_FITS = {"center": "crop", "squash": "stretch", "border": "letterbox"}


def is_timm(document: Mapping[str, Any]) -> bool:
    # The hub's older files hold the same keys at the top level.
    return METADATA_KEY in document or ("input_size" in document and "mean" in document)


def timm_sizes(document: Mapping[str, Any]) -> list[Size]:
    """The size that the model was trained at, and any other that it was tested at."""
    config = _config(document)
    sizes = [_size(config, key) for key in ("input_size", "test_input_size") if config.get(key)]
    return sizes or [(224, 224)]


def timm_recipe(document: Mapping[str, Any], size: Size | None) -> Source:
    config = _config(document)
    trained, *tested = timm_sizes(document)
    size = size or trained
    at_test_size = size != trained and size in tested
    key = "test_crop_pct" if at_test_size and config.get("test_crop_pct") else "crop_pct"
    share = crop_share(key, config.get(key) or DEFAULT_CROP_SHARE)
    fit = _FITS[settings.one_of("crop_mode", config.get("crop_mode") or "center", _FITS)]
    filters = [name[len("pil-") :] for name in PILLOW_FILTERS]
    mean = settings.per_channel("mean", config.get("mean", IMAGENET["mean"]))
    recipe = Recipe(
        fit,
        "pil-" + settings.one_of("interpolation", config.get("interpolation") or "bicubic", filters),
        scale=(1 / 255,),
        mean=mean,
        std=config.get("std", IMAGENET["std"]),
        size=size,
        resize=(math.floor(size[0] / share), math.floor(size[1] / share)),
        size_rounding="round" if fit == "crop" and size[0] != size[1] else None,
        pad=tuple(round(255 * level) for level in mean) if fit == "letterbox" else (0,),
    )
    return Source(recipe)


def crop_share(what: str, value: Any) -> float:
    share = settings.number(what, value)
    if not 0.1 <= share <= 10:
        raise InputError(f"{what}: {share:g} is not a share of the image, such as 0.875")
    return share


def _config(document: Mapping[str, Any]) -> Mapping[str, Any]:
    config = document.get(METADATA_KEY, document)
    if not isinstance(config, dict):
        raise InputError(f"{METADATA_KEY}: is not a JSON object")
    return config


def _size(config: Mapping[str, Any], key: str) -> Size:
    return settings.sides(key, config[key][-2:] if isinstance(config[key], list) else config[key])
