"""Class names, from `--labels`, the files beside a model or its metadata."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Mapping

from trtdebug.errors import InputError
from trtdebug.files import PathLike, read_text
from trtdebug.preprocess import settings
from trtdebug.preprocess.sources.neighbours import Neighbours
from trtdebug.preprocess.sources.parsing import YAML_SUFFIXES, literal, parse_json, parse_yaml
from trtdebug.preprocess.sources.source import blaming

MAX_CLASSES = 1_000_000

_WORDNET_ID = re.compile(r"n\d{8}[\s,:]+(?=\S)")
_NUMBERED = re.compile(r"(\d{1,7})(?:\s*[:,;]\s*|\s+)(\S.*)")
_LIST_KEYS = ("id2label", "names", "label_names", "labels", "classes")


def load_labels(
    path: PathLike | None, model_path: PathLike | None = None, metadata: Mapping[str, str] | None = None
) -> list[str]:
    """The name of each class by its index, or an empty list. Only a file that `path` names must be valid."""
    if path is not None:
        return read_labels(path)
    own, shared = [], []
    if model_path is not None:
        near = Neighbours(Path(model_path))
        own = near.own(".labels.")
        shared = [] if near.other_models() else [near.shared("labels.txt"), near.shared("config.json")]
    for source in (*own, (metadata or {}).get("names"), *shared):
        if source:
            with suppress(InputError):
                return read_labels(source) if isinstance(source, Path) else _from_document(literal(source))
    return []


def read_labels(path: PathLike) -> list[str]:
    text, suffix = read_text(path).strip(), Path(path).suffix.lower()
    with blaming(path):
        if suffix in YAML_SUFFIXES:
            return _from_document(parse_yaml(text))
        if suffix == ".json":
            return _from_document(parse_json(text))
        if re.match(r"\{|\[\s*[\"']", text):  # a dict or a list of strings, as Python prints it
            return _from_document(literal(text))
        return _from_lines(text)


def _from_lines(text: str) -> list[str]:
    lines = [" ".join(line.split()) for line in text.split("\n") if line.strip()]
    if not lines:
        raise InputError("holds no labels")
    numbered = [match for match in map(_NUMBERED.fullmatch, lines) if match]
    indices = [int(match[1]) for match in numbered]
    # Names such as "20 km/h" start with a number too, but do not count up from 0 or 1.
    if len(numbered) == len(lines) > 1 and indices[0] <= 1 and indices == sorted(set(indices)):
        return _by_index({index: match[2] for index, match in zip(indices, numbered)})
    if all(";" in line for line in lines):  # a DeepStream classifier's, with one line for each output
        return [label.strip() for label in lines[0].rstrip(";").split(";")]
    return [_WORDNET_ID.sub("", line, count=1) for line in lines]


def _from_document(document: Any) -> list[str]:
    if isinstance(document, dict):
        document = next((document[key] for key in _LIST_KEYS if key in document), document)
    if isinstance(document, dict) and all(type(index) is int for index in document.values()):
        document = {index: name for name, index in document.items()}  # label2id, class_to_idx
    if not document or not isinstance(document, (dict, list, tuple)):
        raise InputError("holds no labels", "give a list of names, or a mapping from index to name")
    return _by_index(document if isinstance(document, dict) else dict(enumerate(document)))


def _by_index(names: Mapping[Any, Any]) -> list[str]:
    """A class that is left out is named by its index."""
    known = {settings.whole_number("a class index", i, 0, MAX_CLASSES): _name(n) for i, n in names.items()}
    return [known.get(index, str(index)) for index in range(max(known) + 1)]


def _name(entry: Any) -> str:
    name = entry[-1] if entry and isinstance(entry, (list, tuple)) else entry  # Keras pairs an id with it
    if not isinstance(name, (str, int, float)):
        raise InputError(f"{settings.quoted(name)} is not a label")
    return str(name).strip()
