import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import noise
from trtdebug.preprocess.presets import PRESETS
from trtdebug.preprocess.values import normalise, order_channels
from trtdebug.render import maps, pictures

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("preset", ["imagenet", "keras-tf", "keras-caffe", "clip", "unit", "raw"])
def test_a_common_normalisation_is_recognised_and_undone(preset, dtype):
    recipe = PRESETS[preset]
    planes = normalise(order_channels(PIXELS, recipe.color), recipe).transpose(2, 0, 1).astype(dtype)
    image, undone = pictures.photo(planes, None, 64)
    assert undone == recipe
    assert np.array_equal(image, PIXELS)


def test_values_that_the_recipe_cannot_give_are_not_drawn_white():
    image, undone = pictures.photo(PIXELS.transpose(2, 0, 1) * 3.3, PRESETS["imagenet"], 64)
    assert undone is None
    assert np.array_equal(image, PIXELS)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0), st.sampled_from([-9.0, 9.0, np.nan]))
def test_one_outlier_survives_shrinking(height, width, place, outlier):
    plane = np.ones((height, width))
    plane.flat[place % plane.size] = outlier
    small = pictures.peaks(plane, (16, 24))
    assert small.shape == (min(height, 16), min(width, 24))
    np.testing.assert_array_equal(small[small != 1], [outlier])


def test_rounding_stays_dark_and_a_fault_is_bright():
    expected = noise(4, 16, 16)
    broken = expected.copy()
    broken[2, 5, 5] += 3
    brightest = [
        np.asarray(maps.gap_tiles(expected, actual, [2], 16)[0][0].image.convert("L")).max()
        for actual in (expected.astype(np.float16), broken)
    ]
    assert brightest[0] < 20 and brightest[1] == 255
    broken[0, 0, 0] = np.nan
    assert maps.worst_channels(expected, broken, 2) == [0, 2]


def test_rounding_of_a_single_value_is_drawn_dark():
    found, brightest = pictures.gaps(np.float32([0.5193]), np.float32([0.519]))
    assert found.max() < brightest / 20
