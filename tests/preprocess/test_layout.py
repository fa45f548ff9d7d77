import numpy as np
import pytest

from tests.preprocess.helpers import noise, target, tensor_for
from trtdebug.preprocess.recipe import Recipe


@pytest.mark.parametrize(
    "shape, order",
    [
        ((1, 3, 16, 20), "NCHW"),
        (("n", 16, 20, 3), "NHWC"),
        ((1, 1, 16, 20), "NCHW"),
        ((1, 16, 20, 1), "NHWC"),
        ((1, 1, 20, 3), "NHWC"),
        ((3, 16, 20), "CHW"),
        ((None, None, 3), "HWC"),
        (("n", 16, 20), "NHW"),
        (("n", 784), "NHW"),
        (("batch", "num_channels", "height", "width"), "NCHW"),
        (("n", "h", "w", "channels"), "NHWC"),
        (("n", "c", 16, 20), "NCHW"),
    ],
)
def test_a_tensor_fits_the_layout_and_reads_back(shape, order):
    found = target(*shape)
    tensor = tensor_for(found, noise(), Recipe(color="gray" if found.fixed("C") == 1 else "rgb"))
    assert found.order == order and found.spec.accepts(tensor.shape) and tensor.flags.c_contiguous
    assert np.array_equal(found.to_tensor(found.to_images(tensor)), tensor)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 64, 56, 56),
        (1, 1000),
        (1, 256),
        (5,),
        ("batch", "points", 3),
        (1, "seq", 768),
        ("n", 12, "past", 64),
    ],
)
def test_other_inputs_take_no_image(shape):
    assert target(*shape) is None


def test_both_layouts_hold_the_same_pixels():
    planar = tensor_for(target(1, 3, 45, 70), noise(), Recipe())
    interleaved = tensor_for(target(1, 45, 70, 3), noise(), Recipe())
    assert np.array_equal(interleaved[0], noise())
    assert np.array_equal(planar, interleaved.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    "shape, recipe, source, size",
    [
        ((1, 3, "h", "w"), Recipe(), (300, 451), (288, 448)),
        ((1, 3, "h", "w"), Recipe(), (2160, 3840), (704, 1280)),
        ((1, 3, "h", "w"), Recipe(), (5, 5), (32, 32)),
        ((1, 3, "h", "w"), Recipe(size=(64, 96)), (300, 451), (64, 96)),
        ((1, 3, "side", "side"), Recipe(), (300, 451), (448, 448)),
        ((1, 3, "?", "?"), Recipe(), (300, 451), (288, 448)),
        ((1, 3, 48, "w"), Recipe(), (24, 160), (48, 320)),
        ((1, 3, "h", "w"), Recipe(short_side=800, long_side=1333), (480, 640), (800, 1066)),
        ((1, 3, "h", "w"), Recipe(short_side=800, long_side=1333), (1920, 1080), (1333, 750)),
    ],
)
def test_dynamic_sizes(shape, recipe, source, size):
    assert target(*shape).size_for(recipe, source) == size
