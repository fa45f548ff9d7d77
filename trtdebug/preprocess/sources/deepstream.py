"""What nvinfer or nvdspreprocess does to a frame under a given config."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import existing_file
from trtdebug.preprocess import settings
from trtdebug.preprocess.recipe import COLORS, STEPS, MeanImage, Recipe, Size, subtract_then_scale
from trtdebug.preprocess.sources.deepstream_config import DeepStreamConfig
from trtdebug.preprocess.sources.source import Source, is_file
from trtdebug.text import shape_text

# The closest OpenCV filter for each value of scaling-filter.
_FILTERS = ("nearest", "linear", "cubic", "area", "lanczos", "linear", "nearest")
_DEFAULT_FILTER = 6
_PLATFORM_FILTERS = range(2, 6)  # these differ between a GPU and Jetson's VIC
_STOCK_LIBRARY = "libcustom2d_preprocess.so"
_MOST_REMARKS = 5
_SCALER_NOTE = "DeepStream's scalers are closed source, so its resized pixels may differ a little"


@dataclass(frozen=True)
class KeyNames:
    """The keys that the two plugins name differently. `group` holds the scale, `offsets` and `mean-file`."""

    color: str
    scale: str
    group: str


KEY_NAMES = {
    "nvinfer": KeyNames("model-color-format", "net-scale-factor", "property"),
    "nvdspreprocess": KeyNames("network-color-format", "pixel-normalization-factor", "user-configs"),
}


def deepstream_recipe(config: DeepStreamConfig) -> Source:
    keys = KEY_NAMES[config.plugin]
    filter_number = config.choice("scaling-filter", range(len(_FILTERS)), _DEFAULT_FILTER)
    recipe = Recipe(
        fit="letterbox" if config.switch("maintain-aspect-ratio") else "stretch",
        filter=_FILTERS[filter_number],
        color=config.choice(keys.color, COLORS),
        size=network_size(config),
        anchor="center" if config.switch("symmetric-padding") else "corner",
        pad=(0,),
        size_rounding="floor",
        even_source=True,
        guessed=frozenset({"filter"} if filter_number in _PLATFORM_FILTERS else ()),
    )
    source = _with_values(Source(recipe, files=(config.path,)), config, keys)
    source = source.noting(_SCALER_NOTE, *_ignored_keys(config))
    if _works_on_crops(config):
        note = f"{config.path.name} works on objects or regions, so give an image that is cropped to one"
        source = source.noting(note)
    elsewhere = _made_elsewhere(config)
    return source.guessing(*STEPS).noting(elsewhere) if elsewhere else source


def network_size(config: DeepStreamConfig) -> Size | None:
    """The size that the config states. Without one, nvinfer takes the engine's."""
    if config.entry("processing-height") and config.entry("processing-width"):
        sides = [config.number(key, 0) for key in ("processing-height", "processing-width")]
        return settings.sides(config.where("processing-height"), sides)
    for key, length in (("infer-dims", 3), ("uff-input-dims", 4), ("input-dims", 4)):
        dims = config.numbers(key)
        if dims and len(dims) != length:
            problem = f"takes {length} numbers, starting with channels;height;width"
            raise InputError(f"{config.where(key)}: {problem}")
        if dims:
            return settings.sides(config.where(key), dims[1:3])
    return None


def writes_channels_last(config: DeepStreamConfig) -> bool:
    return config.choice("network-input-order", (False, True, False))


def _with_values(source: Source, config: DeepStreamConfig, keys: KeyNames) -> Source:
    channels = 1 if source.recipe.color == "gray" else 3
    scale = config.number(keys.scale, 1, keys.group)
    offsets = config.numbers("offsets", keys.group)
    if scale <= 0:
        scale, offsets = 1, []
        where = config.where(keys.scale, keys.group)
        source = source.noting(f"{where} is not positive, so it and offsets are ignored")
    if offsets and len(offsets) != channels:
        raise InputError(f"{config.where('offsets', keys.group)}: takes {channels}, one for each channel")
    mean_file = config.file("mean-file", keys.group)
    if mean_file and is_file(mean_file):
        source = replace(source, files=(*source.files, mean_file))
        return source.changed(**subtract_then_scale([0], scale), mean_image=_read_mean(mean_file, channels))
    source = source.changed(**subtract_then_scale(offsets or [0], scale))
    if mean_file:
        where = config.where("mean-file", keys.group)
        return source.guessing("values").noting(f"{where}: {mean_file} is missing, so it is not subtracted")
    return source


def _read_mean(path: Path, channels: int) -> MeanImage:
    """As nvinfer reads it: the bytes after the header, whatever the header says of channels and depth."""
    content = existing_file(path).read_bytes()
    header = re.match(rb"\s*P[36]\s+(\d{1,5})\s+(\d{1,5})\s+\S+\s", content[:256])
    if not header:
        raise InputError(
            f"{path}: is not a PPM file as DeepStream reads them", "save it as P6, with no comment"
        )
    shape = int(header[2]), int(header[1]), channels
    pixels, needed = np.frombuffer(content, np.uint8, offset=header.end()), math.prod(shape)
    if not 0 < needed <= pixels.size:
        raise InputError(f"{path}: is too short for a mean image of {shape_text(shape)}")
    return MeanImage.of(pixels[:needed].reshape(shape))


def _ignored_keys(config: DeepStreamConfig) -> list[str]:
    remarks = []
    for entry, meant in config.unknown():
        hint = f"; did you mean {meant}?" if meant else ""
        remarks.append(f"line {entry.line}: DeepStream ignores the unknown key {entry.key}{hint}")
    remarks += [f"line {entry.line}: a later line replaces this {entry.key}" for entry in config.overridden()]
    if len(remarks) > _MOST_REMARKS:
        remarks[_MOST_REMARKS:] = [f"{len(remarks) - _MOST_REMARKS} more keys have no effect"]
    return [f"{config.path}: {remark}" for remark in remarks]


def _works_on_crops(config: DeepStreamConfig) -> bool:
    regions = any(entry.key == "process-on-roi" and entry.value == "1" for entry in config.entries)
    return regions or config.words("process-mode") == ["2"] or config.words("process-on-frame") == ["0"]


def _made_elsewhere(config: DeepStreamConfig) -> str:
    """A note if another plugin or library makes the tensor, so that this config does not describe it."""
    if config.switch("input-tensor-from-meta"):
        return f"{config.where('input-tensor-from-meta')} is on, so give the nvdspreprocess config instead"
    library = config.file("custom-lib-path")
    if config.plugin == "nvdspreprocess" and library and library.name != _STOCK_LIBRARY:
        return f"{config.where('custom-lib-path')}: {library.name} may do anything; this is the stock recipe"
    return ""
