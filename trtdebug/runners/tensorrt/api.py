"""Imports TensorRT, and holds what differs between its generations.

The build process imports this file, so it must not import NumPy or ONNX.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import os
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterable

from trtdebug.errors import InputError, SetupError
from trtdebug.files import PathLike, existing_file
from trtdebug.runners.tensorrt.driver import load_kernels_lazily

PACKAGES = ("tensorrt", "tensorrt_rtx")
INSTALL = "run `trtdebug doctor` to see how to install it"
TOO_OLD_FIX = (
    "use `trtdebug dump --format trtexec` on another machine, and judge trtexec's output with --against"
)

# TensorRT's types as NumPy names them. Its own table fails on NumPy 1.24 and lacks BF16.
NUMPY_TYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "INT8": "int8",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
    "BOOL": "bool",
}


def installed_package() -> str | None:
    """The package to use, found without importing it. TRTDEBUG_TENSORRT chooses where both are installed."""
    chosen = os.environ.get("TRTDEBUG_TENSORRT")
    if chosen and chosen not in PACKAGES:
        raise InputError(f"TRTDEBUG_TENSORRT is {chosen}", f"set it to {' or '.join(PACKAGES)}")
    return next((name for name in ([chosen] if chosen else PACKAGES) if importlib.util.find_spec(name)), None)


class TensorRT:
    """The module, what it can do, and everything that it has logged."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.version = str(module.__version__)
        self.rtx = module.__name__ == "tensorrt_rtx"
        self.backend = "tensorrt-rtx" if self.rtx else "tensorrt"
        self.name = f"TensorRT{'-RTX' if self.rtx else ''} {'.'.join(self.version.split('.')[:3])}"
        # RTX still has the precision flags but fails the build, so no probe can tell.
        self.strongly_typed = self.rtx or not hasattr(module.BuilderFlag, "FP16")
        self.can_type_strongly = hasattr(module.NetworkDefinitionCreationFlag, "STRONGLY_TYPED")
        # RTX 1.4 accepts clear_flag(TF32) and ignores it.
        self.always_tf32 = self.rtx
        self.has_bf16 = hasattr(module.DataType, "BF16")
        self.has_legacy_parsers = hasattr(module, "UffParser")
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self.logger = self._logger()

    def network_flags(self, strongly_typed: bool) -> int:
        """For an ONNX network. 8 and 9 need the batch flag, 10 ignores it, and 11 has dropped it."""
        names = ["EXPLICIT_BATCH"] if self.version.startswith(("8.", "9.")) and not self.rtx else []
        names += ["STRONGLY_TYPED"] if strongly_typed else []
        return sum(1 << int(getattr(self.module.NetworkDefinitionCreationFlag, name)) for name in names)

    def has_implicit_batch(self, engine: Any) -> bool:
        return self.has_legacy_parsers and bool(engine.has_implicit_batch_dimension)

    def load_plugins(self, libraries: Iterable[PathLike]) -> None:
        """Needed before parsing, and again before deserialising."""
        for library in libraries:
            try:
                ctypes.CDLL(str(Path(existing_file(library)).resolve()), mode=ctypes.RTLD_GLOBAL)
            except OSError as error:
                raise SetupError(f"cannot load plugin {error}", f"rebuild it against {self.name}") from error
        self.module.init_libnvinfer_plugins(self.logger, "")

    def take_errors(self) -> list[str]:
        """TensorRT gives its reasons only to the logger."""
        taken = [*self.errors, *self.warnings]
        self.errors.clear()
        self.warnings.clear()
        return taken

    def _logger(self) -> Any:
        base, errors, warnings = self.module.ILogger, self.errors, self.warnings

        class Recorder(base):  # type: ignore[valid-type, misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(base.WARNING):
                    (warnings if severity == base.WARNING else errors).append(message)

        return Recorder()


@lru_cache(maxsize=None)
def load_tensorrt() -> TensorRT:
    """One per process, because TensorRT keeps the first logger that it is given."""
    package = installed_package()
    if package is None:
        raise SetupError("TensorRT is not installed", f"{INSTALL}, or forecast with --backend emulated")
    load_kernels_lazily()
    try:
        module = importlib.import_module(package)
    except (ImportError, OSError) as error:
        raise SetupError(f"{package} is installed but does not load: {error}", INSTALL) from error
    if not hasattr(getattr(module, "ICudaEngine", None), "num_io_tensors"):
        found = f"{package} {getattr(module, '__version__', '')}"
        raise SetupError(f"{found} is older than 8.5, the first that trtdebug drives", TOO_OLD_FIX)
    return TensorRT(module)
