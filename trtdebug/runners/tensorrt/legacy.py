"""What NVIDIA's own Caffe and UFF parsers are told about a model."""

from __future__ import annotations

from typing import Any, Sequence

from trtdebug.errors import InputError, SetupError
from trtdebug.model.importers.uff.file import read_uff
from trtdebug.model.model import Model
from trtdebug.model.planar import Planar
from trtdebug.runners.tensorrt.api import TensorRT
from trtdebug.runners.tensorrt.profile import Profile


def native_order(trt: TensorRT, model: Model, profile: Profile, taps: Sequence[str]) -> dict[str, Any]:
    if model.format not in ("caffe", "uff"):
        raise InputError(f"{model.path}: --parser native is for Caffe and UFF models")
    if not trt.has_legacy_parsers:
        raise SetupError(
            f"{trt.name} has no {model.format} parser: 8.6 was the last that did",
            "leave out --parser native, to build through ONNX",
            cause="unsupported",
        )
    if model.format == "uff":  # its parser refuses an output that only our import has
        nodes = read_uff(model.path)
        taps = [name for name in taps if name in nodes]
    shapes = {name: greatest for name, (_, _, greatest) in profile.shapes.items()}
    channels_last = Planar(model).names
    return {
        "format": model.format,
        "files": [str(path.resolve()) for path in model.files[: 2 if model.format == "caffe" else 1]],
        "batch": max(shape[0] for shape in shapes.values()),
        # The UFF parser wants C, H, W without the batch, even where its graph is NHWC.
        "inputs": {
            name: [shape[-1], *shape[1:-1]] if name in channels_last else shape[1:]
            for name, shape in shapes.items()
        },
        "outputs": [spec.name for spec in model.outputs],
        "taps": list(taps),
    }
