import numpy as np
import pytest

from tests.tensors.samples import assert_frames, spec, values
from trtdebug.errors import InputError
from trtdebug.files import IMAGE_SUFFIXES
from trtdebug.tensors.read import is_tensor_file, read_tensors

X, Y = values(1, 7), values(1, 7, seed=1)


def test_files_named_after_tensors_are_one_frame(tmp_path):
    np.save(tmp_path / "input.npy", X)
    Y.tofile(tmp_path / "output.raw")
    (tmp_path / "README.txt").write_text("Saved on the board")
    assert_frames(read_tensors(tmp_path, [spec("output", 1, 7)], "output"), [{"output": Y}])
    assert_frames(read_tensors(tmp_path), [{"input": X, "output": Y.ravel()}])


@pytest.mark.parametrize("names", [("frame2", "frame10"), ("input", "input_2"), ("apple", "Bird")])
def test_other_files_are_a_frame_each_in_the_order_that_images_have(tmp_path, names):
    for name, tensor in zip(names, (X, Y)):
        np.save(tmp_path / name, tensor)
    assert_frames(read_tensors(tmp_path, [spec("input", 1, 7)]), [{"input": X}, {"input": Y}])


def test_subfolders_are_frames(tmp_path):
    for index, tensor in enumerate((X, Y)):
        (tmp_path / f"{index:010d}").mkdir()
        tensor.tofile(tmp_path / f"{index:010d}" / "x.bin")
    assert is_tensor_file(tmp_path)
    assert_frames(read_tensors(tmp_path, [spec("x", 1, 7)], "input"), [{"x": X}, {"x": Y}])


def test_two_files_for_one_tensor_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", X)
    Y.tofile(tmp_path / "x.raw")
    with pytest.raises(InputError, match="holds x, and so does"):
        read_tensors(tmp_path)


def test_images_with_yolo_labels_are_no_tensor_folder(tmp_path):
    (tmp_path / "cat.txt").write_text("0 0.5 0.5 0.2 0.2")
    for suffix in IMAGE_SUFFIXES:
        image = tmp_path / f"cat{suffix.upper()}"
        image.write_bytes(b"\xff\xd8")
        assert not is_tensor_file(tmp_path), suffix
        image.unlink()


def test_an_empty_folder_and_a_missing_file_hold_no_tensors(tmp_path):
    with pytest.raises(InputError, match="no tensor files"):
        read_tensors(tmp_path)
    assert not is_tensor_file(tmp_path / "absent.npy")


def test_no_model_config_or_image_is_taken_for_a_tensor(corpus, examples):
    files = [path for root in (corpus, examples) for path in root.rglob("*") if path.is_file()]
    assert [path for path in files if is_tensor_file(path) != (path.suffix in (".npz", ".npy"))] == []


@pytest.mark.parametrize("name", ["model.onnx", "image.png", "model.recipe.json"])
def test_a_model_config_or_image_is_refused_as_a_tensor(examples, name):
    with pytest.raises(InputError, match=r"not a whole tensor file|holds no tensors"):
        read_tensors(examples / name)
