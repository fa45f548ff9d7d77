"""The trtexec command that runs a model on a dump."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Mapping, Sequence

from trtdebug.errors import InputError
from trtdebug.files import PathLike
from trtdebug.model.engine_format import ENGINE_SUFFIXES
from trtdebug.model.spec import TensorSpec
from trtdebug.tensors.dumps import read_manifest
from trtdebug.tensors.headerless import ShapeError, fit_shape
from trtdebug.text import command_line, shape_text

OUTPUT_FILE = "trtexec-output.json"
_SEPARATORS = re.compile("[,:']")  # trtexec splits --loadInputs at these
_PRECISION_FLAGS = {"fp32": ["--noTF32"], "fp16": ["--fp16"], "bf16": ["--bf16"], "int8": ["--int8"]}


def trtexec_command(
    dump: PathLike, model: PathLike, inputs: Sequence[TensorSpec], precision: str = "tf32", frame: int = 0
) -> str:
    """Runs one frame of a trtexec dump, and exports the outputs to OUTPUT_FILE beside its inputs.

    `model` is an ONNX file or an engine. `inputs` are as it declares them, with their dynamic axes.
    """
    folder, files, shapes = _frame_files(Path(dump), inputs, frame)
    for name in files:
        if re.search("[,']", name):
            raise InputError(f"trtexec cannot be given an input called {name}", "rename it, without , or '")
    change_folder = ""
    if _SEPARATORS.search(str(folder)):  # so the folder must stay out of --loadInputs
        change_folder = f"{command_line('cd', folder.resolve())} && "
        folder, model = Path(), Path(model).resolve()
    words = _model_flags(Path(model), precision)
    # Names go unquoted: every release splits at the last colon, and before 8.5 a quoted name matches no
    # input, which then silently gets random values.
    dynamic = [f"{spec.name}:{shape_text(shapes[spec.name])}" for spec in inputs if not spec.static]
    if dynamic:
        words.append(f"--shapes={','.join(dynamic)}")
    words.append("--loadInputs=" + ",".join(f"{name}:{folder / file}" for name, file in files.items()))
    words.append(f"--exportOutput={folder / OUTPUT_FILE}")
    return change_folder + command_line("trtexec", *words)


def _model_flags(model: Path, precision: str) -> list[str]:
    if model.suffix.lower() in ENGINE_SUFFIXES:
        return [f"--loadEngine={model}"]
    return [f"--onnx={model}", *_PRECISION_FLAGS.get(precision, [])]


def _frame_files(
    dump: Path, inputs: Sequence[TensorSpec], frame: int
) -> tuple[Path, Mapping[str, str], Mapping[str, Sequence[int]]]:
    """The frame's folder, and each input's file name and shape."""
    if dump.is_dir():
        tensors = [t for t in read_manifest(dump)["frames"][frame]["tensors"] if t["role"] == "input"]
        files = {tensor["name"]: Path(tensor["file"]).name for tensor in tensors}
        return (dump / tensors[0]["file"]).parent, files, {t["name"]: t["shape"] for t in tensors}
    spec = inputs[0]
    try:
        frames, shape = fit_shape(dump.stat().st_size // spec.dtype.itemsize, spec)
    except ShapeError:
        frames = 0
    if frames != 1 or spec.shape is None or _SEPARATORS.search(dump.name):
        raise InputError(f"{dump}: trtexec cannot be told how to read this file", "dump to a folder instead")
    return dump.parent, {spec.name: dump.name}, {spec.name: shape}
