"""The model in the framework that it came from: a PyTorch file, or any Python callable."""

from __future__ import annotations

import importlib
import os
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Callable, Mapping

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import PathLike, existing_file
from trtdebug.model.model import Model
from trtdebug.model.spec import Tensors
from trtdebug.runners.torch_file import load_torch

TORCH_SUFFIXES = (".pt", ".pt2", ".pth", ".ts", ".torchscript")
_CALLABLE = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<name>[A-Za-z_][\w.]*)")
# The user's code may raise anything, and its sys.exit(0) must not end the command as if it had passed.
_USER_FAILURES = (Exception, SystemExit)


def is_source(reference: Any) -> bool:
    if callable(reference):
        return True
    named = not Path(reference).exists() and _CALLABLE.fullmatch(os.fspath(reference))
    return bool(named) or Path(reference).suffix.lower() in TORCH_SUFFIXES


class Source:
    """The callable gets the model's inputs in order, as arrays, or as tensors if it is a torch module.

    It returns one output, a sequence of them in the model's order, or a mapping by name.
    """

    def __init__(self, reference: Callable[..., Any] | PathLike, model: Model) -> None:
        self._inputs = [spec.name for spec in model.inputs]
        self._outputs = [spec.name for spec in model.outputs]
        self.changed_statistic: str | None = None  # of a batch norm, which a run changes in training mode
        self._call: Any
        if callable(reference):
            self.title, self._call = getattr(reference, "__name__", type(reference).__name__), reference
        elif Path(reference).suffix.lower() in TORCH_SUFFIXES:
            self.title, self._call = Path(reference).name, load_torch(existing_file(reference))
        else:
            self.title, self._call = os.fspath(reference), _import(os.fspath(reference))
        torch = sys.modules.get("torch")
        self._torch: Any = torch if torch is not None and isinstance(self._call, torch.nn.Module) else None

    def run(self, feeds: Tensors) -> Tensors:
        arguments = [feeds[name].copy() for name in self._inputs]
        try:
            with redirect_stdout(sys.stderr):  # stdout is the report's
                result = self._run_module(arguments) if self._torch else self._call(*arguments)
            if isinstance(result, Mapping) and set(self._outputs) <= set(result):
                return {name: _arrays(result[name])[0] for name in self._outputs}
            return dict(zip(self._outputs, _arrays(result)))
        except _USER_FAILURES as error:
            raise InputError(f"{self.title}: failed on this input: {error!r}") from error

    def run_in_eval_mode(self, feeds: Tensors) -> Tensors | None:
        """None unless it is a module with a part in training mode. The module is left as it was."""
        parts = self._call.modules() if self._torch else ()
        training = [part for part in parts if getattr(part, "training", False)]
        if not training:
            return None
        try:
            for part in training:
                part.training = False
            return self.run(feeds)
        finally:
            for part in training:
                part.training = True

    def _run_module(self, arguments: list[np.ndarray]) -> Any:
        torch, module = self._torch, self._call
        device = next((parameter.device for parameter in module.parameters()), "cpu")
        # In training mode, batch norm would learn from our input.
        saved = [(name, buffer, buffer.clone()) for name, buffer in module.named_buffers()]
        with torch.no_grad():
            try:
                return module(*(torch.from_numpy(values).to(device) for values in arguments))
            finally:
                for name, buffer, values in saved:
                    if name.endswith("running_mean") and not torch.equal(buffer, values):
                        self.changed_statistic = self.changed_statistic or name
                    buffer.copy_(values)


def _arrays(result: Any) -> list[np.ndarray]:
    if isinstance(result, (Mapping, list, tuple)):
        items = result.values() if isinstance(result, Mapping) else result
        return [array for item in items if item is not None for array in _arrays(item)]
    values = result.detach().cpu() if hasattr(result, "detach") else result
    array = np.asarray(values).copy()  # the callable may write its next result into the same buffer
    if array.dtype.kind not in "biuf":
        raise TypeError(f"it returns {type(result).__name__}, which holds no numbers")
    return [array]


def _import(text: str) -> Any:
    module, _, name = text.rpartition(":")
    script = Path(module) if module.endswith(".py") else None
    folder = str(script.parent.resolve() if script else Path.cwd())
    sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):
            found: Any = importlib.import_module(script.stem if script else module)
        for part in name.split("."):
            found = getattr(found, part)
    except _USER_FAILURES as error:
        fix = "write --reference module:function"
        raise InputError(f"{text}: cannot be imported: {error!r}", fix) from error
    finally:
        sys.path.remove(folder)
    if not callable(found):
        raise InputError(f"{text}: is not callable")
    return found
