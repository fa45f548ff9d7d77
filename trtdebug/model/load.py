"""Loads a model file of any supported format as an ONNX model."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

from trtdebug.errors import InputError
from trtdebug.files import PathLike, existing_file
from trtdebug.model.cut import cut
from trtdebug.model.formats import KINDS, content_kind, model_format, named_kind
from trtdebug.model.graph import all_nodes, initializers
from trtdebug.model.model import Model
from trtdebug.model.onnx_file import read_onnx
from trtdebug.model.spec import split_shape
from trtdebug.model.tidy import tidy
from trtdebug.model.weights import DTYPES
from trtdebug.text import command_line

if TYPE_CHECKING:
    from trtdebug.model.importers.source import Imported, Starts

__all__ = ["ModelOptions", "import_model", "load_model", "model_format", "model_kind"]

_FREEZE = "freeze it into one binary .pb with TensorFlow, or run: python -m tf2onnx.convert"


@dataclass(frozen=True)
class ModelOptions:
    """The flags that say how to read a model: `--weights`, `--input NAME[:SHAPE]` and `--output NAME`."""

    weights: PathLike | None = None
    input: Sequence[str] = ()
    output: Sequence[str] = ()

    @property
    def starts(self) -> Starts:
        """Each `--input`'s name, and its shape if one was given."""
        return dict(split_shape(text) for text in self.input)


def load_model(path: PathLike, options: ModelOptions | None = None) -> Model:
    options = options or ModelOptions()
    kind = model_kind(path, options)
    if kind == "onnx":
        return _load_onnx(Path(path), options)
    imported = import_model(Path(path), kind, options)
    model = imported.complete(path)
    model.notes += [found.evidence for found in imported.obstacles]
    return model


def model_kind(path: PathLike, options: ModelOptions) -> str:
    """A key of `formats.KINDS`. Files that are misnamed or swapped, or hold no model, are refused."""
    if Path(path, "saved_model.pb").is_file():
        path = Path(path, "saved_model.pb")
    file = existing_file(path)
    named, content = named_kind(file), content_kind(file)
    if named and content and named != content:
        raise InputError(
            f"{file}: holds {KINDS[content].title}, although it is named as {KINDS[named].title}",
            "check that the files were not swapped, or rename it",
        )
    kind = named or content
    if kind is None:
        raise InputError(f"{file}: is cut short, or is not an ONNX, Caffe, UFF or TensorFlow model")
    if kind == "saved-model":
        flags = command_line("--saved-model", file.parent, "--output", "model.onnx")
        raise InputError(f"{file}: is {KINDS[kind].title}, not a frozen graph", f"{_FREEZE} {flags}")
    if kind == "graph-text":
        raise InputError(f"{file}: is {KINDS[kind].title}", "write it as a binary .pb, with as_text=False")
    if options.weights is not None and KINDS[kind].format != "caffe":
        raise InputError(f"{file}: is {KINDS[kind].title}, and --weights is only for a Caffe prototxt")
    return kind


def import_model(file: Path, kind: str, options: ModelOptions) -> Imported:
    """Convert a model that is not ONNX. What cannot be converted is listed in the result, not raised."""
    if kind == "caffemodel":
        raise InputError(
            f"{file}: holds only Caffe's weights",
            "give the .prototxt as the model, and this file as --weights",
        )
    if kind == "prototxt":
        from trtdebug.model.importers.caffe.pairing import import_caffe

        imported = import_caffe(file, _caffe_weights(options), options.starts, options.output)
    elif kind == "uff":
        from trtdebug.model.importers.source import translate
        from trtdebug.model.importers.uff.importer import UffSource

        imported = translate(UffSource(file), options.starts, options.output)
    else:
        from trtdebug.model.importers.tensorflow.importer import import_tensorflow

        imported = import_tensorflow(file, options.starts, options.output)
    if imported.model is not None:
        imported.model.proto.metadata_props.add(key="trtdebug.source", value=imported.model.format)
    return imported


def _caffe_weights(options: ModelOptions) -> Path | None:
    if options.weights is None:
        return None
    file = existing_file(options.weights)
    kind = content_kind(file)
    if kind not in (None, "caffemodel"):
        raise InputError(f"{file}: is {KINDS[kind].title}, and --weights takes a .caffemodel")
    return file


def _load_onnx(file: Path, options: ModelOptions) -> Model:
    model = read_onnx(file)
    try:
        _check_names(model)
        _check_constants(model)
        tidy(model)
    except ValueError as error:
        raise InputError(f"{file}: the graph is broken: {error}") from error
    if options.input or options.output:
        return cut(model, options.starts, options.output)
    return model


def _check_names(model: Model) -> None:
    """Protobuf hands over a name that is not UTF-8 as bytes, with no error."""
    graph = model.graph
    names = [model.proto.producer_name, *initializers(graph)]
    for value in (*graph.input, *graph.output):
        names += [value.name, *(axis.dim_param for axis in value.type.tensor_type.shape.dim)]
    for node in all_nodes(graph):
        names += [node.name, node.op_type, node.domain, *node.input, *node.output]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("a name in it is not UTF-8 text")


def _check_constants(model: Model) -> None:
    """Reading a small constant raises ValueError if its data does not fill its shape."""
    for tensor in model.graph.initializer:
        if tensor.data_type in DTYPES and tensor.name not in model.weights:
            model.constant(tensor)
