"""Which of the files in a model's folder are that model's own."""

from __future__ import annotations

import re
from pathlib import Path

_MODEL_SUFFIXES = (".onnx", ".uff", ".prototxt")
_FIRST_SUFFIX = re.compile(
    r"\.(onnx|uff|prototxt|caffemodel|pb|etlt|engine|plan|trt)(?![a-z0-9]).*", re.IGNORECASE
)

# The names that exporters give to the model of a repository, and its parts.
_REPOSITORY_MODEL = re.compile(r"((vision|encoder|image)_)?(model|encoder)([-_.].*)?", re.IGNORECASE)
# What tools and people add to the name of a model's copy.
_VARIANT = re.compile(
    r"((^|[-_.])(fp\d+|bf16|tf32|u?int8|b\d+|gpu\d|sim|simplified|fixed|dynamic|static|quantized))+$"
)


class Neighbours:
    """The files beside a model or an engine, found in any letter case."""

    def __init__(self, model: Path) -> None:
        self.model = model
        self.stem = stem(model)
        self.files = _files_in(model.parent)

    def own(self, ending: str) -> list[Path]:
        """The files `<stem><ending>*`, or else those of the model that this one is a variant of."""
        for start in (self.model.stem.lower(), self.stem, _VARIANT.sub("", self.stem)):
            found = [path for name, path in self.files.items() if name.startswith(start + ending)]
            if found:
                return found
        return []

    def shared(self, name: str) -> Path | None:
        """A file such as config.json, whose name does not say which model it is for."""
        folder = self.model.absolute().parent
        if name not in self.files and folder.name.lower() == "onnx":  # the hub's layout
            return _files_in(folder.parent).get(name)
        return self.files.get(name)

    def other_models(self) -> list[str]:
        """The other models that a shared file may belong to."""
        if _REPOSITORY_MODEL.fullmatch(self.stem):
            return []
        others = [path for path in self.files.values() if path.suffix.lower() in _MODEL_SUFFIXES]
        families = {_VARIANT.sub("", stem(path)): path.name for path in others}
        families.pop("", None)  # fixed.onnx or fp16.onnx is a copy of whichever model is here
        own = families.pop(_VARIANT.sub("", self.stem), None)
        # An engine or a copy under any name, beside a single model, was made from that model.
        return list(families.values()) if own or len(families) > 1 else []


def stem(model: Path) -> str:
    """`net` for net.onnx, and for DeepStream's net.onnx_b1_gpu0_fp16.engine."""
    name = model.name.lower()
    return _FIRST_SUFFIX.sub("", name) if _FIRST_SUFFIX.search(name) else model.stem.lower()


def _files_in(folder: Path) -> dict[str, Path]:
    try:
        return {path.name.lower(): path for path in sorted(folder.iterdir()) if not path.name.startswith(".")}
    except OSError:
        return {}
