"""`inspect`: what is this file, and what will stop it?"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from trtdebug.files import PathLike, existing_file
from trtdebug.jobs.options import split_options
from trtdebug.model.formats import model_format
from trtdebug.model.load import ModelOptions
from trtdebug.report import Report
from trtdebug.runners.options import EngineOptions
from trtdebug.runners.tensorrt.plan import is_engine_file


def inspect(file: PathLike, **options: Any) -> Report:
    """Describe a model, an engine, a tensor file or folder, a config or a calibration cache."""
    model_options, engine_options = split_options(options, ModelOptions, EngineOptions)
    path = Path(file) if Path(file).is_dir() else existing_file(file)
    if is_engine_file(path):
        from trtdebug.jobs.inspect_engine import inspect_engine

        return inspect_engine(path, engine_options)
    if model_format(path):
        from trtdebug.jobs.inspect_model import inspect_model

        return inspect_model(path, model_options)
    from trtdebug.jobs.inspect_data import inspect_data

    return inspect_data(path)
