"""Each preset against its library's own steps, written out with Pillow, OpenCV and NumPy."""

import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.preprocess.helpers import noise, target, tensor_for
from trtdebug.errors import InputError
from trtdebug.preprocess.apply import prepare
from trtdebug.preprocess.geometry import place
from trtdebug.preprocess.presets import PRESETS, usual_recipes
from trtdebug.preprocess.recipe import ANCHORS, FILTERS, FITS, ROUNDINGS, MeanImage, Recipe
from trtdebug.preprocess.values import gain_and_offset

sides = st.integers(8, 400)
f32 = np.float32


@given(sides, sides)
def test_imagenet_is_torchvision(height, width):
    pixels = noise(height, width)
    long = int(256 * max(height, width) / min(height, width))
    rows, columns = (256, long) if height <= width else (long, 256)
    resized = np.asarray(Image.fromarray(pixels).resize((columns, rows), Image.BILINEAR))
    top, left = round((rows - 224) / 2), round((columns - 224) / 2)
    unit = resized[top : top + 224, left : left + 224].astype(f32) / f32(255)
    expected = (unit - f32([0.485, 0.456, 0.406])) / f32([0.229, 0.224, 0.225])
    tensor = tensor_for(target(1, 3, 224, 224), pixels, PRESETS["imagenet"])
    assert np.array_equal(tensor[0], expected.transpose(2, 0, 1))


@given(sides, sides)
def test_yolo_is_ultralytics(height, width):
    pixels = noise(height, width)
    ratio = min(96 / height, 160 / width)
    columns, rows = round(width * ratio), round(height * ratio)
    across, down = (160 - columns) / 2, (96 - rows) / 2
    borders = round(down - 0.1), round(down + 0.1), round(across - 0.1), round(across + 0.1)
    boxed = cv2.copyMakeBorder(
        cv2.resize(pixels, (columns, rows)), *borders, cv2.BORDER_CONSTANT, value=(114,) * 3
    )
    assert np.array_equal(prepare(PRESETS["yolo"], pixels, (96, 160)), boxed.astype(f32) / f32(255))


def test_the_keras_presets():
    small = np.asarray(Image.fromarray(noise()).resize((20, 16), Image.NEAREST)).astype(f32)
    assert np.array_equal(prepare(PRESETS["keras-tf"], noise(), (16, 20)), small / f32(127.5) - 1)
    caffe = small[..., ::-1] - f32([103.939, 116.779, 123.68])
    assert np.array_equal(prepare(PRESETS["keras-caffe"], noise(), (16, 20)), caffe)


def test_the_resize_follows_the_models_size():
    assert PRESETS["imagenet"].box((299, 299)) == (342, 342)


@pytest.mark.parametrize(
    "spare, rounding, left", [(117, "round", 58), (119, "round", 60), (119, "floor", 59)]
)
def test_crop_offsets(spare, rounding, left):
    assert place(Recipe("crop", crop_rounding=rounding), (32, 32 + spare), (32, 32)).left == -left


def test_the_filters_all_differ():
    results = {prepare(Recipe(filter=name), noise(), (16, 16)).tobytes() for name in FILTERS}
    assert len(results) == len(FILTERS)


@given(st.sampled_from(FITS), st.sampled_from(ANCHORS), st.sampled_from(ROUNDINGS), *[st.integers(1, 60)] * 4)
def test_padding_lies_exactly_outside_the_content(fit, anchor, rounding, height, width, rows, columns):
    recipe = Recipe(fit, anchor=anchor, size_rounding=rounding, pad=(1, 2, 3))
    values = prepare(recipe, np.full((height, width, 3), 200, np.uint8), (rows, columns))
    placement = place(recipe, (height, width), (rows, columns))
    expected = np.tile(f32([1, 2, 3]), (rows, columns, 1))
    expected[placement.content] = 200
    assert np.array_equal(values, expected)
    assert fit == "letterbox" or not placement.padded


def test_padding_after_normalising_is_zero():
    values = prepare(Recipe("letterbox", mean=(100,), pad=None, anchor="corner"), noise(8, 16), (16, 16))
    assert not values[8:].any() and np.array_equal(values[:8], noise(8, 16) - f32(100))


def test_gray_comes_from_the_filters_library_before_the_resize():
    by_opencv = cv2.resize(cv2.cvtColor(noise(), cv2.COLOR_RGB2GRAY), (16, 16))
    by_pillow = Image.fromarray(noise()).convert("L").resize((16, 16), Image.BICUBIC)
    assert np.array_equal(prepare(Recipe(color="gray"), noise(), (16, 16), 1)[..., 0], by_opencv)
    assert np.array_equal(
        prepare(Recipe(color="gray", filter="pil-bicubic"), noise(), (16, 16))[..., 2], by_pillow
    )


def test_a_larger_mean_image_is_cropped_with_the_image():
    mean = noise(12, 12, seed=1).astype(f32)
    recipe = Recipe(resize=(12, 12), crop_rounding="floor", mean_image=MeanImage.of(mean))
    assert np.array_equal(prepare(recipe, noise(12, 12), (9, 9)), (noise(12, 12) - mean)[1:10, 1:10])
    with pytest.raises(InputError, match="mean image is 12x12x3"):
        prepare(recipe, noise(), (16, 16))


@pytest.mark.parametrize("recipe", usual_recipes(), ids=lambda recipe: recipe.name)
def test_gain_and_offset_restate_a_recipe(recipe):
    gain, offset = gain_and_offset(recipe)
    pixels = prepare(replace(recipe, scale=1, mean=0, std=1), noise(), (16, 16))
    assert np.allclose(prepare(recipe, noise(), (16, 16)), pixels * gain + offset, atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_usual_recipes_are_distinct_guesses(channels):
    usual = usual_recipes(channels)
    assert len(set(usual)) == len(usual) and not any(recipe.states("values") for recipe in usual)


def test_a_sliver_is_not_blown_up_to_gigabytes():
    with pytest.raises(InputError, match="million pixels"):
        prepare(PRESETS["imagenet"], noise(1, 30_000), (224, 224))


def test_pillows_filters_do_not_load_opencv(examples):
    code = (
        "import sys; from trtdebug.preprocess import apply, decode, presets;"
        "apply.prepare(presets.PRESETS['clip'], decode.open_image(sys.argv[1]), (8, 8));"
        "sys.exit('cv2' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code, examples / "image.png"], cwd=examples.parent)
    assert done.returncode == 0
