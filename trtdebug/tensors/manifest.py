"""What our own stored formats share: a kind, a version, and file names that stay in their folder."""

from __future__ import annotations

from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

from trtdebug.errors import InputError

DUMP = "trtdebug-dump"
DUMP_FILE = f"{DUMP}.json"
VERSION = 1


def check_version(document: dict[str, Any], kind: str, path: Path) -> dict[str, Any]:
    """`document`, once it is known to be of this kind and of a version that this release reads."""
    if document["kind"] != kind:
        raise ValueError(f"it is not a {kind}")
    if document["version"] > VERSION:
        raise InputError(f"{path}: was written by a newer trtdebug (format {document['version']})", "upgrade")
    return document


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Lets a block use a parsed document unchecked: a missing key or a wrong type means a damaged file."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: is damaged ({type(error).__name__}: {error})", "make it again") from error


def path_inside(folder: Path, name: str) -> Path:
    """The file that a manifest names. An edited manifest cannot make us read or delete one elsewhere."""
    path = folder / name
    if path.name == ".." or folder.resolve() not in (path.parent.resolve() / path.name).parents:
        raise ValueError(f"{name} lies outside the folder")
    return path
