"""Python and C++ that resize, crop and pad `image` as a recipe does."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtdebug.preprocess.recipe import PILLOW_FILTERS, Recipe, Size
from trtdebug.preprocess.values import gain_and_offset

_CV_FILTERS = {"lanczos": "LANCZOS4", "pil-nearest": "NEAREST_EXACT"}


@dataclass(frozen=True)
class _Language:
    """How one language spells the arithmetic that both share."""

    namespace: str  # of min and max
    floor_divide: str
    round: str
    two: str  # as a divisor that keeps the fraction


_PYTHON = _Language("", "//", "round", "2")
_CPP = _Language("std::", "/", "cvRound", "2.0")


def fitting_code(recipe: Recipe, size: Size) -> dict[str, str]:
    return {"python": "\n".join(_in_python(recipe, size)), "cpp": "\n".join(_in_cpp(recipe, size))}


def _in_python(recipe: Recipe, size: Size) -> list[str]:
    lines, (rows, columns) = [], _resized(recipe, size)
    if recipe.fit != "stretch":
        new_h, new_w = _keeping_aspect(recipe, size, _PYTHON)
        lines += ["h, w = image.shape[:2]", f"new_h = {new_h}", f"new_w = {new_w}"]
    if recipe.filter in PILLOW_FILTERS:
        name = recipe.filter[len("pil-") :].upper()
        lines.append(f"image = np.asarray(Image.fromarray(image).resize(({columns}, {rows}), Image.{name}))")
    else:
        lines.append(
            f"image = cv2.resize(image, ({columns}, {rows}), interpolation=cv2.INTER_{_cv_filter(recipe)})"
        )
    top, left = _corner(recipe, size, _PYTHON)
    if recipe.fit == "letterbox":
        border = f"{_bands(size)}, cv2.BORDER_CONSTANT, value=({_pad(recipe)})"
        lines += [f"top, left = {top}, {left}", f"image = cv2.copyMakeBorder(image, {border})"]
    elif (rows, columns) != size:
        lines += [
            f"top, left = {top}, {left}",
            f"image = image[top : top + {size[0]}, left : left + {size[1]}]",
        ]
    return lines


def _in_cpp(recipe: Recipe, size: Size) -> list[str]:
    lines, (rows, columns) = [], _resized(recipe, size)
    if recipe.fit != "stretch":
        new_h, new_w = _keeping_aspect(recipe, size, _CPP)
        lines += ["const int h = image.rows, w = image.cols;"]
        lines += [f"const int new_h = {new_h};", f"const int new_w = {new_w};"]
    name = _cv_filter(recipe)
    remark = "  // the closest to Pillow's" if name == "AREA" and recipe.filter in PILLOW_FILTERS else ""
    lines.append(f"cv::resize(image, image, cv::Size({columns}, {rows}), 0, 0, cv::INTER_{name});{remark}")
    top, left = _corner(recipe, size, _CPP)
    if recipe.fit == "letterbox":
        border = f"{_bands(size)}, cv::BORDER_CONSTANT, cv::Scalar({_pad(recipe)})"
        lines += [f"const int top = {top}, left = {left};", f"cv::copyMakeBorder(image, image, {border});"]
    elif (rows, columns) != size:
        lines.append(f"image = image(cv::Rect({left}, {top}, {size[1]}, {size[0]})).clone();")
    return lines


def _resized(recipe: Recipe, size: Size) -> tuple[int | str, int | str]:
    """The rows and columns after the resize, as numbers or as the variables that hold them."""
    return recipe.box(size) if recipe.fit == "stretch" else ("new_h", "new_w")


def _keeping_aspect(recipe: Recipe, size: Size, language: _Language) -> tuple[str, str]:
    height, width = recipe.box(size)
    if (recipe.size_rounding or ("floor" if recipe.fit == "crop" else "round")) == "floor":
        free = f"{width} * h {language.floor_divide} w", f"{height} * w {language.floor_divide} h"
    else:
        free = f"{language.round}(h * ({width}.0 / w))", f"{language.round}(w * ({height}.0 / h))"
    pick = language.namespace + ("min" if recipe.fit == "letterbox" else "max")
    return f"{pick}({height}, {free[0]})", f"{pick}({width}, {free[1]})"


def _corner(recipe: Recipe, size: Size, language: _Language) -> list[str]:
    """The top and left of the picture among its bands, or of the crop in the picture."""
    if recipe.anchor == "corner":
        return ["0", "0"]
    sides = zip(_resized(recipe, size), size)
    if recipe.fit == "letterbox":
        return [f"({room} - {side}) {language.floor_divide} 2" for side, room in sides]
    if recipe.crop_rounding == "round":
        return [f"{language.round}(({side} - {room}) / {language.two})" for side, room in sides]
    return [f"({side} - {room}) {language.floor_divide} 2" for side, room in sides]


def _bands(size: Size) -> str:
    return f"top, {size[0]} - new_h - top, left, {size[1]} - new_w - left"


def _cv_filter(recipe: Recipe) -> str:
    """Pillow averages when it shrinks, which in OpenCV only INTER_AREA does."""
    return _CV_FILTERS.get(
        recipe.filter, "AREA" if recipe.filter in PILLOW_FILTERS else recipe.filter.upper()
    )


def _pad(recipe: Recipe) -> str:
    """Zeros in the finished tensor are the mean colour before it."""
    gain, offset = gain_and_offset(recipe)
    levels = np.rint(-offset / gain) if recipe.pad is None else (recipe.pad * 3)[:3]
    return ", ".join(str(int(level)) for level in levels)
