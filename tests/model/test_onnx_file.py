import shutil

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

from tests import graphs
from trtdebug.errors import InputError
from trtdebug.model import onnx_file, wire
from trtdebug.model.load import ModelOptions, load_model
from trtdebug.model.spec import split_shape
from trtdebug.runners.onnx_runtime import OnnxRuntime

TEXT = "(float[n, 32] x) => (float[n, 32] y) { h = MatMul(x, w)\n r = Relu(h)\n y = Add(r, b) }"
WEIGHT = graphs.noise(32, 32)
X = {"x": graphs.noise(2, 32, seed=1)}


@pytest.fixture
def path(tmp_path):
    return graphs.save(tmp_path / "model.onnx", TEXT, w=WEIGHT, b=1.0)


def run(path, **options):
    return OnnxRuntime(load_model(path, ModelOptions(**options))).run(X)


@given(st.lists(st.tuples(st.integers(1, 2**28), st.binary(max_size=300)), max_size=5))
def test_fields_are_found_where_they_were_written(parts):
    data = b"".join(wire.field_head(number, len(body)) + body for number, body in parts)
    assert [(f.number, data[f.body : f.end]) for f in wire.fields(data, 0, len(data))] == parts


@given(st.text("ab/:_", min_size=1), st.lists(st.integers(1, 200), min_size=1, max_size=4))
def test_a_name_may_hold_colons_before_its_shape(name, shape):
    assert split_shape(f"{name}:{'x'.join(map(str, shape))}") == (name, tuple(shape))
    assert split_shape(f"{name}:0") == (f"{name}:0", None)


def test_a_saved_model_is_the_one_that_was_read(path, tmp_path):
    onnx_file.write_onnx(load_model(path), tmp_path / "copy.onnx")
    copy = onnx.load(str(tmp_path / "copy.onnx"))
    onnx.checker.check_model(copy, full_check=True)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in copy.graph.initializer}
    np.testing.assert_array_equal(weights["w"], WEIGHT)


def test_the_digest_follows_the_weights_and_not_the_path(path, tmp_path):
    moved = shutil.copy(path, tmp_path / "moved.onnx")
    changed = graphs.save(tmp_path / "changed.onnx", TEXT, w=WEIGHT * 2, b=1.0)
    assert load_model(moved).digest == load_model(path).digest != load_model(changed).digest


def test_weights_past_the_limit_go_beside_the_model(path, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "MAX_INLINE_BYTES", 100)
    onnx_file.write_onnx(load_model(path), tmp_path / "big.onnx")
    assert (tmp_path / "big.onnx.data").stat().st_size == WEIGHT.nbytes
    np.testing.assert_array_equal(run(tmp_path / "big.onnx")["y"], run(path)["y"])

    (tmp_path / "big.onnx.data").write_bytes(b"short")
    with pytest.raises(InputError, match="cut short"):
        load_model(tmp_path / "big.onnx")
    (tmp_path / "big.onnx.data").unlink()
    with pytest.raises(InputError, match=r"big\.onnx\.data is missing"):
        load_model(tmp_path / "big.onnx")


def test_weights_outside_the_folder_are_refused(path):
    model = onnx.load(str(path))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../secret")
    model.graph.initializer[0].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside the model's folder"):
        load_model(path)


def test_every_cut_of_a_file_is_refused(path, tmp_path):
    data = path.read_bytes()
    for length in [*range(0, len(data), 97), *range(len(data) - 8, len(data))]:
        (tmp_path / "cut.onnx").write_bytes(data[:length])
        with pytest.raises(InputError, match=r"cut\.onnx"):
            load_model(tmp_path / "cut.onnx")


def test_a_model_is_never_written_over_its_source(path):
    with pytest.raises(InputError, match="is an input"):
        onnx_file.write_onnx(load_model(path), path)


def test_the_graph_is_cut_at_nodes_or_tensors(path):
    np.testing.assert_allclose(run(path, output=["H"])["h"], X["x"] @ WEIGHT, atol=1e-5)
    tail = load_model(path, ModelOptions(input=["h:3x32"]))
    assert [str(spec) for spec in (*tail.inputs, *tail.outputs)] == ["h (float32, 3x32)", "y (float32, 3x32)"]
    with pytest.raises(InputError, match="no tensor or node called hh") as error:
        run(path, output=["hh"])
    assert "did you mean h" in error.value.fix


def test_an_input_that_is_only_a_shape_is_refused(path):
    with pytest.raises(InputError, match="name of a tensor or node is missing") as error:
        run(path, input=["2x32"])
    assert "--shape" in error.value.fix


def test_nodes_out_of_order_and_without_names_are_mended(path):
    expected, model = run(path)["y"], onnx.load(str(path))
    model.graph.node.reverse()
    for node in model.graph.node:
        node.name = ""
    onnx.save(model, str(path))
    assert [node.name for node in load_model(path).graph.node] == ["MatMul_2", "Relu_1", "Add_0"]
    np.testing.assert_array_equal(run(path)["y"], expected)


def test_a_session_holds_its_own_copy_of_the_weights(tmp_path):
    model = load_model(
        graphs.save(tmp_path / "m.onnx", "(float[32, 32] x) => (float[32, 32] y) { y = Add(x, w) }", w=WEIGHT)
    )
    model.weights["w"] = WEIGHT.copy()
    runtime = OnnxRuntime(model)
    model.weights["w"][:] = 0
    np.testing.assert_array_equal(runtime.run({"x": np.zeros_like(WEIGHT)})["y"], WEIGHT)
