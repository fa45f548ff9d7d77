"""A sample, which is the inputs for one run of a model, and the protocol of the streams that yield them."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Dict, Protocol, Tuple

import numpy as np

from trtdebug.model.spec import Tensors

Shapes = Dict[str, Tuple[int, ...]]


@dataclass
class Sample:
    """One batch. Its first `count` slots are real, and the rest repeat them to fill it up."""

    name: str
    tensors: Tensors
    images: list[Path] = field(default_factory=list)
    count: int = 1
    images_of: dict[str, list[Path]] = field(default_factory=dict)  # the same files, by input


class Stream(Protocol):
    """Samples for the inputs in `names`. Reading changes no state, so threads may share one."""

    names: frozenset[str]
    files: list[Path]

    def __len__(self) -> int: ...

    def read(self, index: int) -> Sample: ...

    def shapes(self, index: int) -> Shapes: ...


class Notes:
    """Remarks in the order they arose, one for each topic, so that 10,000 files do not add 10,000."""

    def __init__(self) -> None:
        self._by_topic: dict[str, str] = {}

    def add(self, remark: str, topic: str = "") -> None:
        self._by_topic.setdefault(topic or remark, remark)

    def all(self) -> list[str]:
        return list(self._by_topic.copy().values())


def content_hash(tensors: Tensors) -> str:
    """Of the names, types, shapes and values. Users' recordings are named by it, so it must never change."""
    content = hashlib.sha256()
    for name, values in sorted(tensors.items()):
        content.update(json.dumps([name, values.dtype.name, values.shape]).encode())
        content.update(np.ascontiguousarray(values).data)
    return content.hexdigest()


def filled(rows: np.ndarray, batch: int) -> np.ndarray:
    """`rows`, repeated until there are `batch` of them."""
    return rows if len(rows) == batch else rows[np.arange(batch) % len(rows)]
