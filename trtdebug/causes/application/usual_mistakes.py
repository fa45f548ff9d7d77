"""The input faults that have no free parameter, or only a few usual values, and how likely each is."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import replace
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from trtdebug.causes.application.inputs import RightInput
from trtdebug.causes.application.mistake import Mistake
from trtdebug.causes.application.picture.axes import right_view
from trtdebug.causes.application.picture.decoder import MATRICES, RANGES
from trtdebug.causes.application.picture.geometry import TURNS, Turn
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.picture.tone import LUMA, Plane
from trtdebug.causes.application.reading import reinterpreted
from trtdebug.preprocess.presets import CLIP, HALVES, IMAGENET
from trtdebug.preprocess.recipe import FILTERS, RAW_VALUES, Recipe

# How often each cause stands in 60 public bug reports, model-labelled. Every cause counts once more.
_REPORTS = {
    "normalization": 4,
    "dtype": 4,
    "layout": 3,
    "binding-order": 3,
    "channel-order": 2,
    "letterbox": 2,
    "row-pitch": 2,
    "crop": 1,
    "resize": 1,
    "truncated": 1,
}
_COMMON_WEIGHT = 4  # of a common form, against another form of its cause
_COMMON_FILTERS = ("linear", "pil-bilinear", "nearest", "pil-bicubic")
_CAFFE_MEAN = (103.939, 116.779, 123.68)
_CROP_SHARE = 0.875  # 224 of 256
_ALIGNMENTS = (64, 128, 256, 512)  # bytes
_FIRST_SHIFTS = (2, -2, 6, -6, 14)  # a shift has a free parameter, so these are only starting points
_MOST_SWAPS = 28  # every pair of eight inputs


def usual_mistakes(inputs: Mapping[str, RightInput], name: str) -> list[Mistake]:
    """Those that can be made in the input called `name`, in the order of the stages."""
    scene = inputs[name].scene(0)
    return [*(_in_picture(scene) if scene else ()), *_in_buffer(inputs[name].tensor), *_swaps(inputs)]


def rarities(mistakes: Sequence[Mistake]) -> np.ndarray:
    """The negative logarithm of each one's probability. The forms of a cause share that of the cause."""
    weights = [_COMMON_WEIGHT if mistake.common else 1 for mistake in mistakes]
    totals: Counter[str] = Counter()
    for mistake, weight in zip(mistakes, weights):
        totals[mistake.cause] += weight
    shares = np.array([(_REPORTS.get(mistake.cause, 0) + 1) / totals[mistake.cause] for mistake in mistakes])
    odds = shares * weights
    return -np.log(odds / odds.sum())


@lru_cache(None)  # mistakes are compared by identity
def shift_by(down: int, across: int) -> Mistake:
    return Mistake("shift", f"a shift of {across},{down}", "shift", shift=(down, across))


def _in_buffer(tensor: np.ndarray) -> Iterator[Mistake]:
    types = ("f8", "f2", "f4") if tensor.dtype.kind == "f" else ("i8", "i4", "f4")
    for other in map(np.dtype, types):
        if other != tensor.dtype:
            yield Mistake("dtype", f"{other} bytes", "buffer", buffer=partial(_written_as, other))
    one_slot = [len(tensor)] if tensor.ndim > 1 and len(tensor) > 4 else []
    for part in (4, 3, 2, *one_slot):
        start = itemgetter(slice(tensor.size // part))
        yield Mistake("truncated", f"1/{part} of the values", "buffer", buffer=start)
    yield Mistake("stale-buffer", "an input of zeros", "buffer", buffer=np.zeros_like)


def _written_as(dtype: np.dtype, values: np.ndarray) -> np.ndarray:
    return reinterpreted(values.astype(dtype), values.dtype)


def _swaps(inputs: Mapping[str, RightInput]) -> Iterator[Mistake]:
    for first, second in itertools.islice(itertools.combinations(inputs, 2), _MOST_SWAPS):
        one, other = inputs[first].tensor, inputs[second].tensor
        if (one.size, one.dtype) == (other.size, other.dtype):
            label = f"inputs {first} and {second} are exchanged"
            yield Mistake("binding-order", label, "binding", swap=(first, second))


def _in_picture(scene: Scene) -> Iterator[Mistake]:
    yield from _layouts(scene)
    yield from _colours(scene)
    yield from _normalisations(scene)
    yield from _clippings(scene)
    yield from _turns(scene)
    if not scene.inferred:
        yield from _crops(scene.recipe, scene.size)
        yield from _letterboxes(scene.recipe, scene.size)
        for name in FILTERS:
            label, common = f"the {name} filter", name in _COMMON_FILTERS
            yield Mistake("resize", label, "filter", step="filter", common=common, recipe={"filter": name})
    for by in _FIRST_SHIFTS:
        yield from (shift_by(by, by), shift_by(0, by), shift_by(by, 0))


def _layouts(scene: Scene) -> Iterator[Mistake]:
    right, layout = right_view(scene), partial(Mistake, "layout", family="view")
    if scene.channels == 3:
        other = "HWC" if scene.planar else "CHW"
        yield layout(f"{other} values", common=True, view=replace(right, order=other))
        yield layout("a second change of layout", view=replace(right, again=True))
        yield Mistake("color-space", "RGBA pixels", "view", view=replace(right, order="HWC", depth=4))
    if scene.size[0] != scene.size[1]:
        yield layout("width and height swapped", view=replace(right, size=scene.size[::-1]))
    steps = (alignment // scene.dtype.itemsize for alignment in _ALIGNMENTS)
    pitches = {-(-right.row // step) * step for step in steps}
    for pitch in sorted(pitches - {right.row}):
        yield Mistake("row-pitch", f"a pitch of {pitch} values", "view", view=replace(right, pitch=pitch))


def _colours(scene: Scene) -> Iterator[Mistake]:
    for label, (gain, offset) in RANGES.items():
        matrix = np.column_stack([gain * np.eye(3), np.full(3, offset)])
        yield Mistake("color-space", label, "range", step="values", decoder=matrix)
    if scene.channels == 3 and scene.recipe.color != "gray":
        other = "rgb" if scene.recipe.color == "bgr" else "bgr"
        swapped = partial(Mistake, "channel-order", family="order", step="color")
        yield swapped(other.upper(), common=True, recipe={"color": other})
        yield swapped(f"{other.upper()} after normalising", picture=lambda values: values[..., ::-1])
        matrices = {"gray pixels": np.tile(LUMA, (3, 1)), **MATRICES}
    else:
        matrices = {
            "gray from swapped channels": np.eye(3)[[2, 1, 0]],
            "gray as the mean of the channels": np.full((3, 3), 1 / 3),
        }
    step = "color" if scene.channels == 3 else "values"
    for label, matrix in matrices.items():
        yield Mistake("color-space", label, "matrix", step=step, decoder=matrix)


def _normalisations(scene: Scene) -> Iterator[Mistake]:
    if scene.dtype.kind != "f":
        return
    right, gain, offset = scene.recipe, scene.tone.gain, scene.tone.offset
    own = {"scale": right.scale, "mean": right.mean, "std": right.std}
    common: dict[str, dict[str, Any]] = {
        "raw pixels": {},
        "pixel / 255": {"scale": 1 / 255},
        "-1..1": HALVES,
        "ImageNet's mean and std": IMAGENET,
        "no division by 255": {**own, "scale": 1},
        "Caffe's mean": {"mean": _CAFFE_MEAN},
    }
    rare: dict[str, dict[str, Any]] = {
        "Caffe's mean in RGB order": {"mean": _CAFFE_MEAN[::-1]},
        "CLIP's mean and std": CLIP,
        "no mean": {**own, "mean": 0},
        "no std": {**own, "std": 1},
        "mean and std exchanged": {**own, "mean": right.std, "std": [mean or 1 for mean in right.mean]},
        "mean and std in reverse order": {key: values[::-1] for key, values in own.items()},
        "one std for all channels": {**own, "std": round(float(np.mean(right.std)), 3) or 1},
        "a second division by 255": {**own, "scale": np.divide(right.scale, 255).tolist()},
        "a division by 255 at the end": {**own, "std": np.multiply(right.std, 255).tolist()},
        "normalised twice": {"scale": (gain**2).tolist(), "mean": (-offset * (gain + 1)).tolist()},
        "pixel / 255 - 0.5": {"scale": 1 / 255, "mean": 0.5},
        "pixel - 127.5": {"mean": 127.5},
        "inverted pixels": {"scale": (-gain).tolist(), "mean": (-offset - 255 * gain).tolist()},
    }
    normalisation = partial(Mistake, "normalization", family="values", step="values")
    for label, values in {**common, **rare}.items():
        if scene.channels == 3 or all(np.size(value) == 1 for value in values.values()):
            yield normalisation(label, common=label in common, recipe={**RAW_VALUES, **values})


def _clippings(scene: Scene) -> Iterator[Mistake]:
    if not scene.tone.offset.any():
        return
    clipping = partial(Mistake, "clipping", family="clip")
    yield clipping("the mean subtracted in uint8, wrapping", plane=partial(_in_uint8, wraps_from=0.0))
    yield clipping("the mean subtracted in uint8, saturating", plane=partial(_in_uint8, low=0.0))
    yield clipping("values clamped to 0..1", plane=partial(replace, low=0.0, high=1.0))


def _in_uint8(plane: Plane, **limit: Any) -> Plane:
    return replace(plane, offset=round(plane.offset / plane.gain) * plane.gain, **limit)


def _turns(scene: Scene) -> Iterator[Mistake]:
    """Before the resize and after it, which differ wherever a margin is odd."""
    for turn in TURNS[1:]:
        if all(turn) and turn != scene.stored_turn:  # only an EXIF tag mirrors along the other diagonal
            continue
        cause, label = "rotation", "a turn"
        if turn == Turn(transposed=True):
            cause, label = "layout", "rows and columns swapped"
        elif not turn.transposed and turn.rows != turn.columns:
            cause, label = "flip", "a mirror image"
        yield Mistake(cause, label, "turn", turn=turn)
        yield Mistake(cause, label, "turn", picture=turn.apply)


def _crops(right: Recipe, size: tuple[int, int]) -> Iterator[Mistake]:
    box = round(size[0] / _CROP_SHARE), round(size[1] / _CROP_SHARE)
    fit = partial(Mistake, "letterbox" if right.fit == "letterbox" else "crop", family="fit", step="fit")
    yield fit("a stretch", common=True, recipe=_fitted("stretch", size))
    yield fit("a centre crop", common=True, recipe=_fitted("crop", size))
    yield fit("a centre crop of 87.5%", recipe=_fitted("crop", size, resize=box))
    yield fit("a stretch and a crop", recipe=_fitted("stretch", size, resize=right.resize or box))
    if right.fit == "crop":
        yield fit("a crop from the corner", recipe={"anchor": "corner"})
        yield fit("a crop rounded down", recipe={"crop_rounding": "floor"})


def _letterboxes(right: Recipe, size: tuple[int, int]) -> Iterator[Mistake]:
    wanted = right.fit == "letterbox"
    letterbox = partial(Mistake, "letterbox", family="fit", step="pad" if wanted else "fit")
    pads = (114, 0, 128, None, 255) if wanted else (114, 0, 128)
    for anchor, pad in itertools.product(("center", "corner"), pads):
        recipe = _fitted("letterbox", size, anchor=anchor, pad=None if pad is None else (pad,))
        yield letterbox(f"a letterbox ({anchor}, pad {pad})", common=pad == 0, recipe=recipe)


def _fitted(fit: str, size: tuple[int, int], **changes: Any) -> dict[str, Any]:
    return {"fit": fit, "size": size, "resize": None, "anchor": "center", "size_rounding": None, **changes}
