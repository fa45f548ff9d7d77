"""What an application saved, as frames of dumps."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Mapping, Sequence

import numpy as np

from trtdebug.causes.application.reading import Dump
from trtdebug.errors import InputError
from trtdebug.jobs.case import as_list
from trtdebug.model.spec import TensorSpec
from trtdebug.tensors.frames import TensorFrame
from trtdebug.tensors.read import read_tensors
from trtdebug.text import count, listing, suggestion

_ARRAY_FORMATS = ("npy", "npz", "onnx", "polygraphy")
# One frame of a wider type, or with a wide pitch, is as long as this many right ones at most.
_MOST_FRAMES_IN_ONE = 8


def dump_in(frame: Mapping[str, np.ndarray], name: str, whole: bool = False) -> Dump:
    """With `whole`, a raw file comes in one piece, however many frames it seems to hold."""
    if not isinstance(frame, TensorFrame):
        return Dump(np.asarray(frame[name]), as_uploaded=True)
    facts = frame.facts(name)
    if facts.format == "text" or not (facts.misfit or facts.format == "raw"):
        return Dump(frame[name], True, facts.relative, facts.absolute, facts.format in _ARRAY_FORMATS)
    data = frame.whole_file(name) if whole else None
    return Dump(
        np.ascontiguousarray(frame[name]).reshape(-1).view(np.uint8) if data is None else data, typed=False
    )


class Recording:
    """`given` is a path, `NAME=PATH`, an array, a mapping by name, or a list of those for several tensors.

    `specs` have the shapes of one frame. A file that stacks several frames is cut into them.
    """

    def __init__(
        self,
        given: Any,
        specs: Sequence[TensorSpec],
        role: Literal["input", "output"],
        inputs: Sequence[TensorSpec] = (),
    ) -> None:
        self._specs, self._role, self._inputs = {spec.name: spec for spec in specs}, role, inputs
        self._sources: dict[str, tuple[Sequence[Mapping[str, np.ndarray]], str]] = {}
        self.paths: list[Path] = []
        self.notes: list[str] = []
        for item in as_list(given):
            for name, source in item.items() if isinstance(item, Mapping) else [self._split(item)]:
                self._add(name, source)
        self.title = listing([path.name for path in self.paths], 2) or f"the application's {role}"
        lengths = {len(frames) for frames, _ in self._sources.values()}
        if len(lengths) > 1 and max(lengths) > _MOST_FRAMES_IN_ONE:
            raise InputError(
                f"{self.title}: hold different numbers of frames", "give files from the same run"
            )
        self._frames = min(lengths)
        self.first = self._read(0, whole=False)
        self._stacked = self._stacking() if self._frames == 1 else 1

    def __len__(self) -> int:
        return self._frames * self._stacked

    @property
    def headerless(self) -> bool:
        """Whether it is one file that does not say if its frames are a batch."""
        return all(
            isinstance(frames[0], TensorFrame)
            and frames[0].facts(key).format in ("raw", "text")
            and not self.paths[0].is_dir()
            for frames, key in self._sources.values()
        )

    def frame(self, index: int) -> dict[str, Dump]:
        if self._stacked > 1:
            return {
                name: replace(dump, values=np.split(dump.values, self._stacked)[index])
                for name, dump in self.first.items()
            }
        return self._read(index, whole=False) if index else dict(self.first)

    def in_one_piece(self) -> dict[str, Dump] | None:
        """Raw files that seem to hold a few frames, read as one."""
        longest = max(len(frames) for frames, _ in self._sources.values())
        return self._read(0, whole=True) if 1 < longest <= _MOST_FRAMES_IN_ONE and self.headerless else None

    def _read(self, index: int, whole: bool) -> dict[str, Dump]:
        return {
            name: dump_in(frames[index], key, whole)
            for name, (frames, key) in self._sources.items()
            if key in frames[index]
        }

    def _stacking(self) -> int:
        """How many frames each file holds along its first axis, if all hold as many."""
        counts = {_stacked_frames(dump, self._specs[name]) for name, dump in self.first.items()}
        return counts.pop() if len(counts) == 1 else 1

    def _split(self, item: Any) -> tuple[str | None, Any]:
        if isinstance(item, str) and "=" in item and not os.path.lexists(item):
            name, _, path = item.rpartition("=")
            return name, path
        return None, item

    def _add(self, name: str | None, source: Any) -> None:
        if name is not None and name not in self._specs:
            raise InputError(f"the model has no {self._role} called {name}", suggestion(name, self._specs))
        specs = list(self._specs.values()) if name is None else [self._specs[name]]
        frames: Sequence[Mapping[str, np.ndarray]]
        if isinstance(source, (str, os.PathLike)):
            frames = read_tensors(source, specs, self._role, strict=False, model_inputs=self._inputs)
            self.paths.append(Path(source))
            self.notes += frames[0].notes
        else:
            frames = [{"": numbers_in(source)}]
        held = list(next(filter(None, frames)))
        keys = {spec.name: spec.name for spec in specs if spec.name in held}
        if not keys and len(held) == len(specs) == 1:
            keys = {specs[0].name: held[0]}
        if not keys:
            what = f"{source}: holds {listing(held)}, and" if held != [""] else "an array has no name, and"
            raise InputError(
                f"{what} the model has {count(len(specs), self._role)}: {listing(list(self._specs))}",
                "give each as NAME=FILE",
            )
        for own, key in keys.items():
            if self._sources.setdefault(own, (frames, key))[0] is not frames:
                raise InputError(f"{self._role} {own} is given twice", "put several frames into one folder")


def _stacked_frames(dump: Dump, spec: TensorSpec) -> int:
    shape = [side for side in spec.shape or () if isinstance(side, int)]
    if not (dump.typed and shape and spec.static and dump.values.ndim >= max(len(shape), 2)):
        return 1
    frames, spare = divmod(dump.values.size, math.prod(shape) or 1)
    return frames if frames and not spare and len(dump.values) in (frames, frames * shape[0]) else 1


def numbers_in(source: Any) -> np.ndarray:
    values = np.asarray(source)
    if values.dtype.kind not in "biuf":
        raise InputError(f"an array holds {values.dtype}, not real numbers")
    return np.ascontiguousarray(values)
