import pickle  # noqa: TID251

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

from tests.tensors.samples import assert_frames, assert_same, spec, values
from trtdebug.errors import InputError
from trtdebug.tensors.npy import header_bytes
from trtdebug.tensors.read import is_tensor_file, read_tensors
from trtdebug.tensors.write import Frame, write_dump

X, Y = values(1, 3, 4, 5), values(1, 7, seed=1)


def test_a_npy_takes_the_specs_name_and_keeps_its_own_shape_and_type(tmp_path):
    np.save(tmp_path / "a.npy", X[0].astype("float64"))
    assert_frames(read_tensors(tmp_path / "a.npy", [spec("x", 1, 3, 9, 9)]), [{"x": X[0].astype("float64")}])
    assert list(read_tensors(tmp_path / "a.npy")[0]) == ["a"]


@pytest.mark.parametrize("saved", [np.asfortranarray(X), X.astype(">f4"), X[0, 0, 0, 0], X[:0], X > 0])
def test_any_layout_comes_in_c_order_and_can_be_changed(tmp_path, saved):
    np.save(tmp_path / "a.npy", saved)
    tensor = read_tensors(tmp_path / "a.npy")[0]["a"]
    assert_same(tensor, np.asarray(saved).astype(saved.dtype.name))
    assert tensor.flags.c_contiguous
    assert tensor.flags.writeable


def test_a_npy_is_known_by_its_content(tmp_path):
    with (tmp_path / "input.bin").open("wb") as stream:
        np.save(stream, X)
    assert_frames(read_tensors(tmp_path / "input.bin", [spec("x", 1, 3, 4, 5)]), [{"x": X}])


def test_among_several_specs_the_file_name_decides_and_then_the_shape(tmp_path):
    specs = [spec("left/in:0", 1, 7), spec("right", 1, 7), spec("image", 1, 3, 4, 5)]
    for file, tensor, name in [("left_in_0", Y, "left/in:0"), ("RIGHT", Y, "right"), ("dump", X, "image")]:
        np.save(tmp_path / file, tensor)
        assert list(read_tensors(tmp_path / f"{file}.npy", specs)[0]) == [name]
    np.save(tmp_path / "dump", Y)
    with pytest.raises(InputError, match=r"could be any of left/in:0.*right"):
        read_tensors(tmp_path / "dump.npy", specs)


def test_npz_keys_give_roles_but_tensorflow_names_stay_whole(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", **{"input:data": X, "output:495": Y})
    assert_frames(read_tensors(tmp_path / "a.npz", role="input"), [{"data": X}])
    assert_frames(read_tensors(tmp_path / "a.npz", role="output"), [{"495": Y}])
    np.savez(tmp_path / "b.npz", **{"input:0": X})
    assert_frames(read_tensors(tmp_path / "b.npz"), [{"input:0": X}])
    assert_frames(read_tensors(tmp_path / "b.npz", [spec("0", 1)], "input"), [{"0": X}])


def test_unnamed_npz_arrays_go_by_position_and_named_ones_are_never_renamed(tmp_path):
    np.savez(tmp_path / "a.npz", X, Y)
    assert_frames(read_tensors(tmp_path / "a.npz", [spec("b"), spec("a")]), [{"b": X, "a": Y}])
    np.savez(tmp_path / "b.npz", other=Y)
    assert list(read_tensors(tmp_path / "b.npz", [spec("y", 1, 7)], "output")[0]) == ["other"]


def test_the_corpus_expectations_split_by_role(corpus):
    (frame,) = read_tensors(corpus / "caffe" / "mtcnn_det2.expected.npz", role="output")
    assert {name: tensor.shape for name, tensor in frame.items()} == {"conv5-2": (1, 4), "prob1": (1, 2)}


def test_pickles_are_refused_under_any_name(tmp_path):
    np.save(tmp_path / "a.npy", {"x": X})
    np.savez(tmp_path / "b.npz", x=np.array([X, None], dtype=object))
    for name, protocol in [("c.npy", 4), ("d.bin", 5), ("e.pkl", 0)]:
        (tmp_path / name).write_bytes(pickle.dumps(X, protocol))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="pickle"):
            dict(read_tensors(path)[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (header_bytes((1 << 20, 1 << 20), X.dtype), "outside the limit"),
        (header_bytes((1 << 30,), X.dtype) + bytes(8), "cut short"),
        (header_bytes((2,), np.dtype("<U1")) + bytes(8), "not real numbers"),
        (X.tobytes(), "no readable .npy header"),
        (b"", "empty"),
    ],
    ids=["absurd", "cut", "strings", "tofile", "empty"],
)
def test_bad_npy_files_are_refused_at_once(tmp_path, content, message):
    (tmp_path / "a.npy").write_bytes(content)
    assert is_tensor_file(tmp_path / "a.npy")
    with pytest.raises(InputError, match=message):
        read_tensors(tmp_path / "a.npy")


def test_a_tensor_is_read_only_when_asked_for(tmp_path):
    np.save(tmp_path / "a.npy", X)
    (frame,) = read_tensors(tmp_path / "a.npy")
    (tmp_path / "a.npy").unlink()
    assert "a" in frame
    with pytest.raises(InputError, match="No such file"):
        frame["a"]


@given(st.sampled_from(["npy", "npz", "json", "pb"]), st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, suffix, data):
    path = tmp_path_factory.mktemp("damaged") / f"a.{suffix}"
    if suffix == "pb":
        path.write_bytes(numpy_helper.from_array(Y, "y").SerializeToString())
    else:
        write_dump(path, [Frame("a", {"y": Y})] * 2)
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(content[: data.draw(st.none() | st.integers(1, len(content)))])
    try:
        assert all(isinstance(x, np.ndarray) for frame in read_tensors(path) for x in frame.values())
    except InputError as error:
        assert str(path) in error.message
