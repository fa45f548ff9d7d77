"""Decides which of a model's tensors each entry of a file is."""

from __future__ import annotations

import re
from typing import Mapping, Sequence

from trtdebug.errors import InputError
from trtdebug.model.spec import TensorSpec
from trtdebug.tensors.entries import Entry, Record
from trtdebug.text import listing


def match(record: Record, specs: Mapping[str, TensorSpec], role: str | None) -> dict[str, Entry]:
    """The record's entries that have the role, under the names of their specs."""
    wanted = [entry for entry in record.entries if _has_role(entry, role)]
    named: dict[str, Entry] = {}
    for entry in wanted:
        name = _spec_name(entry, len(wanted), specs) or entry.name
        # An identity model has an input and an output of one name.
        if name in named and entry.role != named[name].role:
            name = f"{entry.role}:{name}"
        if name in named:
            raise InputError(f"{entry.path}: holds {name}, and so does {named[name].path}", "keep only one")
        named[name] = entry
    if role == "input":  # a graph that was cut at an inner node starts from a recorded layer
        cut_at = {e.name: e for e in record.entries if e.role == "layer" and e.name in specs}
        named = {**cut_at, **named}
    if role and any(name in specs for name in named):  # files that state no role: the specs tell it
        named = {name: e for name, e in named.items() if name in specs or e.role or e.naming == "exact"}
    return named


def named_like(file_name: str, names: Sequence[str]) -> list[str]:
    """The tensors that a tool or a person could have saved under this file name."""
    if file_name in names:
        return [file_name]
    simple = {name: _simplified(name) for name in names}
    head, _, tail = map(_simplified, file_name.partition("..."))
    if "..." in file_name:  # trtexec drops the middle of a long name
        return [name for name in names if simple[name].startswith(head) and simple[name].endswith(tail)]
    alike = [name for name in names if simple[name] == head]
    return alike or [name for name in names if simple[name].lower() == head.lower()]


def _simplified(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def _has_role(entry: Entry, role: str | None) -> bool:
    return role is None or entry.role in (None, role) or (entry.role, role) == ("layer", "output")


def _spec_name(entry: Entry, entry_count: int, specs: Mapping[str, TensorSpec]) -> str | None:
    """The spec that an entry stands for: by position, then by name, then by size. None keeps its own name."""
    if entry.naming == "exact" or not specs:
        return None
    names = list(specs)
    if entry.position is not None and entry_count == len(names) > entry.position:
        return names[entry.position]
    found = named_like(entry.name, names)
    if len(found) == 1:
        return found[0]
    if not found and (entry.naming == "mangled" or entry_count > 1):
        return None
    if len(names) == 1:
        return names[0]
    suited = [name for name in found or names if entry.values.suits(specs[name])]
    if len(suited) == 1:
        return suited[0]
    choices = listing([str(specs[name]) for name in suited or found or names])
    problem = "could be any of" if suited else "has the size of none of"
    raise InputError(f"{entry.path}: {problem} {choices}", "name the file after its tensor")
