"""A report's arrays, boxes and masks as rows of panels."""

from __future__ import annotations

import base64
import math
from dataclasses import dataclass, field, replace
from typing import Iterator, Sequence

import numpy as np
from PIL import Image

from trtdebug.preprocess.recipe import Recipe
from trtdebug.render import maps, pictures
from trtdebug.render.page.charts import Trace, trace
from trtdebug.render.pictures import range_text
from trtdebug.render.planes import Layout, declared_layout
from trtdebug.report import Box, Exhibit, Report
from trtdebug.text import count, shape_text

_SIDE, _LOSSLESS_SIDE = 640, 320
_MAPS_SIDE, _MOST_CHANNELS = 384, 9
_MOST_BYTES, _MOST_FIGURES = 3 << 20, 24
_MOST_BOXES = 300


@dataclass
class Panel:
    """A picture, with any boxes over it in a frame of `size` pixels, or a trace."""

    title: str
    caption: str
    source: str = ""
    size: tuple[int, int] = (0, 0)
    trace: Trace | None = None
    boxes: Sequence[Box] = ()


@dataclass
class Figure:
    name: str
    caption: str
    panels: list[Panel] = field(default_factory=list)


def exhibit_figures(report: Report) -> tuple[list[Figure], int]:
    """As many as keep the page small, the most useful first, and the number left out."""
    failed = dict.fromkeys((finding.where for finding in report.findings), math.inf)
    failed.update({tensor.name: tensor.error for tensor in report.tensors if not tensor.ok})
    drawable = [exhibit for exhibit in report.exhibits if exhibit.expected.size]

    def rank(exhibit: Exhibit) -> tuple[bool, bool, bool, float]:
        """Compared before uncompared, failed before passed, inputs before outputs, and the worst first."""
        name = exhibit.name
        return exhibit.actual is None, name not in failed, exhibit.role != "input", -failed.get(name, 0)

    drawable.sort(key=rank)
    figures: list[Figure] = []
    size = 0
    for exhibit in drawable[:_MOST_FIGURES]:
        figure = _figure(exhibit, _recipe(report) if exhibit.role == "input" else None)
        size += sum(len(panel.source) for panel in figure.panels)
        if size > _MOST_BYTES and figures:
            break
        figures.append(figure)
    return figures, len(drawable) - len(figures)


def input_panel(report: Report, side: str = "reference") -> Panel | None:
    """The first picture that this side was given."""
    for exhibit in report.exhibits:
        values = exhibit.expected if side == "reference" or exhibit.actual is None else exhibit.actual
        if exhibit.role == "input" and values.size and values.ndim > 2:
            layout = declared_layout(values)
            if layout.is_picture and layout.channels in (1, 3, 4):
                return _photo(exhibit.name, layout.planes(values)[0], _recipe(report))
    return None


def box_panels(report: Report) -> list[Panel]:
    """Over each side's input, or with no picture in a frame that holds them all."""
    sides = {side: [box for box in boxes if _is_finite(box)] for side, boxes in report.boxes.items()}
    reach = max([1.0, *(max(box.x2, box.y2) for boxes in sides.values() for box in boxes)])
    blank = Panel("", "", size=(math.ceil(reach), math.ceil(reach)))
    return [
        replace(
            input_panel(report, side) or blank,
            title=side,
            caption=count(len(report.boxes[side]), "detection"),
            boxes=boxes[:_MOST_BOXES],
        )
        for side, boxes in sides.items()
    ]


def mask_panels(report: Report) -> list[Panel]:
    masks = {side: classes for side, classes in report.masks.items() if classes.size}
    panels = [
        _picture(side, f"classes {_classes(classes)}", pictures.mask(classes, _SIDE))
        for side, classes in masks.items()
    ]
    if len(masks) == 2 and len({classes.shape for classes in masks.values()}) == 1:
        differs = np.not_equal(*masks.values())
        size = maps.tile_size(differs.shape, _SIDE)
        image = pictures.heat(differs.astype(np.uint8), (0, 1.6), size, pictures.GAPS)
        panels.append(_picture("difference", f"{differs.mean():.2%} of the pixels", image))
    return panels


def _figure(exhibit: Exhibit, recipe: Recipe | None) -> Figure:
    expected, actual = exhibit.expected, exhibit.actual
    figure = Figure(exhibit.name, f"{exhibit.role}, {expected.dtype} {shape_text(expected.shape)}")
    if actual is not None and actual.shape != expected.shape:
        figure.caption += f"; the actual one is {shape_text(actual.shape)}"
        for title, values in (("expected", expected), ("actual", actual)):
            if values.size:
                layout = declared_layout(values)
                figure.panels += _panels({title: layout.planes(values)[0]}, layout, recipe, figure)
        return figure
    layout = declared_layout(expected)
    batches = {"expected": layout.planes(expected)}
    slot = 0
    if actual is not None:
        batches["actual"] = layout.planes(actual)
        rows = [batch.reshape(len(batch), 1, -1) for batch in batches.values()]
        (slot,) = maps.worst_channels(rows[0], rows[1], 1)
    if len(batches["expected"]) > 1:
        figure.caption += f"; slot {slot}"
    figure.panels += _panels({title: batch[slot] for title, batch in batches.items()}, layout, recipe, figure)
    return figure


def _panels(
    sides: dict[str, np.ndarray], layout: Layout, recipe: Recipe | None, figure: Figure
) -> list[Panel]:
    if layout.channels == layout.height == 1:
        return list(_traces(sides))
    if layout.is_picture and layout.channels == 3:
        return list(_photos(sides, recipe))
    arrays = list(sides.values())
    channels = list(range(min(layout.channels, _MOST_CHANNELS)))
    if layout.channels > _MOST_CHANNELS:
        channels = maps.worst_channels(arrays[0], arrays[-1], _MOST_CHANNELS)
        which = f"; channels {', '.join(map(str, channels))}"
        figure.caption += "" if which in figure.caption else which
    return list(_maps(sides, channels))


def _traces(sides: dict[str, np.ndarray]) -> Iterator[Panel]:
    expected, actual = (list(sides.values())[end] for end in (0, -1))
    limits = pictures.shared_span(expected, actual)
    for title, values in sides.items():
        yield Panel(title, range_text(values), trace=trace(values, limits))
    if len(sides) == 2:
        found = pictures.gaps(expected, actual)[0]
        largest = max(pictures.span(found)[1], limits[1] - limits[0])
        yield Panel("difference", maps.gap_text(found), trace=trace(found, (0, largest)))


def _photos(sides: dict[str, np.ndarray], recipe: Recipe | None) -> Iterator[Panel]:
    for title, planes in sides.items():
        yield _photo(title, planes, recipe)
    if len(sides) == 2:
        found, brightest = pictures.gaps(*sides.values())
        size = maps.tile_size(found.shape[1:], min(max(found.shape), _MAPS_SIDE))
        image = pictures.heat(found.max(axis=0), (0, brightest), size, pictures.GAPS)
        yield _picture("difference", maps.gap_text(found, brightest), image)


def _maps(sides: dict[str, np.ndarray], channels: list[int]) -> Iterator[Panel]:
    arrays, side = list(sides.values()), _MAPS_SIDE // math.ceil(math.sqrt(len(channels)))
    for title, planes in sides.items():
        drawn = maps.tiles(planes, channels, side, like=arrays[0])
        yield _picture(title, range_text(planes), pictures.mosaic([tile.image for tile in drawn]))
    if len(sides) == 2:
        drawn, caption = maps.gap_tiles(arrays[0], arrays[1], channels, side)
        yield _picture("difference", caption, pictures.mosaic([tile.image for tile in drawn]))


def _photo(title: str, planes: np.ndarray, recipe: Recipe | None) -> Panel:
    image, undone = pictures.photo(planes, recipe, _SIDE)
    caption = range_text(planes) + ("; drawn over its own range" if recipe and undone != recipe else "")
    panel = _picture(title, caption, image, "jpeg" if max(image.size) > _LOSSLESS_SIDE else "png")
    panel.size = planes.shape[2], planes.shape[1]
    return panel


def _picture(title: str, caption: str, image: Image.Image, format: str = "png") -> Panel:
    data = base64.b64encode(pictures.encoded(image, format)).decode()
    return Panel(title, caption, f"data:image/{format};base64,{data}", image.size)


def _recipe(report: Report) -> Recipe | None:
    """The part that a picture needs. The report does not hold a mean image's values."""
    document = report.data.get("recipe")
    if not isinstance(document, dict) or document.get("mean_image"):
        return None
    return Recipe(**{key: document[key] for key in ("color", "scale", "mean", "std") if key in document})


def _is_finite(box: Box) -> bool:
    return all(map(math.isfinite, (box.x1, box.y1, box.x2, box.y2)))


def _classes(classes: np.ndarray) -> str:
    found = np.unique(classes).tolist()
    return ", ".join(map(str, found[:8])) + (", ..." if len(found) > 8 else "")
