"""A job's keywords: sorted into option groups, and turned back into flags for a printed command."""

from __future__ import annotations

import os
from dataclasses import fields
from typing import Any, Iterable, Mapping

from trtdebug.errors import InputError
from trtdebug.text import suggestion

# These flags take a list as a,b,c. Every other flag that takes a list is repeated.
_COMMA_LISTS = ("scale", "mean", "std", "resize", "pad")


def split_options(options: Mapping[str, Any], *groups: Any) -> list[Any]:
    """One instance of each dataclass in `groups`. None means the default; an unknown keyword is an error."""
    known = {field.name: field for group in groups for field in fields(group)}
    given = {}
    for name, value in options.items():
        if name not in known:
            raise InputError(f"there is no option called {name}", suggestion(name, known))
        if known[name].default == () and isinstance(value, (str, os.PathLike)):
            value = (value,)  # a repeatable flag, given once
        if value is not None:
            given[name] = value
    return [_instance(group, given) for group in groups]


def _instance(group: Any, given: Mapping[str, Any]) -> Any:
    return group(**{field.name: given[field.name] for field in fields(group) if field.name in given})


def as_flags(keywords: Mapping[str, Any]) -> list[str]:
    """The words of a command line that mean `keywords`. Defaults are left out."""
    return [word for key, value in keywords.items() for word in _flag_words(key, value)]


def _flag_words(key: str, value: Any) -> list[str]:
    if key == "cache":
        return ["--no-cache"] if value is False else []
    if value is None or value is False or (key == "parser" and value == "onnx"):
        return []
    flag = "-o" if key == "to" else f"--{key.replace('_', '-')}"
    if value is True:
        return [flag]
    if isinstance(value, Iterable) and not isinstance(value, str):
        if key in _COMMA_LISTS:
            return [f"{flag}={','.join(map(str, value))}"]
        return [word for item in value for word in (flag, str(item))]
    # On its own, a negative number would look like a flag.
    return [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
