"""Loads the two PyTorch formats that hold a graph, without the parts of them that would run as code."""

from __future__ import annotations

import importlib
import json
import os
import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterator

from trtdebug.errors import InputError, SetupError

_EXPORT_MEMBERS = ("archive_format", "serialized_exported_program.json")
# torch.export.load unpickles or links these members, whatever it is told.
_CODE_MEMBER = re.compile(r"opaque_obj|custom_obj|aotinductor", re.IGNORECASE)
# It passes sizes through eval. A real one has only SymPy's classes, numbers, and symbols such as s0.
_SIZE = re.compile(
    r"(?:'[a-z]+\d+'|'[-+\d.e]+'|[A-Z][A-Za-z]*\b|[a-z_]+=|[a-z]+\d+\b|(?:int_)?oo\b|[-+*/(),\d ])"
)


def load_torch(path: Path) -> Any:
    """A callable module. A checkpoint is a pickle, and is refused."""
    scripted = _checked_format(path) == "torchscript"
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        raise SetupError(f"{path}: reading it needs PyTorch", "pip install torch") from error
    if scripted and not hasattr(torch.jit, "load"):
        raise SetupError(
            f"{path}: is TorchScript, which PyTorch {torch.__version__} does not read",
            "save the model with torch.export.save, or use the PyTorch that saved it",
        )
    try:
        return torch.jit.load(str(path), map_location="cpu") if scripted else _load_export(torch, path)
    except Exception as error:
        raise InputError(f"{path}: PyTorch cannot load it safely: {error}") from error


def _checked_format(path: Path) -> str:
    """Either "torchscript" or "export", once the file is known to hold nothing that would run as code."""
    with suppress(zipfile.BadZipFile, ValueError), zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        exported = any(member.endswith(_EXPORT_MEMBERS) for member in members)
        code = next(_code_in(archive), None) if exported else None
        if code is not None:
            raise InputError(
                f"{path}: PyTorch would run a part of it as code: {code[:80]}",
                "if you trust it, load it yourself and pass --reference module:function",
            )
        if any("/code/" in member for member in members):
            return "torchscript"
        if exported:
            return "export"
    raise InputError(
        f"{path}: is not a TorchScript or torch.export file; a pickled checkpoint is never loaded",
        "save it with torch.export.save, or pass --reference module:function",
    )


def _code_in(archive: zipfile.ZipFile) -> Iterator[str]:
    """The members, and the expressions for sizes, that torch.export.load would run."""
    sizes: list[str] = []

    def collect(entry: dict[str, Any]) -> None:
        if "expr_str" in entry:
            sizes.append(str(entry["expr_str"]))

    for member in archive.namelist():
        inside = member.partition("/")[2]  # the top folder has the name that the file was saved under
        if _CODE_MEMBER.search(inside):
            yield member
        elif not inside.startswith(("data/", "extra/", ".data/")):
            content = archive.read(member)
            if content.lstrip().startswith(b"{"):
                json.loads(content, object_hook=collect)
    yield from (size for size in sizes if _SIZE.sub("", size))


def _load_export(torch: Any, path: Path) -> Any:
    """torch.export.load falls back to a full unpickling unless this variable forbids it."""
    from unittest import mock

    with mock.patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
        program = torch.export.load(str(path))
    program._guards_code = []  # Python source from the file, which only checks the inputs' shapes
    return program.module()
