"""Single layers against Caffe's definitions, written out in NumPy."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from scripts.legacy_files import write_caffemodel
from tests.model.importers.helpers import assert_close, layer, load, noise, prototxt, run
from trtdebug.errors import InputError

X = noise(2, 4, 3, 5)
FOUR, GRID = noise(4, seed=1), noise(3, 5, seed=2)
PER_CHANNEL = FOUR[:, None, None]


def caffe_pool(x, average, kernel, stride, pad):
    spans = []
    for size, k, s, p in zip(x.shape[2:], kernel, stride, pad):
        steps = math.ceil((size + 2 * p - k) / s) + 1
        steps -= any(pad) and (steps - 1) * s >= size + p
        spans.append([(n * s - p, min(n * s - p + k, size + p)) for n in range(steps)])
    out = np.zeros((*x.shape[:2], *map(len, spans)), np.float32)
    for (i, (top, bottom)), (j, (left, right)) in itertools.product(*map(enumerate, spans)):
        window = x[:, :, max(top, 0) : bottom, max(left, 0) : right]
        assume(window.size)
        out[:, :, i, j] = (
            window.sum((2, 3)) / ((bottom - top) * (right - left)) if average else window.max((2, 3))
        )
    return out


def pair(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(st.booleans(), pair(5, 11), pair(1, 5), pair(1, 3), pair(0, 4), st.booleans())
def test_pooling(tmp_path_factory, average, size, kernel, stride, pad, dynamic):
    pad, x = [p % k for p, k in zip(pad, kernel)], noise(1, 2, *size) - 1
    expected = caffe_pool(x, average, kernel, stride, pad)
    fields = zip(("kernel", "stride", "pad"), (kernel, stride, pad))
    settings = " ".join(f"{name}_h: {h} {name}_w: {w}" for name, (h, w) in fields)
    pooling = layer("Pooling", f"pooling_param {{ pool: {'AVE' if average else 'MAX'} {settings} }}")
    dynamic = dynamic and not (average and any(pad)) and all(s <= k for s, k in zip(stride, kernel))
    model = load(prototxt(tmp_path_factory.mktemp("net"), (1, 2, 0, 0) if dynamic else x.shape, pooling))
    assert_close(run(model, x)["out"], expected, 1e-5)
    assert not any(a.name == "ceil_mode" for node in model.graph.node for a in node.attribute)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


CASES = [
    ("AbsVal", "", [], abs(X)),
    ("ArgMax", "argmax_param { axis: 1 }", [], X.argmax(1)[:, None]),
    ("ArgMax", "", [], X.reshape(2, -1).argmax(1).reshape(2, 1, 1, 1)),
    ("BatchNorm", "", [FOUR, FOUR**2, [0]], X / np.sqrt(np.float32(1e-5))),
    ("Bias", "bias_param { axis: 2 num_axes: -1 }", [GRID], X + GRID),
    ("BNLL", "", [], np.log1p(np.exp(X))),
    ("Clip", "clip_param { min: -0.5 max: 1 }", [], X.clip(-0.5, 1)),
    (
        "ConvolutionDepthwise",
        "convolution_param { num_output: 4 kernel_size: 1 bias_term: false }",
        [FOUR.reshape(4, 1, 1, 1)],
        X * PER_CHANNEL,
    ),
    ("Dropout", "dropout_param { dropout_ratio: 0.25 }", [], X),
    ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", [], 0.75 * X),
    ("ELU", "elu_param { alpha: 0.5 }", [], np.where(X > 0, X, 0.5 * np.expm1(X))),
    ("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", [], 2 ** (0.5 * X + 1)),
    ("Flatten", "flatten_param { axis: 0 end_axis: -2 }", [], X.reshape(-1, 5)),
    (
        "InnerProduct",
        "inner_product_param { num_output: 3 axis: -1 transpose: true bias_term: false }",
        [GRID.T.copy()],
        X @ GRID.T,
    ),
    ("Log", "log_param { base: 10 shift: 9 }", [], np.log10(X + 9)),
    ("Normalize", "", [[3]], 3 * X / np.sqrt((X**2).sum((1, 2, 3), keepdims=True))),
    (
        "Normalize",
        "norm_param { across_spatial: false channel_shared: false }",
        [FOUR],
        PER_CHANNEL * X / np.sqrt((X**2).sum(1, keepdims=True)),
    ),
    ("Permute", "permute_param { order: 0 order: 3 }", [], X.transpose(0, 3, 1, 2)),
    ("Pooling", "pooling_param { global_pooling: true }", [], X.max((2, 3), keepdims=True)),
    ("Pooling", "pooling_param { kernel_size: 1 stride: 3 round_mode: FLOOR }", [], X[:, :, ::3, ::3]),
    ("Pooling", "pooling_param { kernel_size: 1 stride: 3 ceil_mode: false }", [], X[:, :, ::3, ::3]),
    ("Reduction", "reduction_param { axis: 2 operation: SUMSQ coeff: 2 }", [], 2 * (X**2).sum((2, 3))),
    ("Reduction", "reduction_param { operation: MEAN }", [], X.mean()),
    ("ReLU6", "", [], X.clip(0, 6)),
    ("Reshape", "reshape_param { shape { dim: 1 } axis: -1 num_axes: 0 }", [], X[..., None]),
    ("Scale", "scale_param { num_axes: 0 bias_term: true }", [2.0, 3.0], 2 * X + 3),
    ("ShuffleChannel", "shuffle_channel_param { group: 2 }", [], X[:, [0, 2, 1, 3]]),
    ("Swish", "swish_param { beta: 2 }", [], X * sigmoid(2 * X)),
    ("TanH", "", [], np.tanh(X)),
    ("Threshold", "threshold_param { threshold: 0.3 }", [], X > 0.3),
    ("Tile", "tile_param { axis: 2 tiles: 2 }", [], np.tile(X, (1, 1, 2, 1))),
    ("Upsample", "upsample_param { scale: 2 }", [], X.repeat(2, 2).repeat(2, 3)),
]


@pytest.mark.parametrize("kind, settings, blobs, expected", CASES, ids=[case[0] for case in CASES])
def test_a_layer(tmp_path, kind, settings, blobs, expected):
    write_caffemodel(tmp_path / "net.caffemodel", [("out", blobs)])
    model = load(prototxt(tmp_path, X.shape, layer(kind, settings)))
    assert model.outputs[0].static and model.graph.node[-1].name == "out"
    assert_close(run(model, X)["out"], np.asarray(expected, np.float32))


@pytest.mark.parametrize(
    "kind, settings, bottoms, extra",
    [("Scale", "scale_param { axis: 0 }", "data gate", 0), ("Axpy", "", "gate data data", X)],
)
def test_squeeze_and_excitation(tmp_path, kind, settings, bottoms, extra):
    gate = layer("Reduction", "reduction_param { axis: 2 }", top="gate")
    model = load(prototxt(tmp_path, X.shape, gate, layer(kind, settings, bottoms)))
    assert_close(run(model, X)["out"], X * X.sum((2, 3), keepdims=True) + extra)


def test_eltwise_weighs_its_bottoms_only_in_a_sum(tmp_path):
    largest = layer("Eltwise", "eltwise_param { operation: MAX coeff: 2 coeff: -1 }", "data data")
    assert_close(run(load(prototxt(tmp_path, X.shape, largest)), X)["out"], X)


def test_an_unsaved_bilinear_upsampling_is_filled_in(tmp_path):
    settings = 'num_output: 1 kernel_size: 4 stride: 2 bias_term: false weight_filler { type: "bilinear" }'
    write_caffemodel(tmp_path / "net.caffemodel", [("other", [FOUR])])
    model = load(
        prototxt(tmp_path, (1, 1, 1, 1), layer("Deconvolution", f"convolution_param {{ {settings} }}"))
    )
    ramp = np.array([1, 3, 3, 1]) / 4
    assert_close(run(model, np.ones((1, 1, 1, 1), np.float32))["out"][0, 0], np.outer(ramp, ramp))


@pytest.mark.parametrize(
    "pad, crop, offset, remark",
    [
        (5, "", 4, "derived as there: 4"),
        (5, "crop_param { axis: 2 }", 0, ""),
        (2, "", 0, "as in stock Caffe"),
    ],
)
def test_only_a_net_that_pads_for_it_gets_derived_crop_offsets(tmp_path, pad, crop, offset, remark):
    centre = np.zeros((1, 1, 3, 3))
    centre[0, 0, 1, 1] = 1
    write_caffemodel(tmp_path / "net.caffemodel", [("wide", [centre, [0]])])
    wide = layer(
        "Convolution", f"convolution_param {{ num_output: 1 kernel_size: 3 pad: {pad} }}", top="wide"
    )
    model = load(prototxt(tmp_path, (1, 1, 0, 0), wide, layer("Crop", crop, "wide data")))
    x = noise(1, 1, 6, 7)
    assert_close(run(model, x)["out"][0, 0], np.pad(x[0, 0], pad - 1)[offset:, offset:][:6, :7])
    assert [remark in note for note in model.notes if "Crop" in note] == ([True] if remark else [])


@pytest.mark.parametrize(
    "kind, settings, problem",
    [
        ("Pooling", "pooling_param { kernel_size: 2 stride: 0 }", "missing or 0"),
        ("Pooling", "pooling_param { kernel_size: 1 stride: 3 }", "wholly outside"),
        ("Reshape", "reshape_param { shape { dim: 7 dim: 7 } }", "cannot turn 2x4x3x5 into 7x7"),
        ("Softmax", "softmax_param { axis: 4 }", "has axis 4"),
        ("Tile", "tile_param { tiles: 2000000000 }", r"past 2\^31"),
        ("Eltwise", "", "two or more bottoms"),
    ],
)
def test_impossible_settings_name_the_layer(tmp_path, kind, settings, problem):
    with pytest.raises(InputError, match=f"{kind} layer out .*{problem}"):
        load(prototxt(tmp_path, X.shape, layer(kind, settings)))
