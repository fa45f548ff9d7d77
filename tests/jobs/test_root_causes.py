"""Faults that look like another kind must get their own cause."""

import numpy as np
import pytest

import trtdebug
from tests import graphs
from tests.graphs import noise
from trtdebug.model.int8 import TOP, with_qdq
from trtdebug.model.load import load_model
from trtdebug.model.onnx_file import write_onnx
from trtdebug.runners.ranges import tensor_ranges

FP16 = {"backend": "emulated", "precision": "fp16"}
TWO_CONVOLUTIONS = """(float[N, 3, H, W] x) => (float[N, 8, H, W] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, first)
    b = Relu(a)
    y = Conv<pads = [1, 1, 1, 1]>(b, second)
}"""


def found(report):
    return [(finding.cause, finding.certainty, finding.where) for finding in report.findings]


@pytest.fixture
def convolutions(tmp_path):
    return graphs.save(
        tmp_path / "m.onnx", TWO_CONVOLUTIONS, first=noise(8, 3, 3, 3), second=noise(8, 8, 3, 3)
    )


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_a_harmless_mask_is_not_blamed_for_another_layer(tmp_path, mask):
    text = """(float[16, 16] x) => (float[16, 16] y) {
        masked = Where(seen, x, mask)
        p = Softmax(masked)
        y = MatMul(p, w)
    }"""
    constants = {"seen": np.tri(16, dtype=bool), "mask": mask}
    right = graphs.save(tmp_path / "right.onnx", text, w=noise(16, 16), **constants)
    wrong = graphs.save(tmp_path / "wrong.onnx", text, w=1.2 * noise(16, 16), **constants)
    report = trtdebug.compare(right, noise(16, 16, seed=1), against=wrong, **FP16)
    assert found(report) == [("layer", "confirmed", "Y")]


def test_an_overflow_that_changes_a_length_is_an_overflow(tmp_path):
    text = """(float[400] x) => (int64[1, ?] y) {
        square = Mul(x, x)
        root = Sqrt(square)
        over = Greater(root, limit)
        y = NonZero(over)
    }"""
    model = graphs.save(tmp_path / "m.onnx", text, limit=350.0)
    x = np.linspace(200, 400, 400, dtype=np.float32)
    assert found(trtdebug.compare(model, x, **FP16)) == [("overflow", "confirmed", "Square")]
    np.save(tmp_path / "short.npy", np.arange(390, 400)[None])
    report = trtdebug.compare(model, x, against=tmp_path / "short.npy", precision="fp16")
    assert ("overflow", "confirmed", "Square") not in found(report) and not report.passed


@pytest.mark.parametrize("misfit", [1, 1 / 8, 40])
def test_a_scale_in_a_quantised_copy_is_named(convolutions, tmp_path, misfit):
    x, model = noise(1, 3, 24, 24), load_model(convolutions)
    scales = {name: largest / TOP for name, largest in tensor_ranges(model, [{"x": x}]).items()}
    write_onnx(with_qdq(model, {**scales, "b": scales["b"] * misfit}), tmp_path / "q.onnx")
    report = trtdebug.compare(convolutions, x, against=tmp_path / "q.onnx", layers=misfit == 1)
    assert found(report) == ([] if misfit == 1 else [("calibration", "confirmed", "b/QuantizeLinear")])


def test_a_raw_output_takes_its_dynamic_axes_from_the_input(convolutions, tmp_path):
    inputs = [noise(1, 3, 12, 20, seed=seed) for seed in range(3)]
    trtdebug.dump(convolutions, inputs[0], to=tmp_path / "all.npz", outputs=True)
    next(values for values in np.load(tmp_path / "all.npz").values() if values.shape[1:2] == (8,)).tofile(
        tmp_path / "y.raw"
    )
    assert trtdebug.compare(convolutions, inputs[0], against=tmp_path / "y.raw").passed
    assert not trtdebug.compare(convolutions, inputs[1], against=tmp_path / "y.raw").passed
    np.save(tmp_path / "two.npy", noise(2, 8, 12, 20))
    with pytest.raises(trtdebug.InputError, match="outputs for 2 samples, and 3 were given"):
        trtdebug.compare(convolutions, inputs, against=tmp_path / "two.npy")
