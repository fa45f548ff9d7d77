"""Names the faults in a buffer's colours, channel-order and color-space, and then those in its values."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault, numbers
from trtdebug.causes.application.picture.decoder import MATRICES, RANGES
from trtdebug.causes.application.picture.reconstruction import Reconstruction
from trtdebug.causes.application.picture.residual import Residual
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.picture.tone import LUMA, Plane
from trtdebug.causes.application.picture.tone_comparison import REVERSED, ToneComparison
from trtdebug.causes.application.picture.value_faults import clipping_faults, normalization_fault

_CHROMA_LEVELS = 1.5  # JPEG decoders that upsample colour differently stay under this
_BLEEDING = 0.15  # of one colour
_INVERTIBLE = 10  # a matrix's condition number, past which undoing it mostly magnifies rounding


def tone_faults(scene: Scene, rebuilt: Reconstruction) -> Iterator[Fault]:
    tone = ToneComparison(scene, rebuilt)
    order = None if _video_matrix(tone) else tone.channel_order()
    if rebuilt.residual == Residual.CURVE:  # the fitted lines only approximate it
        yield from [_channel_order_fault(tone, order)] if order else []
        return
    scaled_right = tone.scaled_as(tone.right) or (order is not None and tone.scaled_as(tone.swapped(order)))
    if order is None and not scaled_right and tone.hides_order and tone.scaled_as(tone.swapped(REVERSED)):
        yield replace(_channel_order_fault(tone, REVERSED), sure=False)
        return
    nearest_range = _video_range(tone, order)
    video_range = None if scaled_right else nearest_range
    if order is not None:
        yield _channel_order_fault(tone, order)
    yield from _color_faults(tone, video_range, reordered=order is not None)
    yield from clipping_faults(tone, decoded=tone.mixed or nearest_range is not None)
    explained = scaled_right or video_range or tone.holds_chroma
    if not explained or not rebuilt.mean_image or rebuilt.residual == Residual.PATTERN:
        yield normalization_fault(tone)


def _color_faults(tone: ToneComparison, video_range: str | None, reordered: bool) -> Iterator[Fault]:
    rebuilt = tone.rebuilt
    if tone.scene.channels == 1 and rebuilt.view.depth > 1 and not video_range:
        return  # colour for gray is named with the buffer's faults
    if _repeats_a_colour(tone):
        yield _repeated_channel_fault(tone)
    elif video_range or (tone.mixed and not _only_bleeds(tone)):
        yield _color_space_fault(tone, video_range, reordered)
    elif tone.mixed:
        yield _subsampling_fault("colours bleed into each other")
    elif rebuilt.residual == Residual.CHROMA and rebuilt.error > _CHROMA_LEVELS:
        yield _subsampling_fault(
            f"brightness is exact and colour detail is off by {rebuilt.error:.2g} levels"
        )


def _only_bleeds(tone: ToneComparison) -> bool:
    """Thin coloured lines lose colour under 4:2:0, and a matrix near the identity fits a part of that."""
    nearest_colours = np.eye(3)[tone.mixes.argmax(axis=1)]
    slight = np.abs(tone.mixes - nearest_colours).max() < _BLEEDING
    return slight and not (tone.rebuilt.exact or _is_gray(tone) or _video_matrix(tone))


def _video_range(tone: ToneComparison, order: list[int] | None) -> str | None:
    """The key of RANGES that gives the planes their gain and offset."""
    orders = [*([order] if order else []), *([REVERSED] if tone.hides_order else [])]
    ways = [tone.right, *map(tone.swapped, orders)]
    return next(
        (name for name, line in RANGES.items() if any(tone.scaled_as(way, *line) for way in ways)), None
    )


def _video_matrix(tone: ToneComparison) -> str | None:
    """The key of MATRICES that mixes the colours as they are."""
    if not tone.mixed or _is_gray(tone):
        return None
    for name, matrix in MATRICES.items():
        tolerance = min(0.3 * np.abs(matrix - np.eye(3)).max(), 0.15)
        if np.abs(tone.mixes - matrix[_right_colours(tone)]).max() < tolerance:
            return name
    return None


def _is_gray(tone: ToneComparison) -> bool:
    return tone.scene.channels == 1 or (len(tone.mixes) > 1 and np.ptp(tone.mixes, axis=0).max() < 0.05)


def _repeats_a_colour(tone: ToneComparison) -> bool:
    sources = [plane.source for plane in tone.found]
    return (
        len(sources) == 3
        and None not in sources
        and len(set(sources)) == 2
        and tone.scene.recipe.color != "gray"
    )


def _right_colours(tone: ToneComparison) -> list[int]:
    return [plane.source or 0 for plane in tone.right]


def _channel_order_fault(tone: ToneComparison, order: list[int]) -> Fault:
    scene, wanted = tone.scene, tone.scene.recipe.color.upper()
    found = "".join(wanted[place] for place in order)
    evidence = f"the channels are {found}, and the model takes {wanted}"
    if scene.gray:
        evidence = (
            "the means are in reverse order, as when channels are swapped after normalising; "
            "a gray picture cannot tell"
        )
    details = {"order": found.lower(), "expected_order": wanted.lower(), "code": fixes.color(scene.recipe)}
    planes = [replace(right, mix=other.mix) for right, other in zip(tone.right, tone.swapped(order))]
    fix = f"convert to {wanted} once, before normalising"
    return Fault("channel-order", evidence, fix, details, step="color", alone=tone.alone(planes))


def _repeated_channel_fault(tone: ToneComparison) -> Fault:
    found, wanted = (
        "".join("RGB"[colour] for colour in tone.mixes.argmax(axis=1)),
        tone.scene.recipe.color.upper(),
    )
    evidence = f"the channels are {found}, with one of them twice, and the model takes {wanted}"
    fix = "copy each channel to its own place; a swap in place overwrites one unless it uses a temporary"
    details = {
        "order": found.lower(),
        "expected_order": wanted.lower(),
        "code": fixes.reload(tone.scene.recipe),
    }
    planes = [replace(right, mix=plane.mix) for plane, right in zip(tone.found, tone.right)]
    return Fault("channel-order", evidence, fix, details, alone=tone.alone(planes))


def _subsampling_fault(symptom: str) -> Fault:
    evidence = f"{symptom}, as after YUV 4:2:0"
    fix = "decode as in training, or accept it if the output hardly moves"
    return Fault("color-space", evidence, fix, step="filter", sure=False)


def _color_space_fault(tone: ToneComparison, video_range: str | None, reordered: bool) -> Fault:
    gain, offset = RANGES[video_range] if video_range else (1.0, 0.0)
    if tone.mixed:
        evidence = "; ".join(filter(None, [_mixing_text(tone), video_range]))
    else:
        evidence = f"{video_range}, which a change of mean and std would also give"
    planes = [
        Plane(found.mix if tone.mixed else right.mix, right.gain * gain, right.offset + right.gain * offset)
        for found, right in zip(tone.found, tone.right)
    ]
    fault = Fault(
        "color-space",
        evidence,
        "convert with the video's own matrix and range (BT.601 or BT.709, limited or full)",
        {"matrix": tone.mixes.round(4).tolist(), "gain": round(gain, 4), "offset": round(offset, 2)},
        step="color" if tone.mixed and tone.scene.channels == 3 else "values",
        alone=tone.alone(planes),
    )
    inverse = _inverse_mix(tone, reordered)
    if inverse is not None:
        fault.details["code"] = fixes.remix(inverse / gain, -inverse / gain @ np.full(3, offset))
        fault.step = None if _video_matrix(tone) else fault.step
    elif tone.mixed:
        recipe = tone.scene.recipe
        fault.fix = f"give the model {recipe.color.upper()} pixels"
        fault.details["code"] = fixes.reload(recipe)
    return fault


def _inverse_mix(tone: ToneComparison, reordered: bool) -> np.ndarray | None:
    """What undoes the mixing, if anything can. The order of the channels has a fix of its own."""
    if len(tone.mixes) != 3 or tone.holds_chroma:
        return None
    matrix = tone.mixes[:, _right_colours(tone)] if tone.mixed else np.eye(3)
    if not np.linalg.cond(matrix) < _INVERTIBLE:
        return None
    return np.linalg.inv(matrix[np.argsort(matrix.argmax(axis=1))] if reordered else matrix)


def _mixing_text(tone: ToneComparison) -> str:
    if _is_gray(tone):
        weights = tone.mixes[0]
        text = f"gray was made with the weights {numbers(weights.round(3), 3)} for R,G,B"
        text += (
            f", not {numbers(LUMA)}" if tone.scene.recipe.color == "gray" else ", and the model takes colour"
        )
        return text + (": RGB and BGR were mixed up" if np.abs(weights - LUMA[::-1]).max() < 0.03 else "")
    if tone.holds_chroma:
        return "the planes hold brightness and colour differences (YUV or YCrCb), not colours"
    return _video_matrix(tone) or f"the colours are mixed by the matrix {tone.mixes.round(2).tolist()}"
