"""Fixes that are ready to paste, in NumPy with OpenCV, C++ with OpenCV, and nvinfer keys.

They are steps of one pipeline, which share their names: `image` is the 8-bit picture, `x` the float values,
`y` an output, and `host` the buffer that is uploaded to `device`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Dict, Iterable

import numpy as np

from trtdebug.causes.application import nvinfer
from trtdebug.causes.application.fitting_code import fitting_code
from trtdebug.preprocess.recipe import Recipe, Size, minus
from trtdebug.preprocess.values import gain_and_offset

Code = Dict[str, str]

_CV_DEPTHS = {
    "uint8": "8U",
    "int8": "8S",
    "int16": "16S",
    "float16": "16F",
    "int32": "32S",
    "float32": "32F",
    "float64": "64F",
}
_C_TYPES = {"float16": "__half", "float32": "float", "float64": "double", "bool": "bool"}


def orientation() -> Code:
    return {
        "python": (
            "image = cv2.imread(path)  # applies the EXIF tag; with Pillow: ImageOps.exif_transpose(image)"
        ),
        "cpp": "image = cv::imread(path, cv::IMREAD_COLOR);  // applies the EXIF tag",
    }


def turn_back(clockwise: int) -> Code:
    name = {90: "ROTATE_90_COUNTERCLOCKWISE", 180: "ROTATE_180", 270: "ROTATE_90_CLOCKWISE"}[clockwise]
    return {
        "python": f"image = cv2.rotate(image, cv2.{name})",
        "cpp": f"cv::rotate(image, image, cv::{name});",
    }


def flip_back(rows: bool) -> Code:
    return {
        "python": f"image = cv2.flip(image, {int(not rows)})",
        "cpp": f"cv::flip(image, image, {int(not rows)});",
    }


def fit(recipe: Recipe, size: Size) -> Code:
    return {**fitting_code(recipe, size), **nvinfer.as_code(nvinfer.fit_keys(recipe))}


def resize(recipe: Recipe, size: Size) -> Code:
    return {**fitting_code(recipe, size), **nvinfer.as_code(nvinfer.filter_keys(recipe))}


def color(recipe: Recipe) -> Code:
    """From what cv2.imread gives, except for a BGR model, whose application must have had RGB."""
    name = {"rgb": "BGR2RGB", "bgr": "RGB2BGR", "gray": "BGR2GRAY"}[recipe.color]
    return {
        "python": f"image = cv2.cvtColor(image, cv2.COLOR_{name})",
        "cpp": f"cv::cvtColor(image, image, cv::COLOR_{name});",
        **nvinfer.as_code(nvinfer.color_keys(recipe)),
    }


def reload(recipe: Recipe) -> Code:
    """For colours that are lost, which no conversion brings back."""
    code = {"python": "image = cv2.imread(path)", "cpp": "image = cv::imread(path, cv::IMREAD_COLOR);"}
    if recipe.color != "bgr":
        code = {language: f"{line}\n{color(recipe)[language]}" for language, line in code.items()}
    return {**code, **nvinfer.as_code(nvinfer.color_keys(recipe))}


def drop_alpha() -> Code:
    return {
        "python": "image = cv2.cvtColor(image, cv2.COLOR_RGBA2RGB)  # also for BGRA",
        "cpp": "cv::cvtColor(image, image, cv::COLOR_RGBA2RGB);  // also for BGRA",
    }


def remix(matrix: np.ndarray, offset: np.ndarray) -> Code:
    """Turns the colours that the application has into `matrix @ colour + offset`."""
    rows = np.column_stack([matrix, offset]).round(4) + 0.0
    return {
        "python": f"image = cv2.transform(image, np.float32({rows.tolist()}))",
        "cpp": f"cv::transform(image, image, cv::Matx34f({_listed(rows.reshape(-1))}));",
    }


def values(recipe: Recipe, channels: int) -> Code:
    code = {"python": _values_in_python(recipe), "cpp": _values_in_cpp(recipe, channels)}
    return {**code, **nvinfer.as_code(nvinfer.value_keys(recipe, channels))}


def layout(planar: bool, dtype: np.dtype) -> Code:
    """From height x width x channels, as OpenCV and Pillow hold a picture."""
    source = "np.atleast_3d(x).transpose(2, 0, 1)" if planar else "x"
    cpp = "x.reshape(1, x.rows * x.cols).t()" if planar else "x.clone()"
    return {
        "python": (
            f"host = np.ascontiguousarray({source}, dtype=np.{dtype.name})  # x is height x width x channels"
        ),
        "cpp": f"host = {cpp};  // {'a row for each plane' if planar else 'dense, interleaved'}",
        **nvinfer.as_code({"network-input-order": str(int(not planar))}),
    }


def dtype(written: np.dtype, wanted: np.dtype, side: str) -> Code:
    if side != "input":
        kind = _C_TYPES.get(written.name, f"{written.name}_t")
        return {
            "python": f"y = y.view(np.{written.name})",
            "cpp": f"const auto* values = reinterpret_cast<const {kind}*>(y.data);",
        }
    code = {"python": f"host = np.ascontiguousarray(host, dtype=np.{wanted.name})"}
    if wanted.name in _CV_DEPTHS:
        code["cpp"] = f"host.convertTo(host, CV_{_CV_DEPTHS[wanted.name]});"
    return code


def upload() -> Code:
    return {
        "python": "cuda.memcpy_htod(device, np.ascontiguousarray(host))",
        "cpp": "if (!host.isContinuous()) host = host.clone();\n"
        "cudaMemcpy(device, host.data, host.total() * host.elemSize(), cudaMemcpyHostToDevice);",
    }


def unpitch(pitch_bytes: int, row_bytes: int, rows: int) -> Code:
    padded = f"host.reshape(-1).view(np.uint8).reshape(-1, {pitch_bytes})"
    sizes = f"{row_bytes}, pitched, {pitch_bytes}, {row_bytes}, {rows}"
    return {
        "python": f"host = np.ascontiguousarray({padded}[:, :{row_bytes}]).view(host.dtype)",
        "cpp": f"cudaMemcpy2D(device, {sizes}, cudaMemcpyDefault);",
    }


def unpitch_image(pitch_bytes: int, size: Size) -> Code:
    height, width = size
    return {
        "python": f"image = image.reshape(-1, {pitch_bytes})[:, :{3 * width}].reshape({height}, {width}, 3)",
        "cpp": f"image = cv::Mat({height}, {width}, CV_8UC3, image.data, {pitch_bytes}).clone();",
    }


def read_back() -> Code:
    return {
        "python": "cuda.memcpy_dtoh_async(y, device, stream)\nstream.synchronize()\nresult = y.copy()",
        "cpp": "cudaMemcpyAsync(y.data, device, y.total() * y.elemSize(), cudaMemcpyDeviceToHost, stream);\n"
        "cudaStreamSynchronize(stream);",
    }


def copy(side: str) -> Code:
    """The whole buffer in one piece, for the "input" or the "output"."""
    return upload() if side == "input" else read_back()


def output_axes(held: tuple[int, ...], back: tuple[int, ...]) -> Code:
    return {
        "python": f"y = np.ascontiguousarray(y.reshape({held}).transpose({back}))",
        "cpp": (
            "cv::Mat ordered;\n"
            f"cv::transposeND(y.reshape(1, {{{_listed(held)}}}), {{{_listed(back)}}}, ordered);"
        ),
    }


def activation(name: str, axis: int) -> Code:
    if name == "sigmoid":
        return {"python": "y = 1 / (1 + np.exp(-y))", "cpp": "cv::exp(-y, y);\ny = 1 / (1 + y);"}
    return {
        "python": (
            f"y = np.exp(y - y.max(axis={axis}, keepdims=True))\ny /= y.sum(axis={axis}, keepdims=True)"
        ),
        "cpp": (
            "double top;\ncv::minMaxLoc(y, nullptr, &top);\ncv::exp(y - top, y);\n"
            "y /= cv::sum(y)[0];  // for one row of scores"
        ),
    }


def by_name() -> Code:
    return {
        "python": "for name, device in buffers.items():\n    context.set_tensor_address(name, int(device))",
        "cpp": "for (auto& buffer : buffers) context->setTensorAddress(buffer.first.c_str(), buffer.second);",
    }


def _values_in_python(recipe: Recipe) -> str:
    x = "image.astype(np.float32)"
    if recipe.mean_image is not None:
        x = f"({x} - mean_image)"
    if recipe.scale == (1 / 255,):
        x += " / 255"
    elif recipe.scale != (1,):
        x += f" * {_array(recipe.scale)}"
    if any(recipe.mean):
        x += f" {minus(recipe.mean, _array)}"
    return f"x = {x}" if recipe.std == (1,) else f"x = ({x}) / {_array(recipe.std)}"


def _values_in_cpp(recipe: Recipe, channels: int) -> str:
    gain, offset = gain_and_offset(replace(recipe, mean_image=None), channels)
    lines = ["image.convertTo(x, CV_32F);"]
    if recipe.mean_image is not None:
        lines.append("x -= meanImage;")
    if (gain != 1).any():
        lines.append(f"cv::multiply(x, cv::Scalar({_listed(gain)}), x);")
    if offset.any():
        lines.append(f"cv::add(x, cv::Scalar({_listed(offset)}), x);")
    return "\n".join(lines)


def _array(numbers: tuple[float, ...]) -> str:
    return _listed(numbers) if len(numbers) == 1 else f"np.float32([{_listed(numbers)}])"


def _listed(numbers: Iterable[float]) -> str:
    return ", ".join(f"{number + 0.0:.8g}" for number in numbers)
