"""The flags that say how an engine is built and loaded."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Sequence

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.model.precision import PRECISIONS

BACKENDS = ("auto", "tensorrt", "emulated")
PARSERS = ("onnx", "native")


@dataclass(frozen=True)
class EngineOptions:
    """`precision` and `backend` are None unless the user stated them. `workspace` is in MiB."""

    precision: str | None = None
    backend: str | None = None
    parser: str = "onnx"
    cache: bool = True
    plugin: Sequence[PathLike] = ()
    dla: int | None = None
    workspace: int | None = None
    min_shape: Sequence[str] = ()
    max_shape: Sequence[str] = ()
    calibrate: Sequence[PathLike] = ()
    calibration_cache: PathLike | None = None
    trust_engine: bool = False

    def __post_init__(self) -> None:
        for name, allowed in (("precision", PRECISIONS), ("backend", BACKENDS), ("parser", PARSERS)):
            object.__setattr__(self, name, _choice(name, getattr(self, name), allowed))
        _check_whole_number("dla", self.dla, least=0)
        _check_whole_number("workspace", self.workspace, least=1)

    @property
    def build_precision(self) -> str:
        """TF32 is what trtexec and DeepStream build when given no flags."""
        return self.precision or "tf32"

    def without_shape_range(self) -> EngineOptions:
        return replace(self, min_shape=(), max_shape=())


def _choice(name: str, value: str | None, allowed: Sequence[str]) -> str | None:
    """`value` as `allowed` spells it, whatever its letter case and stray spaces."""
    if value is None:
        return None
    choice = str(value).strip().lower()
    if choice not in allowed:
        raise InputError(f"there is no {name} called {value}", f"choose from {', '.join(allowed)}")
    return choice


def _check_whole_number(name: str, value: int | None, least: int) -> None:
    if value is not None and (not isinstance(value, int) or value < least):
        raise InputError(f"{name} is {value}, and must be a whole number from {least} up")
