"""`trtdebug inspect`."""

from __future__ import annotations

from typing import Any

import click

from trtdebug.cli.engine_options import loading_options
from trtdebug.cli.options import json_option, model_options
from trtdebug.cli.output import finish


@click.command("inspect")
@click.argument("file")
@model_options
@loading_options
@json_option
def command(as_json: bool, **options: Any) -> int:
    """Say what a file is, and what will stop it.

    FILE is a model, an engine, a tensor file or folder, a DeepStream config or a calibration cache.

    \b
    Example:
      trtdebug inspect model.engine
    """
    from trtdebug.jobs.inspect import inspect

    return finish(inspect(**options), as_json)
