"""The options that say how INPUT becomes tensors."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Mapping, Sequence, Union

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.model.spec import split_shape
from trtdebug.preprocess import settings
from trtdebug.preprocess.recipe import CHECKS, STEP_OF, Recipe
from trtdebug.text import shape_text

Numbers = Union[str, float, Sequence[float]]

MAX_BATCH = 1 << 16
_MAX_SEED = 2**53  # the largest whole number that a float holds exactly

_SPACE_IN_SHAPE = re.compile(r"(?<=[\dxX,:])\s+(?=[\dxX\[])")  # a: 1 x 3
_COMMA_BEFORE_NAME = re.compile(r",(?=[^,]*:)")  # trtexec's a:1x3,b:1x3
_BRACKETED_SHAPE = re.compile(r"\[([\d,]+)\]$")  # Polygraphy's a:[1,3]


@dataclass(frozen=True)
class FeedOptions:
    """Each value may be a flag's text or a Python value. All are checked and stored in one form.

    `shape` also takes a mapping from name to shape, or one shape as a list of numbers.
    """

    preprocess: PathLike | Recipe | None = None
    scale: Numbers | None = None
    mean: Numbers | PathLike | None = None
    std: Numbers | None = None
    color: str | None = None
    fit: str | None = None
    filter: str | None = None
    resize: Numbers | None = None
    pad: Numbers | None = None
    anchor: str | None = None
    shape: Any = ()
    batch: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.preprocess, (str, os.PathLike, Recipe, type(None))):
            raise InputError(
                f"--preprocess: {settings.quoted(self.preprocess)} is neither a preset nor a file"
            )
        checked = {key: _checked(key, value) for key, value in self.steps.items()}
        checked["shape"] = tuple(_shape_texts(self.shape))
        if self.batch is not None:
            checked["batch"] = settings.whole_number("--batch", self.batch, 1, MAX_BATCH)
        if self.seed is not None:
            checked["seed"] = settings.whole_number("--seed", self.seed, 0, _MAX_SEED)
        for key, value in checked.items():
            object.__setattr__(self, key, value)
        for name, shape in self.shapes:
            if dict(self.shapes)[name] != shape:
                raise InputError(f"--shape: gives {name or 'the input'} two shapes")

    @property
    def steps(self) -> dict[str, Any]:
        """The fields of Recipe that flags set."""
        return {key: getattr(self, key) for key in STEP_OF if getattr(self, key) is not None}

    @property
    def shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        """Each `--shape` with its input's name, which is empty where none was given."""
        parsed = []
        for text in self.shape:
            name, shape = split_shape(text)
            if shape is None:
                raise _not_a_shape(text)
            parsed.append((name, shape))
        return parsed


def is_mean_file(value: Any) -> bool:
    """Whether `--mean` names Caffe's mean image, and not numbers."""
    return str(value).lower().endswith(".binaryproto")


def _checked(key: str, value: Any) -> Any:
    if key == "mean" and is_mean_file(value):
        return Path(value)
    return CHECKS[key](f"--{key}", value)


def _shape_texts(value: Any) -> list[str]:
    """Every form that `shape` takes, as texts such as NAME:1x3x224x224."""
    if value is None:
        return []
    if isinstance(value, str):
        texts = _COMMA_BEFORE_NAME.split(_SPACE_IN_SHAPE.sub("", value.strip()))
        return [_BRACKETED_SHAPE.sub(r"\1", text.strip()) for text in texts]
    if isinstance(value, Mapping):
        return [f"{name}:{text}" for name, shape in value.items() for text in _shape_texts(shape)]
    if not isinstance(value, (list, tuple)):
        raise _not_a_shape(value)
    if value and all(isinstance(axis, Integral) for axis in value):
        return [shape_text(value)]
    return [text for item in value for text in _shape_texts(item)]


def _not_a_shape(value: Any) -> InputError:
    return InputError(f"--shape: {settings.quoted(value)} is not a shape", "write NAME:1x3x224x224")
