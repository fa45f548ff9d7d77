"""The files of trtexec, DeepStream and the ONNX project, written here as their sources write them."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.tensors.samples import assert_frames, assert_same, spec, values
from trtdebug.errors import InputError
from trtdebug.tensors.read import is_tensor_file, read_tensors

X, Y = values(4, 3, 4, 5), values(4, 7, seed=1)
INPUTS, OUTPUTS = [spec("input_1:0", "n", 3, 4, 5)], [spec("head/scores", "n", 7)]


def exported(path, *tensors):
    items = [
        f'{{ "name" : "{name}"\n  , "dimensions" : "{sizes}"\n  , "values" : [ {numbers} ]\n  }}\n'
        for name, sizes, numbers in tensors
    ]
    path.write_text("[\n  " + ", ".join(items) + "]\n")
    return path


def test_trtexec_json_with_bare_nan_and_six_digits(tmp_path):
    path = exported(tmp_path / "o.json", ("a", "1x4", "0.123457, -nan, -inf, 1e+06"), ("count", "", "3"))
    (frame,) = read_tensors(path, [spec("count", dtype="int64")], "output")
    assert is_tensor_file(path)
    assert_same(frame["a"], np.float32([[0.123457, np.nan, -np.inf, 1e6]]))
    assert_same(frame["count"], np.array(3))
    assert (frame.facts("a").format, frame.facts("a").relative) == ("trtexec-json", 5e-6)


def test_trtexec_json_of_an_implicit_batch_and_of_no_values(tmp_path):
    path = exported(tmp_path / "o.json", ("a", "2", "1,2,3,4"), ("b", "2x1", "1, 2"), ("c", "0x4", ""))
    (frame,) = read_tensors(path, [spec("b", 1, 2, 1)])
    assert [frame[name].shape for name in "abc"] == [(2, 2), (1, 2, 1), (0, 4)]


def test_trtexec_json_after_another_tool_rewrote_it(tmp_path):
    text = json.dumps([{"values": [1.5, 2], "name": "é", "dimensions": "1x2"}], indent=2, ensure_ascii=False)
    (tmp_path / "o.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert_frames(read_tensors(tmp_path / "o.json"), [{"é": np.float32([[1.5, 2]])}])


def test_bad_trtexec_json(tmp_path):
    path = exported(tmp_path / "o.json", ("a", "100000x100000", "1, 2"))
    with pytest.raises(InputError, match="holds 2 values, which is not 100000x100000"):
        read_tensors(path)[0]["a"]
    path.write_text(path.read_text()[:-12])
    with pytest.raises(InputError, match="cut short"):
        read_tensors(path)


def test_trtexec_raw_files_split_by_role_and_get_their_names_back(tmp_path):
    X.tofile(tmp_path / "input_1_0.input.4.3.4.5.fp32.raw")
    Y.astype("float16").tofile(tmp_path / "head_scores.output.4.7.fp16.raw")
    (tmp_path / "unrelated.txt").write_text("1 2 3")
    assert_frames(read_tensors(tmp_path, INPUTS, "input"), [{"input_1:0": X}])
    assert_frames(read_tensors(tmp_path, OUTPUTS, "output"), [{"head/scores": Y.astype("float16")}])


def test_trtexec_raw_narrow_floats_scalars_and_shortened_names(tmp_path):
    long = "/first" + "/layer" * 40 + "/last"
    (tmp_path / "_first_layer_la...yer_layer_last.output.2.bf16.raw").write_bytes(b"\xc0\x3f\x00\xc0")
    (tmp_path / "a.b.output..fp8.raw").write_bytes(b"\xfe")
    expected = {long: np.float32([1.5, -2]), "a.b": np.array(-448, "float32")}
    assert_frames(read_tensors(tmp_path, [spec(long), spec("a.b")]), [expected])


def batch_file(folder, layer, batch, tensor, model=1):
    name = f"gstnvdsinfer_uid-{model:02d}_layer-{layer}_batch-{batch:010d}_batchsize-{len(tensor):02d}.bin"
    tensor.tofile(folder / name)
    return folder / name


def test_deepstream_batch_files_give_a_frame_for_each_slot(tmp_path):
    for batch, slots in enumerate([slice(0, 3), slice(3, 4)]):
        batch_file(tmp_path, "input_1:0", batch, X[slots])
        last = batch_file(tmp_path, "head_scores", batch, Y[slots])
        batch_file(tmp_path, "other", batch, Y, model=2)
    assert_frames(read_tensors(tmp_path, INPUTS, "input"), [{"input_1:0": x[None]} for x in X])
    assert_frames(read_tensors(tmp_path, OUTPUTS, "output"), [{"head/scores": y[None]} for y in Y])
    assert_frames(read_tensors(last), [{"head_scores": Y[3]}])


def test_deepstream_batch_files_of_two_like_models_or_of_the_wrong_size(tmp_path):
    path = batch_file(tmp_path, "head_scores", 0, Y[:, :6])
    batch_file(tmp_path, "head_scores", 0, Y, model=2)
    with pytest.raises(InputError, match=r"several models \(gie-unique-id 1, 2\)"):
        read_tensors(tmp_path, OUTPUTS)
    with pytest.raises(InputError, match="24 bytes a frame"):
        read_tensors(path, OUTPUTS)


def test_deepstream_on_tensorrt_8_writes_int64_outputs_as_int32(tmp_path):
    path = batch_file(tmp_path, "ids", 0, np.int32([[1, 2]]))
    assert read_tensors(path, [spec("ids", 1, 2, dtype="int64")])[0]["ids"].tolist() == [[1, 2]]


def test_deepstream_input_dump_is_single_float32_frames_whatever_the_model(tmp_path):
    X.tofile(tmp_path / "ip_tensor_dump.bin")
    frames = read_tensors(tmp_path, [spec("in", 2, 3, 4, 5, dtype="float16")], "input")
    assert_frames(frames, [{"in": x[None]} for x in X])


def test_deepstream_output_dump_has_records_of_the_inputs_size(tmp_path):
    path = tmp_path / "head-scores_op_tensor.bin"
    np.pad(Y, [(0, 0), (0, 60 - 7)], constant_values=99).tofile(path)
    assert_frames(read_tensors(path, OUTPUTS, model_inputs=INPUTS), [{"head/scores": y[None]} for y in Y])
    with pytest.raises(InputError, match="without the sizes"):
        read_tensors(path, OUTPUTS)
    with pytest.raises(InputError, match="nvinfer cut each frame"):
        read_tensors(path, [spec("head/scores", 1, 61)], model_inputs=INPUTS, strict=False)


def save_pb(path, tensor):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(tensor.SerializeToString())
    return path


def test_onnx_test_data_goes_by_name_or_else_by_number(tmp_path):
    specs = [spec(f"x{place}", 1) for place in range(11)]
    for frame in (2, 10):
        folder = tmp_path / f"test_data_set_{frame}"
        for place in range(11):
            save_pb(folder / f"input_{place}.pb", numpy_helper.from_array(np.float32([place + frame])))
        save_pb(folder / "output_0.pb", numpy_helper.from_array(Y, "y"))
    expected = [{f"x{place}": np.float32([place + frame]) for place in range(11)} for frame in (2, 10)]
    assert is_tensor_file(tmp_path)
    assert_frames(read_tensors(tmp_path, specs, "input"), expected)
    assert_frames(read_tensors(tmp_path / "test_data_set_2", role="output"), [{"y": Y}])


def test_onnx_bfloat16_and_what_is_refused(tmp_path):
    half = TensorProto(name="y", data_type=TensorProto.BFLOAT16, dims=[1], raw_data=b"\xc0\x3f")
    assert_frames(read_tensors(save_pb(tmp_path / "y.pb", half)), [{"y": np.float32([1.5])}])
    refused = {
        "not a whole ONNX tensor": numpy_helper.from_list([Y, Y], "sequence"),
        "STRING": helper.make_tensor("y", TensorProto.STRING, [1], [b"text"]),
        "outside the limit": TensorProto(name="y", data_type=1, dims=[1 << 20, 1 << 20]),
        "another file": TensorProto(name="y", data_type=1, dims=[1], data_location=TensorProto.EXTERNAL),
    }
    for message, tensor in refused.items():
        with pytest.raises(InputError, match=message):
            dict(read_tensors(save_pb(tmp_path / "input_0.pb", tensor))[0])
