"""`trtdebug dump`."""

from __future__ import annotations

from typing import Any

import click

from trtdebug.cli.engine_options import case_options, inputs_argument
from trtdebug.cli.options import choice, json_option
from trtdebug.cli.output import finish


@click.command("dump")
@click.argument("model")
@inputs_argument
@click.option("-o", "--to", required=True, metavar="PATH", help="x.npy, x.npz, or a folder.")
@click.option("--outputs", is_flag=True, help="Write the model's outputs too.")
@click.option(
    "--layer", multiple=True, metavar="GLOB", help="Write these nodes' or tensors' values too. Repeatable."
)
@click.option("--format", type=choice("npy", "raw", "text", "trtexec", "polygraphy"), help="Default: npy.")
@case_options
@json_option
def command(as_json: bool, **options: Any) -> int:
    """Write the exact bytes that the engine gets.

    Outputs and layers are ONNX Runtime's, unless --backend or --precision asks for an engine's.

    \b
    Examples:
      trtdebug dump model.onnx cat.jpg --preprocess imagenet -o input.npy
      trtdebug dump model.onnx cat.jpg --outputs --layer 'layer1.*' -o tensors/
    """
    from trtdebug.jobs.dump import dump

    return finish(dump(**options), as_json)
