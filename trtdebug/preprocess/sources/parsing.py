"""Parses JSON, YAML and Python literals from users' files, raising InputError and running no code."""

from __future__ import annotations

import ast
import json
from typing import Any

from trtdebug.errors import InputError

MAX_CONFIG_CHARACTERS = 1 << 20
YAML_SUFFIXES = (".yml", ".yaml")
_MOST_ALIASES = 10  # each can multiply what a small file unfolds to


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not valid JSON: {error}") from error


def json_object(text: str) -> dict[str, Any]:
    document = parse_json(text)
    if not isinstance(document, dict):
        raise InputError("is not a JSON object")
    return document


def check_config_size(text: str) -> None:
    if len(text) > MAX_CONFIG_CHARACTERS:
        raise InputError("is larger than 1 MiB, the limit for an INI or YAML file")


def parse_yaml(text: str, nodes: bool = False) -> Any:
    """Plain values, or with `nodes` the tree that also knows their lines."""
    import yaml

    check_config_size(text)
    try:
        aliases = sum(isinstance(token, yaml.AliasToken) for token in yaml.scan(text, yaml.SafeLoader))
        if aliases > _MOST_ALIASES:
            raise InputError(f"has more than {_MOST_ALIASES} YAML aliases, the limit")
        return yaml.compose(text, yaml.SafeLoader) if nodes else yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"is not valid YAML: {' '.join(str(error).split())}") from error


def literal(value: Any) -> Any:
    """Ultralytics writes each value of its metadata with Python's `str`. Nothing is run here."""
    try:
        return ast.literal_eval(value.strip()) if isinstance(value, str) else value
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
        raise InputError("is not a Python literal") from error
