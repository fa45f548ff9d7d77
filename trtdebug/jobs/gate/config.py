"""Reads trtdebug.toml into the checks that `validate` runs."""

from __future__ import annotations

import glob
import os
import sys
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Callable, Mapping

from trtdebug.errors import InputError
from trtdebug.files import PathLike, natural_order, read_text
from trtdebug.jobs.feed.options import is_mean_file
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
_MAX_BYTES = 1 << 20

# The keys that name files, which are relative to the config.
_FILE_KEYS = "model against weights labels reference recording calibration_cache preprocess".split()
_FILE_LIST_KEYS = "inputs plugin calibrate".split()


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max  # so not a bool, NaN or inf


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


@dataclass(frozen=True)
class _Kind:
    """What a key's value must be, in words and as a test. The option classes check the values further."""

    words: str
    test: Callable[[Any], bool]
    or_list: bool = False

    def accepts(self, value: Any) -> bool:
        items = value if self.or_list and isinstance(value, list) else [value]
        return all(map(self.test, items))


_TEXT = _Kind("text in quotes", _is_text)
_TEXTS = _Kind("text, or a list of texts", _is_text, or_list=True)
_SWITCH = _Kind("true or false", lambda value: isinstance(value, bool))
_WHOLE = _Kind("a whole number", lambda value: type(value) is int)
_NUMBER = _Kind("a number", _is_number)
_NUMBERS = _Kind("a number, a list or text", lambda value: _is_number(value) or _is_text(value), or_list=True)

KEYS = {
    **dict.fromkeys(_FILE_KEYS, _TEXT),
    **dict.fromkeys("name task precision backend parser color fit filter anchor".split(), _TEXT),
    **dict.fromkeys([*_FILE_LIST_KEYS, "input", "output", "min_shape", "max_shape"], _TEXTS),
    **dict.fromkeys(["layers", "cache", "no_cache", "trust_engine"], _SWITCH),
    **dict.fromkeys(["dla", "workspace", "batch", "seed"], _WHOLE),
    **dict.fromkeys(["atol", "rtol"], _NUMBER),
    **dict.fromkeys(["scale", "mean", "std", "resize", "pad"], _NUMBERS),
    "runs": _Kind("a whole number, 1 or more", lambda value: type(value) is int and value > 0),
    "min_agreement": _Kind("a number from 0 to 1", lambda value: _is_number(value) and 0 <= value <= 1),
    "max_latency_ms": _Kind("a number above 0", lambda value: _is_number(value) and value > 0),
    "shape": _Kind('a shape such as "input:1x3x224x224"', lambda value: isinstance(value, (str, list, dict))),
}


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
        """The files that it names, which no report may replace."""
        named = (self.options.get(key) for key in _FILE_KEYS)
        return [self.model, *self.inputs, self.against, self.reference, self.labels, *named]


def read_checks(path: PathLike) -> list[Check]:
    """Every check is vetted here, so that a mistake in the last does not wait for the first one's build."""
    checks: list[Check] = []
    for number, table in enumerate(_check_tables(path), 1):
        try:
            checks.append(_check(table, Path(path).parent, [check.name for check in checks]))
        except InputError as error:
            title = table.get("name") or table.get("model")
            where = f"check {number} ({title})" if _is_text(title) else f"check {number}"
            raise InputError(f"{path}, {where}: {error.message}", error.fix) from error
    return checks


def _check_tables(path: PathLike) -> list[dict[str, Any]]:
    if not os.path.lexists(path):
        raise InputError(f"{path}: no such file", "see `trtdebug validate --help` for what to write in it")
    try:
        document = tomllib.loads(read_text(path, _MAX_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError, ValueError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from error
    version, tables = document.pop("version", VERSION), document.pop("check", [])
    if type(version) is not int or not 1 <= version <= VERSION:
        raise InputError(f"{path}: has version {quoted(version)}, and this release reads {VERSION}")
    for key in document:
        fix = "put it under [[check]]" if _normal_key(key) in KEYS else suggestion(key, ["check", "version"])
        raise InputError(f"{path}: unknown key {key} outside any check", fix)
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{path}: check must be a list of tables", "write [[check]], with two brackets")
    if not tables:
        raise InputError(f"{path}: has no [[check]], and checking nothing is no pass")
    return tables


def _check(table: Mapping[str, Any], folder: Path, names_taken: list[str]) -> Check:
    values = _typed_values(table)
    if "model" not in values:
        raise InputError("the key model is missing", 'add: model = "model.onnx"')
    if values.get("inputs") == []:
        raise InputError("inputs is empty, and checking nothing is no pass")
    if "reference" in values and "recording" in values:
        raise InputError("a recording holds ONNX Runtime's outputs, and cannot go with reference")
    if values.get("name") in names_taken:
        raise InputError("another check has the same name")
    values = {key: _with_full_paths(key, value, folder) for key, value in values.items()}
    if "no_cache" in values:
        values["cache"] = not values.pop("no_cache") and values.get("cache", True)
    values.setdefault("name", _default_name(values, names_taken))
    own = {field.name: values.pop(field.name) for field in fields(Check) if field.name in values}
    check = Check(**own, options=values)
    # These are made only for the errors that they raise.
    split_options(check.options, ModelOptions, FeedOptions, EngineOptions)
    Tolerance(check.atol, check.rtol)
    Hints(check.task)
    return check


def _typed_values(table: Mapping[str, Any]) -> dict[str, Any]:
    """The table with its keys in one spelling, once each is known and holds the right kind of value."""
    values: dict[str, Any] = {}
    for written, value in table.items():
        key = _normal_key(written)
        if key not in KEYS:
            raise InputError(f"unknown key {written}", suggestion(key, KEYS))
        if key in values:
            raise InputError(f"the key {key} is given twice")
        if not KEYS[key].accepts(value):
            raise InputError(f"{written} is {quoted(value)}, and must be {KEYS[key].words}")
        values[key] = value.strip() if isinstance(value, str) else value
    return values


def _normal_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _with_full_paths(key: str, value: Any, folder: Path) -> Any:
    if key in _FILE_LIST_KEYS:
        items = [value] if isinstance(value, str) else value
        return [path for item in items for path in _expanded(key, item.strip(), folder)]
    return str(folder / value) if _names_a_file(key, value) else value


def _names_a_file(key: str, value: Any) -> bool:
    if key == "mean":
        return is_mean_file(value)
    if key == "preprocess":
        return value.lower().replace("_", "-") not in PRESETS
    if key == "reference":
        is_module = ":" in value and is_source(value) and ".py:" not in value  # package.module:function
        return not is_module
    return key in _FILE_KEYS


def _expanded(key: str, item: str, folder: Path) -> list[str]:
    """No shell has seen these, so patterns are expanded here. Data for an input may be written NAME=FILE."""
    name, equals, rest = item.partition("=")
    if key != "plugin" and equals and not os.path.lexists(folder / item):
        return [f"{name}={path}" for path in _matches(key, rest, folder)]
    return _matches(key, item, folder)


def _matches(key: str, item: str, folder: Path) -> list[str]:
    is_pattern = glob.escape(item) != item
    if not is_pattern or os.path.lexists(folder / item):
        return [str(folder / item)]
    found = glob.glob(str(Path(glob.escape(str(folder)), item)), recursive=True)  # noqa: PTH207
    if not found:
        raise InputError(f"{key}: no file matches {item}")
    return [str(path) for path in sorted(map(Path, found), key=natural_order)]


def _default_name(values: Mapping[str, Any], names_taken: list[str]) -> str:
    words = [Path(values.get("against") or values["model"]).name, values.get("precision")]
    name = " ".join(filter(None, words))
    return f"{name} (check {len(names_taken) + 1})" if name in names_taken else name
