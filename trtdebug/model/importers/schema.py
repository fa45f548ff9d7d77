"""Protobuf message classes from short descriptions, so that no generated code ties us to one runtime."""

from __future__ import annotations

import mmap
import re
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, Mapping

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from trtdebug.errors import InputError

_FIELD = re.compile(r"(?:(\d+) )?(\w+) ([\w|]+)(\[\])?(?:=(\S+))?")
_Field = descriptor_pb2.FieldDescriptorProto


def messages(described: Mapping[str, str], binary: bool = True) -> dict[str, Any]:
    """A class for each message, from fields such as `3 pad uint32[], eps float=1e-5, pool MAX|AVE`.

    Only a `binary` format needs field numbers, and only a text format may have defaults and enums.
    """
    # Version 3 refuses names that are not UTF-8, which version 2 hands over as bytes.
    file = descriptor_pb2.FileDescriptorProto(name="schema", syntax="proto3" if binary else "proto2")
    for name, fields in described.items():
        message = file.message_type.add(name=name)
        for text in filter(str.strip, fields.split(",")):
            _add_field(message, text.strip(), binary)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in described}


def _add_field(message: descriptor_pb2.DescriptorProto, text: str, binary: bool) -> None:
    parts = _FIELD.fullmatch(text)
    assert parts, text
    number, name, kind, repeated, default = parts.groups()
    field = message.field.add(name=name, number=int(number or len(message.field) + 1), default_value=default)
    field.label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
    if "|" in kind:
        choices = message.enum_type.add(name=name.title())
        for place, choice in enumerate(kind.split("|")):
            choices.value.add(name=choice, number=place)
        field.type, field.type_name = _Field.TYPE_ENUM, choices.name
    elif kind[0].isupper():
        field.type, field.type_name = _Field.TYPE_MESSAGE, kind
    else:
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    if binary and not repeated:  # only in a oneof does a stated zero differ from an absent field
        field.oneof_index = len(message.oneof_decl)
        message.oneof_decl.add(name=f"has_{name}")


@contextmanager
def mapped(path: Path, what: str) -> Iterator[mmap.mmap]:
    """The bytes of a binary file. Whatever fails to decode inside the block is blamed on the file."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data
    except (DecodeError, ValueError) as error:
        raise InputError(
            f"{path}: is cut short or is not {what} ({error})", "export or download it again"
        ) from error
