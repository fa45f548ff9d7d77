"""Generated UFF files against TensorFlow's definitions, written out in NumPy."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripts.legacy_files import Uff
from tests.model.importers.helpers import assert_close, load, needs_tensorflow, noise, operators, run
from trtdebug.errors import InputError

X = noise(2, 5, 6, 4)
FOUR = noise(4, seed=1)
NHWC = {"inputs_orders": ("N+C",)}
KERNEL = {"inputs_orders": ("N+C", "+CK")}


def pair(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


def same_pads(sizes, extents, strides):
    totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(sizes, extents, strides)]
    return [(total // 2, total - total // 2) for total in totals]


def windows(x, extents, strides, pads, fill=0):
    """Batch x height x width x channels x kernel height x kernel width."""
    padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, extents, (1, 2))[:, :: strides[0], :: strides[1]]


def result(folder, build, x=X, shape=None, after_conv=False):
    """With `after_conv`, a convolution that changes nothing comes first, so the node meets NCHW data."""
    uff = Uff()
    start = uff.input(shape or [-1, *x.shape[1:]])
    if after_conv:
        start = uff.add("Conv", start, np.eye(x.shape[3], dtype=np.float32)[None, None], **KERNEL)
    output = build(uff, start)
    return run(load(uff.write(folder / "net.uff", output)), x)[output]


def padding(mode, amounts):
    return {"same": {"implicit_padding": "same"}, "valid": {}, "padded": {"padding": amounts}}[mode]


MODES = st.sampled_from(["same", "valid", "padded"])


@given(pair(5, 8), pair(1, 3), pair(1, 3), MODES, st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_convolution(tmp_path_factory, size, kernel, strides, mode, dilated, depthwise, planar, dynamic):
    x, weights = noise(1, *size, 3), noise(*kernel, 3, 2)
    dilation = [2, 2] if dilated and strides == [1, 1] else [1, 1]
    extents = [(k - 1) * d + 1 for k, d in zip(kernel, dilation)]
    pads = {"same": same_pads(size, extents, strides), "valid": [(0, 0)] * 2, "padded": [(1, 1), (2, 2)]}
    taps = windows(x, extents, strides, pads[mode])[..., :: dilation[0], :: dilation[1]]
    each = np.einsum("nhwcij,ijck->nhwck", taps, weights)
    expected = each.reshape(*each.shape[:3], -1) if depthwise else each.sum(3)
    settings = {
        "strides": strides,
        "dilation": dilation,
        "number_groups": 3 if depthwise else 1,
        **padding(mode, [1, 2]),
    }
    order = (0, 3, 1, 2) if planar else (0, 1, 2, 3)
    dynamic = dynamic and min(np.subtract(kernel, strides)) >= 0
    shape = [(1, -1, -1, 3)[axis] for axis in order] if dynamic else None

    def build(uff, start):
        return uff.add("Conv", start, weights, inputs_orders=("NC+" if planar else "N+C", "+CK"), **settings)

    assert_close(
        result(tmp_path_factory.mktemp("net"), build, x.transpose(order), shape), expected.transpose(order)
    )


@given(pair(5, 8), pair(2, 4), pair(1, 3), MODES, st.sampled_from(["max", "avg"]), st.booleans())
def test_pooling(tmp_path_factory, size, kernel, strides, mode, func, dynamic):
    x = noise(1, *size, 2) - 1
    pads = {"same": same_pads(size, kernel, strides), "valid": [(0, 0)] * 2, "padded": [(1, 1), (1, 1)]}[mode]
    taps = windows(x, kernel, strides, pads, np.nan if mode == "same" else 0)
    shape = [1, -1, -1, 2] if dynamic and min(np.subtract(kernel, strides)) >= 0 else None

    def build(uff, start):
        return uff.add(
            "Pool", start, func=func, kernel=kernel, strides=strides, **NHWC, **padding(mode, [1, 1])
        )

    expected = (np.nanmax if func == "max" else np.nanmean)(taps, (4, 5))
    assert_close(result(tmp_path_factory.mktemp("net"), build, x, shape), expected)


@given(pair(5, 9), pair(1, 4), pair(1, 3), st.booleans())
def test_transposed_convolution_is_a_convolutions_gradient(tmp_path_factory, size, kernel, strides, same):
    pads = same_pads(size, kernel, strides) if same else [(0, 0)] * 2
    smaller = windows(np.zeros((1, *size, 1)), kernel, strides, pads).shape[1:3]
    x, weights = noise(1, *smaller, 3), noise(*kernel, 2, 3)
    spread = np.pad(np.zeros((*size, 2)), [*pads, (0, 0)])
    for i, j in itertools.product(*map(range, x.shape[1:3])):
        spread[i * strides[0] :, j * strides[1] :][: kernel[0], : kernel[1]] += weights @ x[0, i, j]

    def build(uff, start):
        batch = uff.add("StridedSlice", uff.add("Shape", start), [0], [1], [1], shrink_axis_mask=1)
        shape = uff.add("Stack", batch, *size, 2, axis=0)
        settings = padding("same" if same else "valid", None)
        return uff.add(
            "ConvTranspose", start, weights, shape, strides=strides, inputs_orders=("N+C", "+KC"), **settings
        )

    expected = spread[pads[0][0] :, pads[1][0] :][None, : size[0], : size[1]]
    assert_close(result(tmp_path_factory.mktemp("net"), build, x), expected)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def lrn(x):
    squares = np.pad(x**2, [(0, 0)] * 3 + [(1, 1)])
    return x / (2 + 0.3 * (squares[..., :-2] + squares[..., 1:-1] + squares[..., 2:])) ** 0.6


STATISTICS = [FOUR, FOUR + 1, FOUR - 1, FOUR**2]
NORMALISED = FOUR * (X - FOUR + 1) / np.sqrt(FOUR**2 + 0.01) + FOUR + 1
PADS = np.array([[0, 0], [1, 2], [0, 1], [1, 0]], np.int32)
SAME = object()
CASES = [
    ("Activation", [], {"func": "relu6"}, X.clip(0, 6)),
    ("Activation", [], {"func": "softsign"}, X / (1 + abs(X))),
    ("Activation", [], {"func": "softplus"}, np.log1p(np.exp(X))),
    ("Activation", [], {"func": "selu"}, 1.050701 * np.where(X > 0, X, 1.673263 * np.expm1(X))),
    ("ArgMax", [], {"axis": 3}, X.argmax(3)),
    ("ArgMin", [], {"axis": 1}, X.argmin(1)),
    ("BatchNorm", STATISTICS, {"epsilon": 0.01, **NHWC}, NORMALISED),
    ("Binary", [FOUR], {"func": "sub"}, X - FOUR),
    ("Binary", [X[0, 0, :, :1]], {"func": "max"}, np.maximum(X, X[0, 0, :, :1])),
    ("Binary", [np.float32(2)], {"func": "pow"}, X**2),
    ("Binary", [X[None]], {"func": "add"}, 2 * X[None]),
    ("Concat", [SAME], {"axis": -1}, np.concatenate([X, X], -1)),
    ("Concat", [X + 1], {"axis": 1}, np.concatenate([X, X + 1], 1)),
    ("ExpandDims", [], {"axis": -1}, X[..., None]),
    ("Flatten", [], {}, X.reshape(2, -1)),
    ("Gather", [[1, 0]], {}, X[[1, 0]]),
    ("GatherV2", [[3, 1]], {"axis": 3}, X[..., [3, 1]]),
    ("Identity", [], {}, X),
    ("LeakyRelu", [], {"alpha": 0.25}, np.maximum(X, X / 4)),
    ("LRN", [], {"window_size": 1, "alpha": 0.3, "beta": 0.6, "k": 2.0, "inputs_orders": ("NC+",)}, lrn(X)),
    ("Pad", [PADS], {}, np.pad(X, PADS)),
    ("Reduce", [], {"func": "mean", "axes": [1, 2]}, X.mean((1, 2))),
    ("Reduce", [], {"func": "sum", "axes": [1]}, X.sum(1)),
    ("Reduce", [], {"func": "max", "axes": [-1], "keepdims": True}, X.max(3, keepdims=True)),
    ("Reduce", [], {"func": "prod", "axes": [0]}, X.prod(0)),
    ("Reshape", [[-1, 10, 3]], {}, X.reshape(-1, 10, 3)),
    ("Softmax", [], {"axis": 0, "inputs_orders": ("NC+",)}, softmax(X)),
    ("Stack", [SAME], {"axis": 2}, np.stack([X, X], 2)),
    ("StridedSlice", [[0, 4, 1], [0, 0, -1], [1, -2, 2]], {"end_mask": 3}, X[:, 4::-2, 1:-1:2]),
    ("StridedSlice", [[0, -1], [0, 0], [1, 1]], {"end_mask": 1, "shrink_axis_mask": 2}, X[:, -1]),
    ("StridedSlice", [[0, 2], [2, 1], [1, -1]], {"begin_mask": 2}, X[:, :1:-1]),
    ("Transpose", [], {"permutation": [0, 3, 1, 2]}, X.transpose(0, 3, 1, 2)),
    ("Transpose", [], {"permutation": [0, 2, 3, 1]}, X.transpose(0, 2, 3, 1)),
    ("Transpose", [], {"permutation": [0, 1, 2, 3]}, X),
    ("Transpose", [], {"permutation": [0, 2, 1, 3]}, X.transpose(0, 2, 1, 3)),
    ("Unary", [], {"func": "square"}, X**2),
    ("Unary", [], {"func": "asinh"}, np.arcsinh(X)),
    ("_AddN", [SAME, SAME], {"N": 3}, 3 * X),
    ("_AddV2", [FOUR], {}, X + FOUR),
    ("_BatchMatMulV2", [SAME], {"adj_x": False, "adj_y": True}, X @ X.transpose(0, 1, 3, 2)),
    ("_Cast", [], {"DstT": np.dtype("int32")}, X.astype(np.int32)),
    ("_DepthToSpace", [], {"block_size": 2}, X.reshape(2, 5, 6, 2, 2).swapaxes(2, 3).reshape(2, 10, 12, 1)),
    ("_FusedBatchNormV3", STATISTICS, {"epsilon": 0.01, "data_format": "b'NHWC'"}, NORMALISED),
    ("_LReLU_TRT", [], {"negSlope_u_float": 0.25}, np.maximum(X, X / 4)),
    ("_MirrorPad", [PADS], {"mode": "b'REFLECT'"}, np.pad(X, PADS, "reflect")),
    ("_ResizeNearestNeighbor", [[10, 18]], {}, X.repeat(2, 1).repeat(3, 2)),
    ("_Slice", [[0, 1, 2, 0], [-1, 2, -1, 3]], {}, X[:, 1:3, 2:, :3]),
    ("_SquaredDifference", [FOUR], {}, (X - FOUR) ** 2),
    ("_Tile", [[1, 1, 2, 1]], {}, np.tile(X, (1, 1, 2, 1))),
]


@pytest.mark.parametrize("operation, others, settings, expected", CASES, ids=[case[0] for case in CASES])
def test_a_node_in_both_layouts(tmp_path, operation, others, settings, expected):
    def build(uff, start):
        return uff.add(operation, start, *(start if other is SAME else other for other in others), **settings)

    for after_conv in (False, True):
        assert_close(result(tmp_path, build, after_conv=after_conv), expected)


@pytest.mark.parametrize("orders", [("NC", "CK"), ("NC", "KC"), ("CN", "CK")])
def test_dense_orders(tmp_path, orders):
    x, weights = noise(3, 3), noise(3, 3, seed=1)
    found = result(
        tmp_path, lambda uff, start: uff.add("FullyConnected", start, weights, inputs_orders=orders), x
    )
    assert_close(found, (x.T if orders[0] == "CN" else x) @ (weights.T if orders[1] == "KC" else weights))


def test_conv1d_with_computed_weights(tmp_path):
    x, weights = noise(2, 7, 3), noise(2, 3, 4)

    def build(uff, start):
        scaled = uff.add("Binary", weights, uff.add("Unary", np.float32(4), func="rsqrt"), func="mul")
        wide = uff.add("ExpandDims", start, axis=1), uff.add("ExpandDims", scaled, axis=0)
        return uff.add("Squeeze", uff.add("Conv", *wide, strides=[1, 1], **KERNEL), axes=[1])

    assert_close(result(tmp_path, build, x), (x[:, :-1] @ weights[0] + x[:, 1:] @ weights[1]) / 2)


def test_detection_heads_with_a_dynamic_batch(tmp_path):
    def build(uff, start):
        batch = uff.add("StridedSlice", uff.add("Shape", start), [0], [1], [1], shrink_axis_mask=1)
        boxes = uff.add("Reshape", start, uff.add("Stack", batch, -1, 1, 4, axis=0))
        return uff.add("_FlattenConcat_TRT", boxes, boxes)

    assert_close(result(tmp_path, build, after_conv=True), np.tile(X.reshape(2, -1, 1, 1), (1, 2, 1, 1)))


@needs_tensorflow
@pytest.mark.parametrize("operation", ["ResizeBilinear", "ResizeNearestNeighbor"])
@pytest.mark.parametrize("corners, centres", [(False, False), (True, False), (False, True)])
def test_resizing_agrees_with_tensorflow(tmp_path, operation, corners, centres):
    import tensorflow as tf

    settings = {"align_corners": corners, "half_pixel_centers": centres}
    x = noise(1, 14, 30, 2)
    for size in ([28, 60], [9, 16], [46, 11], [1, 26]):
        found = result(
            tmp_path, lambda uff, start, size=size: uff.add(f"_{operation}", start, size, **settings), x
        )
        assert_close(found, getattr(tf.raw_ops, operation)(images=x, size=size, **settings).numpy())


@pytest.mark.parametrize("shape", [[1, 1, 30, 1], [1, -1, -1, 1]])
def test_nearest_resizing_with_static_and_dynamic_sizes(tmp_path, shape):
    x = noise(1, 1, 30, 1)
    width = 16 if min(shape) > 0 else 60  # at 16, sample 8 falls exactly on the border of pixel 15
    found = result(
        tmp_path, lambda uff, start: uff.add("_ResizeNearestNeighbor", start, [1, width]), x, shape
    )
    assert_close(found, x[:, :, np.arange(width) * 30 // width], 0)


@pytest.mark.parametrize("order, axes", [("N+C", (1, 2)), ("NC+", (2, 3))])
def test_nvidias_resize_plugin_follows_the_graphs_layout(tmp_path, order, axes):
    def build(uff, start):
        pooled = uff.add("Pool", start, func="max", kernel=[1, 1], inputs_orders=(order,))
        return uff.add("_ResizeNearest_TRT", pooled, scale_u_float=2.0)

    assert_close(result(tmp_path, build), X.repeat(2, axes[0]).repeat(2, axes[1]))


def test_a_node_that_changes_nothing_and_its_input_can_both_be_outputs(tmp_path):
    uff = Uff()
    pooled = uff.add("Pool", uff.input(X.shape), func="max", kernel=[1, 1], **NHWC)
    model = load(uff.write(tmp_path / "net.uff", pooled, uff.add("Squeeze", pooled)))
    assert [np.array_equal(values, X) for values in run(model, X).values()] == [True, True]


def test_a_convolutional_net_is_transposed_once_and_keeps_its_names(corpus):
    model = load(corpus / "uff/all_cnn.uff", input=["input_image:1x28x28x1"])
    assert operators(model).count("Transpose") == 1 and model.outputs[0].shape == (1, 10)
    assert all(list(node.output) == [node.name] for node in model.graph.node)
    assert "AllCNN/conv2d_2/Relu" in [node.name for node in model.graph.node]
    assert json.loads(model.metadata["trtdebug.channels_last"]) == ["input_image"]


@pytest.mark.parametrize("stated", ["1x28x20x1", "28x20x1", "1x28x20", "1x1x28x20"])
def test_an_inputs_shape_may_be_given_as_for_nvidias_parser(corpus, stated):
    model = load(corpus / "uff/all_cnn.uff", input=[f"input_image:{stated}"])
    assert model.inputs[0].shape == (1, 28, 20, 1) and bool(model.notes) == (stated != "1x28x20x1")


def test_a_cut_between_convolutions_is_channels_last(corpus):
    whole = load(
        corpus / "uff/all_cnn.uff", input=["1x28x28x1"], output=["AllCNN/conv2d_2/Relu", "AllCNN/Softmax"]
    )
    inner, scores = run(whole, noise(1, 28, 28, 1)).values()
    tail = load(corpus / "uff/all_cnn.uff", input=["AllCNN/conv2d_2/Relu"])
    assert_close(run(tail, inner)["AllCNN/Softmax"], scores)


@pytest.mark.parametrize(
    "build, problem, fix",
    [
        (
            lambda uff, x: uff.add("_NMS_TRT", uff.add("Identity", x, name="a")),
            "_NMS_TRT layer",
            "--output a",
        ),
        (lambda uff, x: uff.add("Gather", x, np.zeros(0, np.int64)), "loses int64 scalars", "frozen graph"),
        (lambda uff, x: uff.add("Unary", x, func="pow"), "lost its exponent", "frozen graph"),
        (
            lambda uff, x: uff.add("Binary", x, uff.add("Const", values="cat"), func="add"),
            "a string",
            "--input",
        ),
        (
            lambda uff, x: uff.add("Conv", x, noise(1, 1, 7, 2), **KERNEL),
            "for 7 channels and gets 4",
            "--input",
        ),
        (lambda uff, x: uff.add("Squeeze", x), "needs the size", "--input x:1xNx6x4"),
        (lambda uff, x: uff.add("Identity", "gone"), "nothing computes gone", ""),
        (lambda uff, x: uff.add("Identity", "loop", name="loop"), "depends on its own output", ""),
        (lambda uff, x: uff.add("Const", ref="gone"), "refers to gone", "export"),
    ],
)
def test_what_cannot_be_converted_says_why(tmp_path, build, problem, fix):
    with pytest.raises(InputError, match=problem) as caught:
        result(tmp_path, build, shape=[-1, -1, 6, 4])
    assert fix in caught.value.fix


def test_a_declared_size_is_checked_against_the_bytes(tmp_path):
    def build(uff, start):
        uff.weights["small"] = FOUR
        return uff.add("Binary", start, uff.add("Const", ref="small", shape=[2**40]), func="add")

    with pytest.raises(InputError, match="holds 16 bytes"):
        result(tmp_path, build)
