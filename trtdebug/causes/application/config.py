"""An nvinfer or nvdspreprocess config, held against the recipe before anything runs."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from trtdebug.causes.application import nvinfer
from trtdebug.causes.application.fault import Fault, merged
from trtdebug.causes.application.picture.axes import right_view
from trtdebug.causes.application.picture.faults import named_faults
from trtdebug.causes.application.picture.reconstruction import Reconstruction
from trtdebug.causes.application.picture.residual import Residual
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.picture.tone import tone_of
from trtdebug.causes.application.reading import Dump, Reading, sized
from trtdebug.preprocess.recipe import Recipe, Size
from trtdebug.preprocess.sources.deepstream import KEY_NAMES, writes_channels_last
from trtdebug.preprocess.sources.deepstream_config import DeepStreamConfig
from trtdebug.text import shape_text

_DEFAULTS = {"net-scale-factor": "1", "scaling-filter": "0"}  # the default filter, 6, is nearest too
# Both 0.01735 and 0.017507 are in use for ImageNet's three stds, which no one scale can give.
_SAME_SCALE, _SAME_AVERAGE = 0.001, 0.016


def config_faults(scene: Scene, config: DeepStreamConfig, does: Recipe) -> tuple[list[Fault], list[Fault]]:
    """The faults that keys can mend, and those that nvinfer cannot avoid. `does` is the config's recipe."""
    shown = {fault.cause: fault for fault in _departures(scene, config, does)}
    hidden = [
        replace(fault, alone=None)
        for fault in _departures(_probe(scene), config, does)
        if fault.cause not in shown
    ]
    mendable: list[Fault] = []
    unavoidable: list[Fault] = []
    for fault in (*shown.values(), *hidden):
        keys = _changed_keys(fault, config, scene.recipe)
        fault.details.pop("code", None)
        if keys:
            fault.fix = f"in {config.path.name}, set {', '.join(key + _line(config, key) for key in keys)}"
            fault.details["code"] = nvinfer.as_code(keys)
        (mendable if keys else unavoidable).append(fault)
    return mendable, unavoidable


def config_tensor(scene: Scene, config: DeepStreamConfig, does: Recipe) -> np.ndarray:
    """The flat values that the config makes of one picture, for an input of the model's size."""
    made = replace(scene, recipe=_with_channels(does, scene), planar=not writes_channels_last(config))
    return sized(made.flattened(made.render()), scene.values)


def _with_channels(does: Recipe, scene: Scene) -> Recipe:
    if scene.channels == 3:
        return does
    mean_image = does.mean_image if does.color == "gray" else None
    return replace(does, color="gray", mean=does.mean[:1], mean_image=mean_image)


def _probe(scene: Scene) -> Scene:
    """A picture that hides nothing, since a config has to suit every frame."""
    width = 400 if abs(scene.size[1] / scene.size[0] - 16 / 9) < 0.1 else 640
    pixels = np.random.default_rng(0).integers(256, size=(360, width, 3), dtype=np.uint8)
    return replace(scene, pixels=pixels, orientation=1)


def _departures(scene: Scene, config: DeepStreamConfig, does: Recipe) -> list[Fault]:
    """Their `fix` is filled in later, from the keys in their code."""
    faults = []
    if (does.color == "gray") != (scene.channels == 1):
        evidence = f"it makes {does.color} pixels, and the model takes {scene.channels} channels"
        code = nvinfer.as_code(nvinfer.color_keys(scene.recipe))
        faults.append(Fault("color-space", evidence, "", {"code": code}))
        does = replace(does, color=scene.recipe.color, mean=does.mean[:1], mean_image=None)
    if does.size is not None and does.size != scene.size:
        faults.append(_size_fault(scene, config, does.size))
    steps = _as_reconstruction(scene, config, does)
    return merged([*faults, *named_faults(scene, Dump(steps.reading.values), steps)])


def _size_fault(scene: Scene, config: DeepStreamConfig, size: Size) -> Fault:
    evidence = f"it makes pictures of {shape_text(size)}, and the model takes {shape_text(scene.size)}"
    height, width = scene.size
    if config.plugin == "nvinfer":
        keys = {"infer-dims": f"{scene.channels};{height};{width}"}
    else:
        keys = {"processing-height": str(height), "processing-width": str(width)}
    return Fault(
        "layout" if size == (width, height) else "resize", evidence, "", {"code": nvinfer.as_code(keys)}
    )


def _as_reconstruction(scene: Scene, config: DeepStreamConfig, does: Recipe) -> Reconstruction:
    """The config's steps, as if they had been fitted to a dump."""
    # Sizes that differ only by DeepStream's own rounding are no departure of the config's.
    right = scene.recipe
    fitting = replace(does, size=None, size_rounding=right.size_rounding, even_source=right.even_source)
    tone = tone_of(does, scene.channels)
    return Reconstruction(
        reading=Reading(np.zeros(scene.values, np.float32)),
        view=replace(right_view(scene), order="HWC" if writes_channels_last(config) else "CHW"),
        geometry=scene.geometry(recipe=fitting),
        shifts=[(0, 0)] * scene.channels,
        tone=tone,
        fitted=list(range(scene.channels)),
        residual=Residual.ROUNDING,
        error=0.0,
        padding=tone.offset,
        mean_image=does.mean_image is not None or right.mean_image is None,
    )


def _changed_keys(fault: Fault, config: DeepStreamConfig, recipe: Recipe) -> dict[str, str]:
    """The keys of the fault's fix that would change something, under this plugin's names."""
    lines = fault.details.get("code", {}).get("nvinfer", "").splitlines()
    names = KEY_NAMES[config.plugin]
    renamed = {"net-scale-factor": names.scale, "model-color-format": names.color}
    wanted = dict(line.split("=") for line in lines)
    padded_for_a_crop = recipe.fit == "crop" and config.switch("maintain-aspect-ratio")
    if padded_for_a_crop and fault.cause in ("crop", "letterbox"):
        wanted = {"maintain-aspect-ratio": "0"}  # bands are further from a crop than a stretch is
    changed = {}
    for key, value in wanted.items():
        own = renamed.get(key, key)
        present = config.words(own, _group(config, own)) or [_DEFAULTS.get(key, "0")]
        if not _is_same(key, present, value.split(";"), recipe):
            changed[own] = value
    return changed


def _is_same(key: str, present: list[str], wanted: list[str], recipe: Recipe) -> bool:
    have = [float({"true": "1", "false": "0"}.get(word.lower(), word)) for word in present]
    want = [float(word) for word in wanted]
    if key == "scaling-filter":  # Pillow averages as it shrinks, as the super sampler does
        return have[0] % 6 == want[0] or (have[0] == 3 and recipe.filter in ("pil-bilinear", "pil-bicubic"))
    if key == "net-scale-factor":
        tolerance = _SAME_AVERAGE if len(set(recipe.std)) > 1 else _SAME_SCALE
        return math.isclose(have[0], want[0], rel_tol=tolerance)
    return len(have) in (1, len(want)) and bool(np.allclose(have, want, atol=0.25 if key == "offsets" else 0))


def _group(config: DeepStreamConfig, key: str) -> str:
    names = KEY_NAMES[config.plugin]
    return names.group if key in (names.scale, "offsets") else "property"


def _line(config: DeepStreamConfig, key: str) -> str:
    entry = config.entry(key, _group(config, key))
    return f" (line {entry.line})" if entry else f" (not in [{_group(config, key)}] yet)"
