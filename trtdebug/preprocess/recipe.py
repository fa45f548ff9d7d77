"""The Recipe: the steps by which an image becomes a tensor, their checks and their description."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Callable, Tuple

import numpy as np

from trtdebug.errors import InputError
from trtdebug.preprocess import settings
from trtdebug.text import shape_text

Size = Tuple[int, int]  # height, width

STEPS = ("fit", "filter", "pad", "color", "values")
FITS = ("stretch", "crop", "letterbox")
COLORS = ("rgb", "bgr", "gray")
ANCHORS = ("center", "corner")
ROUNDINGS = ("floor", "round")
OPENCV_FILTERS = ("linear", "nearest", "cubic", "area", "lanczos")
PILLOW_FILTERS = ("pil-bilinear", "pil-bicubic", "pil-nearest", "pil-lanczos", "pil-box", "pil-hamming")
FILTERS = OPENCV_FILTERS + PILLOW_FILTERS


@dataclass(frozen=True)
class MeanImage:
    """A mean for every pixel, in 0..255 and the model's channel order. Bytes keep a Recipe hashable."""

    shape: tuple[int, ...]  # height, width, channels
    data: bytes = field(repr=False)

    @classmethod
    def of(cls, values: np.ndarray) -> MeanImage:
        return cls(values.shape, values.astype("<f4").tobytes())

    @property
    def values(self) -> np.ndarray:
        return np.frombuffer(self.data, "<f4").reshape(self.shape)


@dataclass(frozen=True)
class Recipe:
    """The steps from an image to a tensor. The defaults give raw RGB pixels, stretched by OpenCV.

    The image is fitted to the box `resize`, and then cropped or padded to the model's size. Its values
    become `((pixel - mean_image) * scale - mean) / std`, each listed in the model's channel order.
    """

    fit: str = "stretch"  # `crop` covers the box and `letterbox` fits inside it; both keep the aspect ratio
    filter: str = "linear"
    color: str = "rgb"
    scale: tuple[float, ...] = (1.0,)
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    size: Size | None = None  # what the recipe was written for; a model of another size scales `resize`
    resize: Size | None = None  # None: the model's size
    anchor: str = "center"  # or the top left `corner`, for both crop and padding
    pad: tuple[int, ...] | None = (114,)  # RGB pixels; None: zeros in the finished tensor
    size_rounding: str | None = None  # of the side that follows the aspect ratio; None: as the fit usually is
    crop_rounding: str = "round"  # of half the spare pixels: torchvision rounds half to even, others floor
    even_source: bool = False  # DeepStream drops an odd last row and column first

    mean_image: MeanImage | None = None
    mean_first: bool = False  # the same values, rounded as in DeepStream and Caffe: subtract, then multiply

    # For a model of any size that keeps each image's aspect ratio, as DETR does.
    short_side: int | None = None
    long_side: int | None = None
    multiple: int = 1

    name: str = field(default="", compare=False)
    guessed: frozenset[str] = field(default=frozenset(), compare=False)  # the STEPS that nobody stated

    def __post_init__(self) -> None:
        for key, check in CHECKS.items():
            if getattr(self, key) is not None or key not in _OPTIONAL:
                object.__setattr__(self, key, check(key, getattr(self, key)))
        largest = (max(map(abs, self.scale)) * 255 + max(map(abs, self.mean))) / min(map(abs, self.std))
        settings.number("(pixel * scale - mean) / std", largest)  # refuses what would overflow float32

    def states(self, step: str) -> bool:
        """Whether a user or a file gave this step. Differing from any other step is no fault."""
        return step not in self.guessed

    @property
    def guesses(self) -> list[str]:
        """The guessed steps that have an effect, in the order of STEPS."""
        return [s for s in STEPS if s in self.guessed and (s != "pad" or self.fit == "letterbox")]

    def box(self, size: Size) -> Size:
        """What the image is fitted to, for a model of `size`."""
        if self.resize is None or self.size is None:
            return self.resize or size
        height, width = (max(round(r * n / s), 1) for r, n, s in zip(self.resize, size, self.size))
        return height, width

    def __str__(self) -> str:
        color = "gray" if self.color == "gray" else self.color.upper()
        return f"{self._geometry()}, {self.filter}, {color}, {self.formula}"

    @property
    def formula(self) -> str:
        """What happens to each pixel's value, with the steps that change nothing left out."""
        text = "pixel" if self.mean_image is None else "(pixel - mean image)"
        scale = self.scale[0]
        if self.mean_first and len(self.scale) == 1 and any(self.mean):
            text = f"({text} {minus([mean / scale for mean in self.mean])})"
            text += "" if scale == 1 else f" * {numbers_text(self.scale)}"
        else:
            if self.scale != (1,):
                by = divisor(self.scale)
                text += f" / {by:g}" if by else f" * {numbers_text(self.scale)}"
            if any(self.mean):
                text += f" {minus(self.mean)}"
                text = text if self.std == (1,) else f"({text})"
        text += "" if self.std == (1,) else f" / {numbers_text(self.std)}"
        return "pixels 0..255" if text == "pixel" else text

    def _geometry(self) -> str:
        if self.size is None and self.short_side:
            limit = f", long at most {self.long_side}" if self.long_side else ""
            return f"short side {self.short_side}{limit}"
        size = shape_text(self.size) if self.size else "the model's size"
        box = shape_text(self.resize) if self.resize else size
        if self.fit == "letterbox":
            pad = "zeros after normalising" if self.pad is None else numbers_text(self.pad)
            crop = "" if box == size else f", crop {size}"
            return f"letterbox to {box} ({self.anchor}, pad {pad}){crop}"
        crop = f"{self.anchor} crop {size}"
        if self.fit == "stretch":
            return f"stretch to {box}" + ("" if box == size else f", {crop}")
        sides = self.resize or self.size
        return f"short side {sides[0]}, {crop}" if sides and sides[0] == sides[1] else f"cover {box}, {crop}"


def numbers_text(numbers: Any) -> str:
    return ",".join(f"{number:.6g}" for number in numbers)


def minus(numbers: Any, spell: Callable[[Any], str] = numbers_text) -> str:
    """The term that subtracts these numbers, with no doubled sign."""
    if max(numbers) <= 0:
        return f"+ {spell([abs(number) for number in numbers])}"
    text = spell(numbers)
    return f"- ({text})" if text.startswith("-") else f"- {text}"


def divisor(scale: tuple[float, ...]) -> float | None:
    """255 for a scale of 1/255. Libraries divide by such numbers, which rounds unlike a product."""
    inverse = round(2 / scale[0]) / 2
    return inverse if len(scale) == 1 and inverse > 2 and abs(inverse * scale[0] - 1) < 1e-12 else None


def _steps(what: str, steps: Any) -> frozenset[str]:
    if not isinstance(steps, (list, tuple, set, frozenset)):
        raise InputError(f"{what}: {settings.quoted(steps)} is not a list of steps")
    return frozenset(settings.one_of(what, step, STEPS) for step in steps)


_side = partial(settings.whole_number, least=1, most=settings.MAX_SIDE)

# Each check takes the name to blame and a value, and returns the value in the field's own type.
CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "fit": partial(settings.one_of, known=FITS),
    "filter": partial(settings.one_of, known=FILTERS),
    "color": partial(settings.one_of, known=COLORS),
    "scale": settings.factors,
    "mean": settings.per_channel,
    "std": settings.factors,
    "size": settings.sides,
    "resize": settings.sides,
    "anchor": partial(settings.one_of, known=ANCHORS),
    "pad": settings.levels,
    "size_rounding": partial(settings.one_of, known=ROUNDINGS),
    "crop_rounding": partial(settings.one_of, known=ROUNDINGS),
    "even_source": settings.switch,
    "mean_first": settings.switch,
    "short_side": _side,
    "long_side": _side,
    "multiple": _side,
    "guessed": _steps,
}
_OPTIONAL = {"size", "resize", "pad", "size_rounding", "short_side", "long_side"}

# The step that each field belongs to, for the fields that a flag can set.
STEP_OF = {
    **dict.fromkeys(("fit", "resize"), "fit"),
    "filter": "filter",
    **dict.fromkeys(("pad", "anchor"), "pad"),
    "color": "color",
    **dict.fromkeys(("scale", "mean", "std"), "values"),
}

# For `replace(recipe, **RAW_VALUES)`.
RAW_VALUES: dict[str, Any] = {"scale": 1, "mean": 0, "std": 1, "mean_image": None, "mean_first": False}


def subtract_then_scale(offsets: Any, scale: float) -> dict[str, Any]:
    """The fields for `(pixel - offsets) * scale`, as DeepStream and Caffe state it."""
    return {"scale": scale, "mean": [offset * scale for offset in offsets], "std": 1, "mean_first": True}
