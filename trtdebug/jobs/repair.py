"""A model with its precision written into the graph, and some nodes kept in FP32."""

from __future__ import annotations

import json
from typing import Sequence

from onnx import helper

from trtdebug.jobs.backend import Backend
from trtdebug.model.int8 import with_qdq
from trtdebug.model.model import Model
from trtdebug.model.narrow import narrow
from trtdebug.model.precision import FIXED_KEY, node_precisions
from trtdebug.preprocess.labels import load_labels
from trtdebug.preprocess.sources.own import recipe_document


def repaired_model(backend: Backend, precision: str, keep: Sequence[str]) -> Model:
    """The backend's model in `precision`, except for the nodes named in `keep`."""
    model, samples = backend.model, backend.case.samples
    if precision == "int8":
        fixed = with_qdq(model, backend.scales or {}, keep)
    else:
        already_wide = [name for name, own in node_precisions(model, precision).items() if own != precision]
        fixed = narrow(model, precision, {*keep, *already_wide})
    # The recipe and the labels may lie beside the original, where the new file would not find them.
    metadata = {**fixed.metadata, FIXED_KEY: precision}
    recipe, labels = samples.recipe, load_labels(None, model.path, model.metadata)
    if recipe is not None and not samples.guessed:
        metadata["trtdebug.recipe"] = json.dumps(recipe_document(recipe))
    if labels:
        metadata["names"] = repr(dict(enumerate(labels)))
    helper.set_model_props(fixed.proto, metadata)
    return fixed
