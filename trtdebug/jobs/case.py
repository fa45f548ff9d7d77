"""A model with its samples and options: what every job that runs one starts from."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Mapping, Sequence

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.jobs.options import as_flags, split_options
from trtdebug.jobs.samples import FeedOptions, Samples, open_samples
from trtdebug.model.functions import inlined
from trtdebug.model.load import ModelOptions, load_model
from trtdebug.model.model import Model
from trtdebug.report import Report
from trtdebug.runners.options import EngineOptions
from trtdebug.runners.tensorrt.plan import is_engine_file
from trtdebug.text import command_line


@dataclass
class Case:
    """`inputs` and `keywords` are as the user gave them, for printing a command that continues this one."""

    model: Model
    samples: Samples
    model_options: ModelOptions
    feed_options: FeedOptions
    engine_options: EngineOptions
    inputs: Sequence[Any]
    keywords: Mapping[str, Any]

    @property
    def files(self) -> list[PathLike | None]:
        """The files that the job reads, which no output may replace."""
        options = self.engine_options
        calibration_data = [item for item in options.calibrate if _is_path(item)]
        return [*self.model.files, *self.samples.files, *options.plugin, *calibration_data]

    def describe(self, report: Report) -> None:
        report.data["model"] = self.model.path
        report.note(*self.model.notes)
        self.samples.describe(report)

    def command(self, name: str, **changes: Any) -> str:
        """The command line that gives this case to the command `name`. A change to None drops that flag."""
        inputs = [item if _is_path(item) else "INPUT" for item in self.inputs]
        keywords = dict(self.keywords)
        if "shape" in keywords:  # Python and TOML can give it in forms that the flag does not take
            keywords["shape"] = self.feed_options.shape
        return command_line("trtdebug", name, self.model.path, *inputs, *as_flags({**keywords, **changes}))

    def command_for_model(self, name: str, **more: Any) -> str:
        """The same for a command that takes a model and no INPUT."""
        keywords = {**vars(self.model_options), **more}
        return command_line("trtdebug", name, self.model.path, *as_flags(keywords))

    def build_command(self, engine: PathLike, **changes: Any) -> str:
        """The command line that builds this case's model into the file `engine`."""
        return self.command("build", against=None, atol=None, rtol=None, backend=None, **changes, to=engine)


def open_case(model: PathLike, inputs: Any, options: Mapping[str, Any], **also_given: Any) -> Case:
    """`also_given` are the job's own keywords that a printed command should repeat."""
    model_options, feed_options, engine_options = split_options(
        options, ModelOptions, FeedOptions, EngineOptions
    )
    check_path("MODEL", model)
    if is_engine_file(model):
        raise InputError(
            f"{model}: is an engine, and this command needs the model that it was built from",
            f"trtdebug compare MODEL INPUT --against {command_line(model)}",
        )
    loaded, given = load_model(model, model_options), input_list(inputs)
    if not engine_options.plugin:  # a plugin takes the place of the function of its name
        loaded = inlined(loaded)
    samples = open_samples(given, loaded.inputs, feed_options, loaded)
    return Case(
        loaded, samples, model_options, feed_options, engine_options, given, {**options, **also_given}
    )


def input_list(inputs: Any) -> list[Any]:
    """An empty list, as from a pattern that matches nothing, must not pass on random data."""
    if isinstance(inputs, list) and not inputs:
        raise InputError("the list of inputs is empty", "leave it out to use random data")
    return as_list(inputs)


def as_list(inputs: Any) -> list[Any]:
    """The Python API takes one input, or a list of them."""
    if inputs is None:
        return []
    return list(inputs) if isinstance(inputs, (list, tuple)) else [inputs]


def check_path(flag: str, value: Any) -> None:
    """An empty name, as from a shell variable that is not set, would mean the working folder."""
    if not _is_path(value):
        raise InputError(f"{flag} takes a file, not a value of type {type(value).__name__}")
    if not os.fspath(value):
        raise InputError(f"{flag} is an empty file name")


def _is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike))
