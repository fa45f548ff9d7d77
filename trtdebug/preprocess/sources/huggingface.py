"""Hugging Face's preprocessor_config.json, as the Pillow image processors of transformers 5 apply it."""

from __future__ import annotations

import re
from typing import Any, Mapping

from trtdebug.errors import InputError
from trtdebug.preprocess import settings
from trtdebug.preprocess.presets import CLIP, HALVES, IMAGENET
from trtdebug.preprocess.recipe import Recipe, Size
from trtdebug.preprocess.sources.source import Source
from trtdebug.preprocess.sources.timm import DEFAULT_CROP_SHARE, crop_share

_RESAMPLE = ("pil-nearest", "pil-lanczos", "pil-bilinear", "pil-bicubic", "pil-box", "pil-hamming")
_BILINEAR, _BICUBIC = 2, 3
_KEYS = {"image_processor_type", "feature_extractor_type", "image_mean", "do_resize", "do_rescale"}
_CONVNEXT_NO_CROP = 384  # from this size on, ConvNeXt's processor stretches instead of cropping


def _defaults(
    size: int, resample: int, statistics: Mapping[str, Any], crop: int = 0, **more: Any
) -> dict[str, Any]:
    """A processor's defaults. `square` is whether a bare size means both sides, or else the short one."""
    values = {"image_mean": statistics["mean"], "image_std": statistics["std"]}
    cropping = {"do_center_crop": bool(crop), "crop_size": crop or size}
    return {"size": size, "square": True, "resample": resample, **values, **cropping, **more}


_DETR = _defaults(800, _BILINEAR, IMAGENET, square=False, max_size=1333)
_CLASSES = {
    "vit": _defaults(224, _BILINEAR, HALVES),
    "siglip": _defaults(224, _BICUBIC, HALVES),
    "beit": _defaults(224, _BICUBIC, HALVES),
    "deit": _defaults(256, _BICUBIC, HALVES, crop=224),
    "pvt": _defaults(224, _BICUBIC, IMAGENET),
    "segformer": _defaults(512, _BILINEAR, IMAGENET),
    "dpt": _defaults(384, _BICUBIC, HALVES),
    "blip": _defaults(384, _BICUBIC, CLIP),
    "owlvit": _defaults(768, _BICUBIC, CLIP),
    "rtdetr": _defaults(640, _BILINEAR, IMAGENET, do_normalize=False),
    **dict.fromkeys(("clip", "chineseclip", "bit"), _defaults(224, _BICUBIC, CLIP, crop=224, square=False)),
    **dict.fromkeys(
        ("mobilenetv1", "mobilenetv2"), _defaults(256, _BILINEAR, HALVES, crop=224, square=False)
    ),
    "mobilevit": _defaults(
        224, _BICUBIC, HALVES, crop=256, square=False, do_normalize=False, do_flip_channel_order=True
    ),
    "convnext": _defaults(384, _BICUBIC, HALVES, square=False),
    **dict.fromkeys(("detr", "conditionaldetr", "deformabledetr"), _DETR),
    "yolos": {**_DETR, "multiple": 16},
    "sam": {**_defaults(1024, _BILINEAR, IMAGENET), "size": {"longest_edge": 1024}, "do_pad": True},
}

# The model types that borrow another's processor.
_PROCESSOR_OF = {
    **dict.fromkeys(
        ("swin", "swinv2", "vitmae", "vitmsn", "dinat", "swiftformer", "ijepa", "clipseg"), "vit"
    ),
    **dict.fromkeys(("resnet", "regnet", "cvt", "convnextv2"), "convnext"),
    **dict.fromkeys(("dinov2", "focalnet", "hiera"), "bit"),
    "data2vecvision": "beit",
    "depthanything": "dpt",
    "tabletransformer": "detr",
    "upernet": "segformer",
}


def is_huggingface(document: Mapping[str, Any]) -> bool:
    return not _KEYS.isdisjoint(document) and "sampling_rate" not in document


def class_name(document: Mapping[str, Any]) -> str:
    return str(document.get("image_processor_type") or document.get("feature_extractor_type") or "")


def huggingface_recipe(document: Mapping[str, Any], size: Size | None, model_type: str = "") -> Source:
    """`model_type`, from config.json, picks the class where the file names none."""
    named = class_name(document) or model_type
    kind = re.sub(r"(imageprocessor|featureextractor).*|[-_]", "", named.lower())
    kind = _PROCESSOR_OF.get(kind, kind)
    given = {key: value for key, value in document.items() if value is not None}
    config = {**_CLASSES.get(kind, _CLASSES["vit"]), **given}
    recipe = Recipe(
        filter=_RESAMPLE[settings.whole_number("resample", config["resample"], 0, len(_RESAMPLE) - 1)],
        color="bgr" if _switch(config, "do_flip_channel_order", False) else "rgb",
        crop_rounding="floor",
        **_values(config),
    )
    source = _geometry(Source(recipe), config, kind, size)
    if kind in _CLASSES:
        return source
    # A class of its own may do anything to the geometry; the statistics that it lists are safe to take.
    stated_by = {"filter": "resample", "values": "image_mean"}
    open_steps = [step for step, key in stated_by.items() if key not in given]
    what = f"the processor {named} is not known" if named else "the file names no processor class"
    return source.guessing("fit", *open_steps).noting(f"{what}, so what the file leaves open follows ViT's")


def _values(config: Mapping[str, Any]) -> dict[str, Any]:
    scale = config.get("rescale_factor", 1 / 255) if _switch(config, "do_rescale") else 1
    normalises = _switch(config, "do_normalize")
    mean = settings.per_channel("image_mean", config["image_mean"] if normalises else 0)
    std = settings.factors("image_std", config["image_std"] if normalises else 1)
    if _switch(config, "rescale_offset", False):  # EfficientNet's two extra steps
        mean = tuple(number + 1 for number in mean)
    if _switch(config, "include_top", False):
        std = tuple(number * number for number in std)
    return {"scale": settings.factors("rescale_factor", scale), "mean": mean, "std": std}


def _geometry(source: Source, config: Mapping[str, Any], kind: str, size: Size | None) -> Source:
    crop = _box("crop_size", config["crop_size"]) if _switch(config, "do_center_crop") else None
    if not _switch(config, "do_resize"):
        note = "the config does not resize, so the fit is a guess"
        return source.changed(size=crop).guessing("fit").noting(note)
    edges = _edges(config)
    short, long = edges.get("shortest_edge"), edges.get("longest_edge")
    if short and kind == "convnext":
        return _convnext(source, config, short)
    if short and crop:
        return source.changed(fit="crop", size=crop, resize=short, pad=0)
    if short:  # the size follows each image, so nothing says how one is brought to a fixed size
        source = source.changed(short_side=short, long_side=long, multiple=config.get("multiple", 1))
        return source.guessing("fit") if size else source
    if long:
        return _letterbox(source.changed(size_rounding="round"), config, (long, long))
    if "max_height" in edges:
        box = _box("size", [edges["max_height"], edges.get("max_width")])
        return _letterbox(source.changed(size_rounding="floor"), config, box)
    return _stretch(source, config, _box("size", edges), crop)


def _convnext(source: Source, config: Mapping[str, Any], side: int) -> Source:
    if side >= _CONVNEXT_NO_CROP:
        return source.changed(size=side)
    share = crop_share("crop_pct", config.get("crop_pct", DEFAULT_CROP_SHARE))
    return source.changed(fit="crop", size=side, resize=int(side / share))


def _letterbox(source: Source, config: Mapping[str, Any], box: Size) -> Source:
    padded = _box("pad_size", config["pad_size"]) if "pad_size" in config else box
    source = source.changed(fit="letterbox", size=padded, resize=box, anchor="corner", pad=None)
    return source if _switch(config, "do_pad", False) else source.guessing("fit", "pad")


def _stretch(source: Source, config: Mapping[str, Any], box: Size, crop: Size | None) -> Source:
    source = source.changed(size=crop, resize=box, pad=0) if crop else source.changed(size=box)
    if not _switch(config, "keep_aspect_ratio", False):
        return source
    return source.guessing("fit").noting("the config keeps each image's aspect ratio; here it is stretched")


def _edges(config: Mapping[str, Any]) -> dict[str, int]:
    """`size` as a mapping, which older files give as a number or a list."""
    size = config["size"]
    if isinstance(size, list):
        size = dict(zip(("height", "width"), settings.sides("size", size)))
    elif not isinstance(size, dict):
        short = {"shortest_edge": size, "longest_edge": config.get("max_size")}
        size = {"height": size, "width": size} if config.get("default_to_square", config["square"]) else short
    return {
        key: settings.whole_number(f"size {key}", side, 1, settings.MAX_SIDE)
        for key, side in size.items()
        if side is not None
    }


def _box(what: str, value: Any) -> Size:
    if isinstance(value, dict):
        if not {"height", "width"} <= value.keys():
            raise InputError(f"{what}: {settings.quoted(value)} has no height and width")
        value = [value["height"], value["width"]]
    return settings.sides(what, value)


def _switch(config: Mapping[str, Any], key: str, default: bool = True) -> bool:
    return settings.switch(key, config.get(key, default))
