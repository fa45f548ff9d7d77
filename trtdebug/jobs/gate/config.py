"""Reads trtdebug.toml."""

from __future__ import annotations

import glob
import math
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Mapping

from trtdebug.errors import InputError
from trtdebug.files import PathLike, natural_order, read_text
from trtdebug.jobs.options import split_options
from trtdebug.jobs.samples import FeedOptions
from trtdebug.judge.task import Hints
from trtdebug.judge.tensor import Tolerance
from trtdebug.model.load import ModelOptions
from trtdebug.preprocess.presets import PRESETS
from trtdebug.preprocess.settings import quoted
from trtdebug.runners.options import EngineOptions
from trtdebug.runners.source import is_source
from trtdebug.text import suggestion

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

VERSION = 1


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def _several(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: test(value) or (isinstance(value, list) and all(map(test, value)))


_FILES = "model against weights labels reference recording calibration_cache preprocess"
_FILE_LISTS = "inputs plugin calibrate"
# What each key must be, in words and as a test. The option classes check the values further.
_KINDS: list[tuple[str, Callable[[Any], bool], str]] = [
    ("text in quotes", _is_text, f"{_FILES} name task precision backend parser color fit filter anchor"),
    ("text, or a list of texts", _several(_is_text), f"{_FILE_LISTS} input output min_shape max_shape"),
    ("true or false", lambda value: isinstance(value, bool), "layers cache no_cache trust_engine"),
    ("a whole number", lambda value: type(value) is int, "dla workspace batch seed"),
    ("a whole number, 1 or more", lambda value: type(value) is int and value > 0, "runs"),
    ("a number", _is_number, "atol rtol"),
    ("a number from 0 to 1", lambda value: _is_number(value) and 0 <= value <= 1, "min_agreement"),
    ("a number above 0", lambda value: _is_number(value) and value > 0, "max_latency_ms"),
    (
        "a number, a list or text",
        _several(lambda v: _is_number(v) or _is_text(v)),
        "scale mean std resize pad",
    ),
    ('a shape such as "input:1x3x224x224"', lambda value: isinstance(value, (str, list, dict)), "shape"),
]
KEYS = {key: (words, test) for words, test, keys in _KINDS for key in keys.split()}


@dataclass
class Check:
    """One `[[check]]`, with its paths resolved. `options` holds the keys that every job takes."""

    name: str
    model: str
    inputs: list[str] = field(default_factory=list)
    against: str | None = None
    reference: str | None = None
    recording: str | None = None
    labels: str | None = None
    task: str | None = None
    layers: bool = False
    runs: int | None = None
    atol: float | None = None
    rtol: float | None = None
    min_agreement: float | None = None
    max_latency_ms: float | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def files(self) -> list[PathLike | None]:
        named = (self.options.get(key) for key in _FILES.split())
        return [self.model, *self.inputs, self.against, self.reference, self.labels, *named]


def read_checks(path: PathLike) -> list[Check]:
    if not os.path.lexists(path):
        raise InputError(f"{path}: no such file", "see `trtdebug validate --help` for what to write in it")
    try:
        document = tomllib.loads(read_text(path, 1 << 20))
    except (tomllib.TOMLDecodeError, RecursionError, ValueError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from error
    version, tables = document.pop("version", VERSION), document.pop("check", [])
    if type(version) is not int or not 1 <= version <= VERSION:
        raise InputError(f"{path}: has version {quoted(version)}, and this release reads {VERSION}")
    for key in document:
        fix = "put it under [[check]]" if _spelt(key) in KEYS else suggestion(key, ["check", "version"])
        raise InputError(f"{path}: unknown key {key} outside any check", fix)
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{path}: check must be a list of tables", "write [[check]], with two brackets")
    if not tables:
        raise InputError(f"{path}: has no [[check]], and checking nothing is no pass")
    checks: list[Check] = []
    for number, table in enumerate(tables, 1):
        try:
            checks.append(_check(table, Path(path).parent, [check.name for check in checks]))
        except InputError as error:
            title = table.get("name") or table.get("model")
            where = f"check {number}" + (f" ({title})" if _is_text(title) else "")
            raise InputError(f"{path}, {where}: {error.message}", error.fix) from error
    return checks


def _check(table: Mapping[str, Any], folder: Path, taken: list[str]) -> Check:
    values = _typed(table)
    if "model" not in values:
        raise InputError("the key model is missing", 'add: model = "model.onnx"')
    if values.get("inputs") == []:
        raise InputError("inputs is empty, and checking nothing is no pass")
    if "reference" in values and "recording" in values:
        raise InputError("a recording holds ONNX Runtime's outputs, and cannot go with reference")
    if values.get("name") in taken:
        raise InputError("another check has the same name")
    for key in values.keys() & _FILES.split():
        values[key] = _resolved(key, values[key], folder)
    for key in values.keys() & _FILE_LISTS.split():
        items = [values[key]] if isinstance(values[key], str) else values[key]
        values[key] = [path for item in items for path in _expanded(key, item.strip(), folder)]
    if "no_cache" in values:
        values["cache"] = not values.pop("no_cache") and values.get("cache", True)
    values.setdefault("name", _default_name(values, taken))
    own = {key: values.pop(key) for key in list(values) if key in Check.__dataclass_fields__}
    check = Check(**own, options=values)
    # A mistake in the last check must not wait for the first one's build.
    split_options(check.options, ModelOptions, FeedOptions, EngineOptions)
    Tolerance(check.atol, check.rtol)
    Hints(check.task)
    return check


def _typed(table: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for written, value in table.items():
        key = _spelt(written)
        if key not in KEYS:
            raise InputError(f"unknown key {written}", suggestion(key, KEYS))
        if key in values:
            raise InputError(f"the key {key} is given twice")
        words, test = KEYS[key]
        if not test(value):
            raise InputError(f"{written} is {quoted(value)}, and must be {words}")
        values[key] = value.strip() if isinstance(value, str) else value
    return values


def _spelt(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _resolved(key: str, text: str, folder: Path) -> str:
    if key == "preprocess" and text.lower().replace("_", "-") in PRESETS:
        return text
    module = key == "reference" and ":" in text and is_source(text) and ".py:" not in text
    return text if module else str(folder / text)


def _expanded(key: str, item: str, folder: Path) -> list[str]:
    """No shell has seen these, so patterns are expanded here. An input may be written NAME=FILE."""
    name, equals, rest = item.partition("=")
    if key == "inputs" and equals and not os.path.lexists(folder / item):
        return [f"{name}={path}" for path in _matches(key, rest, folder)]
    return _matches(key, item, folder)


def _matches(key: str, item: str, folder: Path) -> list[str]:
    if os.path.lexists(folder / item) or glob.escape(item) == item:
        return [str(folder / item)]
    found = glob.glob(str(Path(glob.escape(str(folder)), item)), recursive=True)  # noqa: PTH207
    if not found:
        raise InputError(f"{key}: no file matches {item}")
    return [str(path) for path in sorted(map(Path, found), key=natural_order)]


def _default_name(values: Mapping[str, Any], taken: list[str]) -> str:
    words = [Path(values.get("against") or values["model"]).name, values.get("precision")]
    name = " ".join(filter(None, words))
    return f"{name} (check {len(taken) + 1})" if name in taken else name
