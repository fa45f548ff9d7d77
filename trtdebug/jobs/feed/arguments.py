"""Sorts the INPUT arguments into images and tensors."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import existing_file, is_hidden, is_image_file, natural_order
from trtdebug.jobs.feed.sample import Notes
from trtdebug.model.spec import TensorSpec
from trtdebug.preprocess.settings import quoted
from trtdebug.text import count, listing, suggestion


@dataclass(frozen=True)
class Argument:
    """Images, a tensor file or folder, or arrays in memory. `name` is the input that it was given for."""

    name: str | None = None
    path: Path | None = None
    images: list[Path] = field(default_factory=list)
    array: np.ndarray | None = None

    @property
    def title(self) -> str:
        if self.path is None:
            return "an array"
        if not self.path.is_dir():
            return self.path.name
        folder = f"{self.path.resolve().name}/"
        return f"{count(len(self.images), 'image')} in {folder}" if self.images else folder


def sort_arguments(inputs: Any, specs: Sequence[TensorSpec], notes: Notes) -> list[Argument]:
    if isinstance(inputs, (str, os.PathLike, np.ndarray, Mapping)):
        inputs = [inputs]
    names = [spec.name for spec in specs]
    return [_argument(name, value, notes) for item in inputs or () for name, value in _named(item, names)]


def _named(item: Any, names: list[str]) -> Iterator[tuple[str | None, Any]]:
    if isinstance(item, Mapping):
        for name, value in item.items():
            if name not in names:
                raise InputError(f"the model has no input called {name}", suggestion(str(name), names))
            yield name, value
    elif isinstance(item, str) and "=" in item and not os.path.lexists(item):
        name = max((name for name in names if item.startswith(f"{name}=")), key=len, default=None)
        wrong, _, rest = item.partition("=")
        if name is None and os.path.lexists(rest):
            raise InputError(f"{item}: the model has no input called {wrong}", suggestion(wrong, names))
        yield name, item if name is None else item[len(name) + 1 :]
    else:
        yield None, item


def _argument(name: str | None, value: Any, notes: Notes) -> Argument:
    if not isinstance(value, (str, os.PathLike)):
        return Argument(name, array=_array(value))
    if not os.fspath(value):
        raise InputError(f"INPUT{f' for {name}' if name else ''} is an empty file name")
    path = Path(value)
    if path.is_dir():
        return Argument(name, path, _images_in(path, notes))
    existing_file(path)
    # A file of no known kind goes to the image decoder, which goes by content.
    return Argument(name, path, [path] if is_image_file(path) or not _holds_tensors(path) else [])


def _holds_tensors(path: Path) -> bool:
    from trtdebug.tensors.read import is_tensor_file  # images alone need none of its readers

    return is_tensor_file(path)


def _array(value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise InputError(f"INPUT {quoted(value)} is neither a file nor an array of numbers")
    return array


def _images_in(folder: Path, notes: Notes) -> list[Path]:
    """The folder's own images, or if it has none those of its subfolders, as in a data set by class."""
    images: list[Path] = []
    others: list[str] = []
    for root, folders, files in os.walk(folder, onerror=_unreadable):
        folders[:] = [name for name in folders if not is_hidden(name)]
        paths = [Path(root, name) for name in files if not is_hidden(name)]
        images += filter(is_image_file, paths)
        others += [path.name for path in paths if not is_image_file(path)]
        if Path(root) != folder:
            continue
        if (others or folders) and _holds_tensors(folder):
            return []
        if images:
            others += [f"{name}/" for name in folders]
            break
    if not images and not others:
        raise InputError(f"{folder}: the folder is empty", "give images, or tensor files such as .npy")
    if images and others:
        notes.add(f"{folder}: only its images were taken, not {listing(sorted(others), 3)}")
    return sorted(images, key=natural_order)


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}") from error
