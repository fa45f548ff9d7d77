"""Replaces calls of a model's own functions by the nodes in them."""

from __future__ import annotations

from onnx import inliner

from trtdebug.errors import InputError
from trtdebug.model.model import Model
from trtdebug.model.tidy import tidy
from trtdebug.text import count


def inlined(model: Model) -> Model:
    """A model with no functions, so that each node can be rounded, named in a finding and kept in FP32."""
    if not model.proto.functions:
        return model
    flat = model.copy()
    try:
        flat.proto = inliner.inline_local_functions(model.proto)
    except Exception as error:  # its exceptions share no base class
        raise InputError(
            f"{model.path}: the graph is broken: a function in it is invalid: {error}"
        ) from error
    tidy(flat)
    flat.notes.append(
        f"{count(len(model.proto.functions), 'ONNX function')} in {model.path.name}: their nodes were "
        "written out in place; if your TensorRT refuses the file, do the same with onnx.inliner"
    )
    return flat
