"""Loads the model after `--against` or `--reference`, so that it takes the first model's inputs."""

from __future__ import annotations

from dataclasses import replace

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.jobs.case import Case
from trtdebug.model.functions import inlined
from trtdebug.model.graph import given_names, producers, rename
from trtdebug.model.load import load_model
from trtdebug.model.model import Model
from trtdebug.text import listing


def load_against(case: Case, path: PathLike) -> Model:
    """It is cut where the case's model is."""
    other = load_model(path, replace(case.model_options, weights=None))
    if not case.engine_options.plugin:
        other = inlined(other)
    _rename_lone_ends(other, case.model)
    _refuse_extra_inputs(other, case.model)
    return other


def load_reference(case: Case, path: PathLike) -> Model:
    """It runs whole, so where the case's model is cut, only equal names say that two tensors correspond."""
    other = load_model(path)
    if not (case.model_options.input or case.model_options.output):
        _rename_lone_ends(other, case.model)
    _refuse_extra_inputs(other, case.model)
    return other


def _rename_lone_ends(other: Model, model: Model) -> None:
    """Give a lone input or output of `other` the name that it has in `model`, unless that name is taken."""
    graph = other.graph
    for theirs, ours in ((graph.input, model.graph.input), (graph.output, model.graph.output)):
        if len(theirs) == len(ours) == 1 and ours[0].name not in {*given_names(graph), *producers(graph)}:
            rename(graph, theirs[0].name, ours[0].name)
            theirs[0].name = ours[0].name


def _refuse_extra_inputs(other: Model, model: Model) -> None:
    known = {spec.name for spec in model.inputs}
    extra = [spec.name for spec in other.inputs if spec.name not in known]
    if extra:
        raise InputError(f"{other.path}: takes {listing(extra)}, and {model.path.name} has no such input")
