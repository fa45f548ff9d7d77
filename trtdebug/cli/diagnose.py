from __future__ import annotations

from typing import Any

import click

from trtdebug.cli.engine_options import inputs_argument, labels_option, tolerance_options
from trtdebug.cli.feed_options import feed_options
from trtdebug.cli.options import json_option, model_options, precisions
from trtdebug.cli.output import finish, report_option


@click.command("diagnose")
@click.argument("model")
@inputs_argument
@click.option(
    "--app-input",
    multiple=True,
    metavar="[NAME=]FILE",
    help="The tensor that the application sent to its engine.",
)
@click.option("--app-output", multiple=True, metavar="[NAME=]FILE", help="What it got back.")
@click.option(
    "--app-config", metavar="FILE", help="An nvinfer or nvdspreprocess config, to check against the recipe."
)
@click.option("--capture", metavar="DIR", help="Both sides, as `trtdebug capture` recorded them.")
@click.option(
    "--frame",
    type=int,
    metavar="N",
    help="The saved frame to check, from 0. Default: the one most like INPUT.",
)
@click.option(
    "--precision",
    type=precisions,
    help="Of the application's engine. Default: up to fp16.",
)
@labels_option
@tolerance_options
@feed_options
@model_options
@report_option
@json_option
def command(as_json: bool, **options: Any) -> int:
    """Name the mistake that an application makes around its engine. Needs no GPU.

    INPUT is the image, or the images, that the application ran. With none of --app-input, --app-output,
    --app-config and --capture, no application is checked: a guessed recipe is only ranked.

    \b
    Examples:
      trtdebug diagnose model.onnx cat.jpg --preprocess imagenet --app-input input.npy
      trtdebug diagnose model.onnx cat.jpg --preprocess imagenet --app-output scores.raw
      trtdebug diagnose yolov8s.onnx street.jpg --app-config config_infer_primary.txt
    """
    from trtdebug.jobs.diagnose import diagnose

    return finish(diagnose(**options), as_json)
