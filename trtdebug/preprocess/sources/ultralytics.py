"""The metadata that Ultralytics writes into its exports, as its predictors apply it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Mapping

from trtdebug.preprocess import settings
from trtdebug.preprocess.presets import PRESETS
from trtdebug.preprocess.recipe import Size
from trtdebug.preprocess.sources.source import Source


def is_ultralytics(metadata: Mapping[str, Any]) -> bool:
    # YOLOv5's exporter writes only these two keys.
    return metadata.get("author") == "Ultralytics" or {"stride", "names"} <= metadata.keys()


def ultralytics_recipe(metadata: Mapping[str, Any], size: Size | None) -> Source:
    size = size or settings.sides("imgsz", metadata.get("imgsz", 640))
    recipe = replace(PRESETS["yolo"], size=size, name="")
    if str(metadata.get("channels")) == "1":
        recipe = replace(recipe, color="gray")
    source = Source(recipe)
    if metadata.get("task") == "classify":
        return source.changed(fit="crop" if size[0] == size[1] else "stretch", filter="pil-bilinear")
    kind = f"{metadata.get('head')} {metadata.get('description')}".lower().replace("-", "")
    if "rtdetr" in kind:
        return source.changed(fit="stretch")
    # YOLOv5's classifiers have the same metadata as its detectors, another recipe, and a size of 224.
    if "task" not in metadata and size[0] <= 224:
        return source.guessing("fit", "filter", "pad", "values")
    return source
