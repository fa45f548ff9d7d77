"""Runs a frozen graph in TensorFlow on the CPU, as a reference that does not depend on tf2onnx."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from trtdebug.errors import InputError
from trtdebug.files import PathLike, existing_file
from trtdebug.model.importers.tensorflow import library
from trtdebug.model.importers.tensorflow.graph import canonical, with_port
from trtdebug.model.importers.tensorflow.importer import resolved_inputs
from trtdebug.model.importers.tensorflow.plan import Plan, fed_name
from trtdebug.model.spec import Tensors, TensorSpec
from trtdebug.text import listing


class TensorFlowGraph:
    """Feeds the tensors `inputs` and fetches `outputs`, with or without `:0` in their names.

    An entry of `inputs` such as `is_training=false` sets a flag instead.
    """

    backend = "tensorflow"
    precision = "fp32"

    def __init__(self, path: PathLike, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._path = existing_file(path)
        plan = Plan(self._path, dict.fromkeys(inputs), outputs)
        unfed = [spec.name for spec in plan.inputs if spec.name not in plan.chosen_inputs]
        if unfed:
            problem = f"also needs a value for {listing(unfed)}, which the model does not take"
            raise InputError(f"{path}: {problem}")
        self.title = f"TensorFlow {library.load('tensorflow').__version__}"
        # Any shape goes, as the model may have been given another than the file's.
        specs = [TensorSpec(spec.name, spec.dtype, None) for spec in resolved_inputs(plan)]
        self._feeds = {name: with_port(fed_name(canonical(name))) for name in inputs if "=" not in name}
        self._fetches = {name: self._feeds.get(name, with_port(name)) for name in outputs or plan.outputs}
        fix = "trtdebug inspect lists its obstacles"
        with library.as_input_error(self._path, "TensorFlow cannot load it", fix):
            self._session = library.session_for(plan.graph(specs, folded=False))

    def run(self, feeds: Tensors) -> Tensors:
        given = {tensor: feeds[name] for name, tensor in self._feeds.items()}
        fix = "check the input's shape and values"
        with library.as_input_error(self._path, "TensorFlow cannot run it", fix):
            results = self._session.run(self._fetches, given)
        return {name: np.array(values) for name, values in results.items()}
