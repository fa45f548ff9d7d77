"""Small models and a hand-written application, which share no code with the product."""

from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from PIL import Image

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
STRETCH = {"preprocess": "keras-torch", "filter": "linear"}


def photo(seed=0, size=(150, 210)):
    """Colourful, lopsided, and with detail at every scale."""
    rng = np.random.default_rng(seed)
    layers = [
        cv2.resize(rng.normal(size=(n, n, 3)), size[::-1], interpolation=cv2.INTER_CUBIC) / n**0.5
        for n in (3, 7, 17, 41)
    ]
    image = sum(layers)
    image = image + image.mean(axis=2, keepdims=True)
    return np.clip(128 + 55 * image / image.std(), 0, 255).astype(np.uint8)


def saved(path, image, **options):
    Image.fromarray(image).save(path, **options)
    return path


def stretched(image, size=(64, 64), interpolation=cv2.INTER_LINEAR):
    return cv2.resize(np.ascontiguousarray(image), size[::-1], interpolation=interpolation)


def boxed(image, size=(64, 64), pad=114, corner=False):
    ratio = min(size[0] / image.shape[0], size[1] / image.shape[1])
    height, width = (round(side * ratio) for side in image.shape[:2])
    top, left = (0, 0) if corner else ((size[0] - height) // 2, (size[1] - width) // 2)
    canvas = np.full((*size, 3), pad, np.uint8)
    canvas[top : top + height, left : left + width] = stretched(image, (height, width))
    return canvas


def with_pitch(image, pitch):
    rows = image.reshape(len(image), -1)
    return np.pad(rows, ((0, 0), (0, pitch - rows.shape[1])))


def misread_pitch(image, pitch):
    """What a loop gets that takes padded rows for dense ones."""
    return with_pitch(image, pitch).ravel()[: image.size].reshape(image.shape)


def normalised(pixels):
    return ((pixels / 255 - MEAN) / STD).astype(np.float32)


def planes(values):
    return np.ascontiguousarray(values.transpose(2, 0, 1))[None]


def right(image):
    return planes(normalised(stretched(image)))


def classifier(path, shape=("batch", 3, 64, 64), dtype="float32", classes=100, softmax=False, maps=False):
    """Two convolutions and a dense layer, with random weights. `maps` adds two feature maps as outputs."""
    rng, last = np.random.default_rng(0), shape[-1] in (1, 3)
    weights = {
        "w1": rng.normal(size=(8, shape[-1 if last else 1], 3, 3)) / (4 if dtype != "uint8" else 400),
        "b1": rng.normal(size=8) / 2,
        "w2": rng.normal(size=(8, 8, 3, 3)) / 6,
        "w3": rng.normal(size=(8 * 16, classes)) / 6,
    }
    nodes = [
        helper.make_node("Cast", ["input"], ["cast"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Transpose", ["cast"], ["x"], perm=[0, 3, 1, 2] if last else [0, 1, 2, 3]),
        helper.make_node("Conv", ["x", "w1", "b1"], ["c1"], strides=[2, 2], pads=[1] * 4),
        helper.make_node("Relu", ["c1"], ["early"]),
        helper.make_node("Conv", ["early", "w2"], ["late"], pads=[1] * 4),
        helper.make_node("Resize", ["late", "", "", "sizes"], ["small"], mode="linear", axes=[2, 3]),
        helper.make_node("Flatten", ["small"], ["flat"]),
        helper.make_node("MatMul", ["flat", "w3"], ["logits"]),
        helper.make_node("Softmax" if softmax else "Identity", ["logits"], ["scores"]),
    ]
    constants = [numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()]
    constants.append(numpy_helper.from_array(np.int64([4, 4]), "sizes"))
    outputs = {
        "scores": (shape[0], classes),
        **(dict.fromkeys(["early", "late"], (shape[0], 8, None, None)) if maps else {}),
    }
    return save_model(path, nodes, {"input": (dtype, shape)}, outputs, constants)


def save_model(path, nodes, inputs, outputs, constants=()):
    ends = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(np.dtype(t)), s)
        for n, (t, s) in inputs.items()
    ]
    results = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in outputs.items()
    ]
    graph = helper.make_graph(nodes, "test", ends, results, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), str(path))
    return path


def run(model, tensor):
    session = onnxruntime.InferenceSession(str(model))
    feeds = tensor if isinstance(tensor, dict) else {session.get_inputs()[0].name: tensor}
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds)))


def causes(report):
    return sorted(finding.cause for finding in report.findings)


def confirmed(report):
    return sorted(finding.cause for finding in report.findings if finding.certainty == "confirmed")


def details(report, cause):
    return next(finding.details for finding in report.findings if finding.cause == cause)
