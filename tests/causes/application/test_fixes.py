"""The printed code, run: in Python always, and in C++ where OpenCV's headers are installed."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import trtdebug
from tests.causes.application.helpers import (
    STRETCH,
    misread_pitch,
    normalised,
    photo,
    planes,
    right,
    run,
    stretched,
    with_pitch,
)
from trtdebug.causes.application import fixes
from trtdebug.preprocess.apply import prepare
from trtdebug.preprocess.presets import PRESETS

RGB = photo()
SIZE = (64, 96)
RECIPES = [
    *PRESETS.values(),
    replace(PRESETS["yolo"], anchor="corner", size_rounding="floor"),
    replace(PRESETS["imagenet"], filter="cubic", crop_rounding="floor"),
    replace(PRESETS["imagenet"], filter="area", fit="stretch"),
]
HEADERS = Path("/usr/include/opencv4")


def executed(code, **names):
    names = {"cv2": cv2, "np": np, "Image": Image, **names}
    exec(code, names)
    return names


def pipeline(recipe, language):
    steps = [
        fixes.fit(recipe, SIZE),
        *([fixes.color(recipe)] * (recipe.color == "bgr")),
        fixes.values(recipe, 3),
    ]
    return "\n".join(step[language] for step in (*steps, fixes.layout(True, np.dtype("f4"))))


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
@pytest.mark.parametrize("size", [(150, 210), (333, 101)])
def test_the_steps_make_the_recipe_s_tensor(recipe, size):
    image = photo(size=size)
    host = executed(pipeline(recipe, "python"), image=image)["host"]
    np.testing.assert_allclose(host, prepare(recipe, image, SIZE).transpose(2, 0, 1), atol=1e-4)


@pytest.mark.parametrize(
    "wrong",
    [
        RGB[..., ::-1],
        RGB[::-1],
        RGB[:, ::-1],
        np.rot90(RGB),
        np.rot90(RGB, -1),
        np.rint(RGB * (219 / 255) + 16).astype("u1"),
        RGB[..., [2, 1, 2]],
        np.dstack([cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)] * 3),
        cv2.cvtColor(RGB, cv2.COLOR_RGB2YCrCb),
    ],
)
def test_a_fix_to_the_picture_makes_it_pass(model, image, wrong):
    (finding,) = trtdebug.diagnose(model, image, app_input=right(wrong), **STRETCH).findings
    mended = executed(finding.details["code"]["python"], image=np.ascontiguousarray(wrong), path=str(image))[
        "image"
    ]
    assert trtdebug.diagnose(model, image, app_input=right(mended), **STRETCH).passed


@pytest.mark.parametrize(
    "host", [right(RGB).astype("f8"), np.pad(right(RGB), ((0, 0),) * 3 + ((0, 16),)).reshape(-1)]
)
def test_a_fix_to_the_buffer_makes_it_pass(model, image, host):
    (finding,) = trtdebug.diagnose(model, image, app_input=host, **STRETCH).findings
    mended = executed(finding.details["code"]["python"], host=host)["host"]
    assert trtdebug.diagnose(model, image, app_input=mended.reshape(-1), **STRETCH).passed


def test_a_fix_to_the_pitch_of_the_image_gives_dense_pixels(model, image):
    pixels = stretched(RGB)
    sent = planes(normalised(misread_pitch(pixels, 256)))
    (finding,) = trtdebug.diagnose(model, image, app_input=sent, **STRETCH).findings
    mended = executed(finding.details["code"]["python"], image=with_pitch(pixels, 256))["image"]
    np.testing.assert_array_equal(mended, pixels)


def test_a_fix_to_an_output_gives_the_right_one(model):
    logits, maps = run(model, planes(normalised(stretched(RGB))))["scores"], photo().astype("f4")[None]
    probabilities = np.exp(logits) / np.exp(logits).sum()
    for expected, y in (
        (probabilities, logits),
        (logits, logits.view("i4")),
        (maps[..., :40, :2], maps[..., :40, :2].transpose(0, 3, 1, 2).copy()),
    ):
        (finding,) = trtdebug.diff(expected, y).findings
        np.testing.assert_allclose(executed(finding.details["code"]["python"], y=y)["y"], expected, rtol=1e-4)


@pytest.mark.skipif(not (shutil.which("g++") and HEADERS.is_dir()), reason="needs g++ and OpenCV's headers")
def test_the_cpp(tmp_path):
    recipes = [recipe for recipe in RECIPES if not recipe.filter.startswith("pil")]
    f4, f8 = np.dtype("f4"), np.dtype("f8")
    others = [
        fixes.orientation(),
        fixes.turn_back(90),
        fixes.flip_back(True),
        fixes.drop_alpha(),
        fixes.remix(np.eye(3), np.zeros(3)),
        fixes.layout(False, f4),
        fixes.dtype(f8, f4, "input"),
        fixes.dtype(f8, f4, "output"),
        fixes.upload(),
        fixes.unpitch(8, 4, 2),
        fixes.unpitch_image(512, SIZE),
        fixes.reload(PRESETS["imagenet"]),
        fixes.read_back(),
        fixes.output_axes((1, 2, 3), (0, 2, 1)),
        fixes.activation("softmax", 1),
        fixes.activation("sigmoid", 1),
        fixes.by_name(),
        fixes.fit(PRESETS["imagenet"], SIZE),
    ]
    runs = [
        f'{{ image = cv::imread("a.png");\n{pipeline(recipe, "cpp")}\n'
        "fwrite(host.data, 4, host.total(), stdout); }"
        for recipe in recipes
    ]
    (tmp_path / "main.cpp").write_text(
        "#include <cstdio>\n#include <map>\n#include <opencv2/imgcodecs.hpp>\n"
        "#include <opencv2/imgproc.hpp>\n"
        "enum { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDefault };\n"
        + "".join(
            f"void cuda{name}(...) {{}}\n"
            for name in ("Memcpy", "Memcpy2D", "MemcpyAsync", "StreamSynchronize")
        )
        + "struct { void setTensorAddress(const char*, void*) {} } *context;\n"
        "cv::Mat image, x, y, host; void *device, *pitched, *stream; std::string path;\n"
        "std::map<std::string, void*> buffers;\n"
        "void others() {\n" + "".join(f"{{ {code['cpp']}\n}}\n" for code in others) + "}\n"
        "int main() {\n" + "\n".join(runs) + "}\n"
    )
    cv2.imwrite(str(tmp_path / "a.png"), RGB)
    libraries = [f"-lopencv_{name}" for name in ("imgcodecs", "imgproc", "core")]
    subprocess.run(["g++", f"-I{HEADERS}", "main.cpp", *libraries], cwd=tmp_path, check=True)
    written = subprocess.run(["./a.out"], cwd=tmp_path, check=True, capture_output=True).stdout
    for recipe, host in zip(recipes, np.frombuffer(written, "f4").reshape(len(recipes), 3, *SIZE)):
        level = recipe.scale[0] / min(recipe.std)  # releases of OpenCV round a few pixels differently
        np.testing.assert_allclose(host, prepare(recipe, RGB, SIZE).transpose(2, 0, 1), atol=1.01 * level)
