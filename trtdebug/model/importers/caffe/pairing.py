"""Finds the .caffemodel that goes with a prototxt, and imports the two."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Sequence

from trtdebug.errors import InputError
from trtdebug.files import existing_file
from trtdebug.model.importers.caffe.importer import CaffeSource
from trtdebug.model.importers.source import Imported, Starts, translate
from trtdebug.text import listing


class NoWeights(InputError):
    """`structure` is the net imported with zeros for weights, which is enough to describe it."""

    def __init__(self, path: Path, problem: str, structure: Imported) -> None:
        super().__init__(f"{path}: {problem}", "name the .caffemodel with --weights")
        self.problem = problem
        self.structure = structure


def import_caffe(path: Path, weights: Path | None, inputs: Starts, outputs: Sequence[str]) -> Imported:
    source = CaffeSource(path)
    beside = sorted(f for f in path.parent.iterdir() if f.suffix.lower() == ".caffemodel")
    weights = weights or next((file for file in beside if file.stem.lower() == path.stem.lower()), None)
    if weights is not None:
        source.use(existing_file(weights))
        return translate(source, inputs, outputs)
    structure = translate(source, inputs, outputs)
    if not source.weights.taken:  # no layer has weights
        return structure
    fitting = {}
    for file in beside:
        with suppress(InputError):  # a file of another net
            source.use(existing_file(file))
            fitting[file.name] = translate(source, inputs, outputs)
    if len(fitting) != 1:
        if structure.model is None:
            return structure
        problem = f"{listing(list(fitting))} all fit it" if fitting else "no .caffemodel beside it fits it"
        raise NoWeights(path, f"its weights are unknown: {problem}", structure)
    ((name, imported),) = fitting.items()
    imported.notes.append(f"the weights are {name}, the one .caffemodel beside the prototxt that fits it")
    return imported
