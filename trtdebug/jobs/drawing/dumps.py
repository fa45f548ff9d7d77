"""`show FILE`: the tensors of a dump, with no model to say what they are."""

from __future__ import annotations

import math
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence, Tuple

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.jobs.drawing.view import View
from trtdebug.jobs.feed.options import FeedOptions
from trtdebug.model.spec import TensorSpec
from trtdebug.preprocess import settings
from trtdebug.preprocess.layout import ImageInput
from trtdebug.preprocess.recipe import Recipe
from trtdebug.render.grid import photo_block
from trtdebug.render.pictures import recognised, span, suits
from trtdebug.render.planes import Layout, declared_layout, guessed_layout, likelier_layout, roughness
from trtdebug.report import Finding, Report
from trtdebug.tensors.frames import TensorFrame
from trtdebug.tensors.read import read_tensors
from trtdebug.text import shape_text, suggestion

_LIKELY_DTYPES = ("float32", "float16", "uint8")  # tried in turn where no type is given
DTYPES = (*_LIKELY_DTYPES, "float64", "int8", "int16", "uint16", "int32", "int64", "bool")
_RAW = ("raw", "deepstream-batch")
_HEADERLESS = (*_RAW, "text", "deepstream-input")
_FILE_OPTIONS = ("preprocess", "scale", "mean", "std", "color", "shape")
_WILD = 1e15  # what the bytes of another type soon reach as float32

Shape = Tuple[int, ...]
Frames = Sequence[TensorFrame]


class _Source(NamedTuple):
    """The frames that hold a tensor, and the shape that replaces its header's."""

    frames: Frames
    shape: Shape | None = None


def draw_dump(
    file: PathLike, view: View, dtype: str | None, options: Mapping[str, Any], report: Report
) -> str:
    """Fill `view`, and return what it shows in a few words."""
    path, feed = Path(file), _feed_options(options)
    dtype = dtype and settings.one_of("--dtype", dtype, DTYPES)
    frames = read_tensors(path)
    names = _chosen(path, list(frames[0]), view.patterns)
    view.expect(len(names))
    for name, own in _sources(path, frames, names, dict(feed.shapes), dtype).items():
        view.check_frame(path, len(own.frames))
        frame = own.frames[view.frame]
        if name not in frame:
            raise InputError(f"{path}: frame {view.frame} does not hold {name}")
        values = frame[name]
        report.note(*frame.notes)
        if len(own.frames) > 1:
            report.note(f"this is frame {view.frame} of {len(own.frames)}; --frame picks another")
        if dtype is None and frame.facts(name).format in _RAW:
            report.note(_type_remark(name, values))
        _draw(name, values.reshape(own.shape or values.shape), view, feed, report)
    return path.name


def _feed_options(options: Mapping[str, Any]) -> FeedOptions:
    for key, value in options.items():
        if key not in (*_FILE_OPTIONS, "cache") and value:
            flag = f"--{key.replace('_', '-')}"
            raise InputError(f"{flag} is not for a tensor file", "see: trtdebug show --help")
    return FeedOptions(**{key: value for key, value in options.items() if key in _FILE_OPTIONS})


def _chosen(path: Path, names: list[str], patterns: Sequence[str]) -> list[str]:
    wanted: set[str] = set()
    for pattern in patterns:
        found = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        if not found:
            raise InputError(f"{path}: has no tensor called {pattern}", suggestion(pattern, names))
        wanted.update(found)
    return [name for name in names if name in wanted or not patterns]


def _sources(
    path: Path, frames: Frames, names: list[str], shapes: Mapping[str, Shape], dtype: str | None
) -> dict[str, _Source]:
    """A `--shape` with no name goes to whichever tensors it fits."""
    for name in shapes:
        if name and name not in frames[0]:
            raise InputError(f"--shape: {path} has no tensor called {name}", suggestion(name, frames[0]))
    if dtype and not any(frames[0].facts(name).format in _HEADERLESS for name in names):
        raise InputError(f"{path}: states its own type", "leave out --dtype")
    sources, misfits = {}, []
    for name in names:
        try:
            sources[name] = _source(path, frames, name, shapes.get(name, shapes.get("")), dtype)
        except InputError as error:
            misfits.append(error)
            if name in shapes or len(misfits) == len(names):
                raise
            sources[name] = _Source(frames)
    return sources


def _source(path: Path, frames: Frames, name: str, shape: Shape | None, dtype: str | None) -> _Source:
    if shape is None and dtype is None:
        return _Source(frames)
    if frames[0].facts(name).format not in _HEADERLESS:
        own = frames[0][name].shape
        if shape is not None and math.prod(own) != math.prod(shape):
            raise InputError(f"{path}: {name} is {shape_text(own)}, which does not make {shape_text(shape)}")
        return _Source(frames, shape)
    misfits = []
    for candidate in [dtype] if dtype else _LIKELY_DTYPES:
        shaped = read_tensors(path, [TensorSpec(name, np.dtype(candidate), shape)], strict=False)
        misfits.append(shaped[0].facts(name).misfit)
        if not misfits[-1]:
            return _Source(shaped)
    raise InputError(f"{path}: {misfits[0]}", "check --shape and --dtype")


def _type_remark(name: str, values: np.ndarray) -> str:
    low, high = span(values)
    if max(-low, high) > _WILD:
        return f"{name} reaches {max(-low, high):.2g} as {values.dtype}, so try another --dtype"
    return f"a raw file states no type: it was read as {values.dtype}, which --dtype changes"


def _draw(name: str, values: np.ndarray, view: View, feed: FeedOptions, report: Report) -> None:
    guess = guessed_layout(values) if values.ndim == 1 and values.size else None
    if guess is not None:
        values = values.reshape(1, *guess.shape)
        report.note(f"{name} has no shape, and makes a picture as {_described(guess)}; --shape sets another")
    if not values.size:
        view.add(name, values, [])
        return
    layout = guess or declared_layout(values, view.order)
    other = likelier_layout(values, layout)
    readings = {"": layout}
    if other is not None:
        report.findings.append(_finding(name, values, layout, other))
        readings = {f"as its shape says, {_described(layout)}": layout, f"as {_described(other)}": other}
    if layout.is_color and view.channels is None:
        recipe = _recipe(name, (other or layout).planes(values)[0], feed, report)
        blocks = [photo_block(title, reading.planes(values), recipe) for title, reading in readings.items()]
        view.add(name, values, blocks, layout=layout.order)
    else:
        view.add_readings(name, values, readings)


def _recipe(name: str, planes: np.ndarray, feed: FeedOptions, report: Report) -> Recipe | None:
    """What to undo: the stated recipe, or else a common one that the values bear out."""
    found = recognised(planes)
    if feed.preprocess is not None or feed.steps.keys() - {"color"}:
        from trtdebug.preprocess.choose import choose_recipe  # it loads ONNX, which doubles the time

        shape = (1, 3, *planes.shape[1:])
        target = ImageInput(TensorSpec(name, np.dtype(np.float32), shape), "NCHW", shape)
        stated = choose_recipe(feed.preprocess, feed.steps, target).recipe
        if suits(planes, stated):
            report.about[name] = f"drawn by undoing {stated.formula}, as {stated.color.upper()}"
            return stated
        report.note(f"{stated.formula} does not give the values of {name}, so it was not undone")
    if found is None:
        report.about[name] = "drawn over its own range; --preprocess undoes a normalisation"
        found = _stretching(planes) if feed.color else None
    else:
        report.about[name] = f"its values are {found.formula}; the channel order cannot be told from them"
    return found and replace(found, color=feed.color or found.color)


def _stretching(planes: np.ndarray) -> Recipe | None:
    """The values' own range as a recipe, so that --color applies to them too."""
    low, high = span(planes)
    return Recipe(scale=((high - low) / 255,), mean=(-low,)) if 1e-9 < high - low < 1e9 else None


def _described(layout: Layout) -> str:
    return f"{layout.order} {shape_text(layout.shape)}"


def _finding(name: str, values: np.ndarray, declared: Layout, found: Layout) -> Finding:
    ratio = roughness(values, declared).near / max(roughness(values, found).near, 1e-30)
    evidence = (
        f"its shape says {_described(declared)}, and the values make a picture as {_described(found)}: "
        f"neighbouring pixels then differ {ratio:.1f} times less"
    )
    fixes = []
    if found.order != declared.order:
        axes = ", ".join(str(found.order.index(axis)) for axis in declared.order)
        fixes.append(f"transpose where you reshape or copy: np.ascontiguousarray(x.transpose({axes}))")
    if found.width != declared.width:
        fixes.append("swap the height and the width; cv2.resize takes (width, height)")
    details = {"layout": found.order, "expected_layout": declared.order, "shape": list(found.shape)}
    return Finding("layout", "suspected", name, evidence, "; ".join(fixes), details)
