"""A recipe together with where it came from, which is what each reader returns."""

from __future__ import annotations

import os
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Iterator

from trtdebug.errors import InputError
from trtdebug.preprocess.recipe import Recipe


@dataclass(frozen=True)
class Source:
    """`origin` completes the words "the recipe comes from"; `files` are those read for it."""

    recipe: Recipe
    origin: str = ""
    notes: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()

    def changed(self, **fields: Any) -> Source:
        return replace(self, recipe=replace(self.recipe, **fields))

    def guessing(self, *steps: str) -> Source:
        return self.changed(guessed=self.recipe.guessed.union(steps))

    def noting(self, *notes: str) -> Source:
        return replace(self, notes=self.notes + notes)


@contextmanager
def blaming(where: object) -> Iterator[None]:
    """Put the name of a file before any complaint about its content."""
    try:
        yield
    except InputError as error:
        if error.message.startswith(f"{where}:"):
            raise
        raise InputError(f"{where}: {error.message}", error.fix, error.cause) from error


def is_file(path: Path) -> bool:
    """For a path from a config, which may be too long for `Path.is_file` to return."""
    return os.path.isfile(path)  # noqa: PTH113
