import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests import graphs
from trtdebug.judge.metrics import relative_error
from trtdebug.model.floats import bfloat16_bits, from_bfloat16, round_values
from trtdebug.model.int8 import with_qdq
from trtdebug.model.load import load_model
from trtdebug.model.narrow import narrow
from trtdebug.model.onnx_file import write_onnx
from trtdebug.runners.emulated import Emulated
from trtdebug.runners.onnx_runtime import OnnxRuntime
from trtdebug.runners.ranges import tensor_ranges

ANY_FLOATS = arrays(np.float32, 16, elements=st.floats(width=32, allow_nan=False))
HALF_RANGE = arrays(np.float32, 16, elements=st.floats(-1e5, 1e5, width=32))


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    path = tmp_path_factory.mktemp("graph") / "identity.onnx"
    model = load_model(graphs.save(path, "(float[16] x) => (float[16] y) { y = Identity(x) }"))
    return {ranged: Emulated(model, "fp16", ranged=ranged) for ranged in (False, True)}


@given(HALF_RANGE)
def test_ranged_rounding_is_a_cast_to_fp16(identity, values):
    got = identity[True].run({"x": values})["y"]
    with np.errstate(over="ignore", invalid="ignore"):
        cast = values.astype(np.float16).astype(np.float32)
        # A tie may go either way.
        as_near = np.abs(got - values) <= np.abs(cast - values)
    tied_with_infinity = np.abs(values) == 65520
    assert ((got == cast) | as_near | tied_with_infinity).all()


@given(ANY_FLOATS, st.integers(0, 5))
def test_unranged_rounding_keeps_the_range_of_fp32(identity, values, draw):
    got = identity[False].run({"x": values}, draw)["y"]
    np.testing.assert_allclose(got, values, rtol=2.0**-10, atol=1e-37)


@given(st.integers(0, 20))
def test_pixels_stay_exact_in_every_draw(identity, draw):
    pixels = np.arange(240, 256, dtype=np.float32)
    np.testing.assert_array_equal(identity[False].run({"x": pixels}, draw)["y"], pixels)
    np.testing.assert_array_equal(round_values(pixels, "fp16", draw), pixels)


@given(ANY_FLOATS)
def test_bf16_keeps_eight_bits(values):
    np.testing.assert_allclose(from_bfloat16(bfloat16_bits(values)), values, rtol=2.0**-7, atol=1e-37)


def test_coarser_precisions_give_larger_errors(examples):
    model, feeds = load_model(examples / "model.onnx"), {"input": graphs.noise(1, 3, 64, 64)}
    exact = OnnxRuntime(model).run(feeds)["logits"]
    errors = [
        relative_error(exact, Emulated(model, p).run(feeds)["logits"]) for p in ("fp32", "fp16", "bf16")
    ]
    assert errors[0] < 1e-5 < errors[1] < 5e-3 and errors[1] < errors[2] < 5e-2


def test_arithmetic_on_shapes_is_not_rounded(tmp_path):
    text = """(float[4099] x) => (float[?] y) {
        size = Shape(x)
        wide = Cast<to = 1>(size)
        less = Sub(wide, two)
        end = Cast<to = 7>(less)
        y = Slice(x, zero, end)
    }"""
    model = load_model(graphs.save(tmp_path / "shape.onnx", text, two=2.0, zero=np.array([0])))
    for variant in (model, narrow(model, "fp16")):
        assert Emulated(variant, "fp16").run({"x": graphs.noise(4099)})["y"].shape == (4097,)


def test_int8_leaves_a_product_of_integers_alone(tmp_path):
    text = "(int32[2, 4] x) => (int32[2, 4] y) { y = MatMul(x, w) }"
    x, w = np.arange(8, dtype=np.int32).reshape(2, 4), np.arange(1000, 1016, dtype=np.int32).reshape(4, 4)
    model = load_model(graphs.save(tmp_path / "integers.onnx", text, w=w))
    np.testing.assert_array_equal(Emulated(model, "int8").run({"x": x})["y"], x @ w)


def test_rounding_reaches_into_control_flow(tmp_path):
    text = """(float[64] x, bool flag) => (float[64] y) {
        h = Mul(x, third)
        y = If(flag) <
            then_branch = a () => (float[64] p) { p = Mul(h, big) },
            else_branch = b () => (float[64] q) { q = Neg(h) }>
    }"""
    model = load_model(graphs.save(tmp_path / "if.onnx", text, third=1 / 3, big=60000.0))
    feeds = {"x": np.full(64, 9, np.float32), "flag": np.array(True)}
    assert np.isinf(Emulated(model, "fp16").run(feeds)["y"]).all()
    assert np.isfinite(Emulated(model, "fp16", ranged=False).run(feeds)["y"]).all()
    write_onnx(narrow(model, "fp16"), tmp_path / "narrow.onnx")
    onnx.checker.check_model(str(tmp_path / "narrow.onnx"), full_check=True)


def test_a_converted_graph_computes_what_its_emulation_does(examples, tmp_path):
    model, feeds = load_model(examples / "model.onnx"), {"input": graphs.noise(1, 3, 64, 64)}
    scales = {name: largest / 127 for name, largest in tensor_ranges(model, [feeds]).items()}
    pairs = {
        "fp16": (narrow(model, "fp16", ["conv2"]), Emulated(model, "fp16", keep=["conv2"]), 1e-6),
        "int8": (with_qdq(model, scales), Emulated(model, "int8", scales=scales), 1.5e-2),
    }
    for name, (converted, emulated, limit) in pairs.items():
        write_onnx(converted, tmp_path / f"{name}.onnx")
        onnx.checker.check_model(str(tmp_path / f"{name}.onnx"), full_check=True)
        saved = load_model(tmp_path / f"{name}.onnx")
        assert (saved.inputs, saved.outputs) == (model.inputs, model.outputs)
        from_file = Emulated(saved, "tf32").run(feeds)
        assert relative_error(emulated.run(feeds)["logits"], from_file["logits"]) < limit
