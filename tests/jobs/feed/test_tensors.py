import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.preprocess.helpers import save_noise, spec
from trtdebug.errors import InputError
from trtdebug.jobs.samples import FeedOptions, open_samples
from trtdebug.tensors.sample import Frame
from trtdebug.tensors.write import write_dump

IMAGE = spec(1, 3, 8, 10)
PAIR = [spec("batch", "length", name=name, dtype="int64") for name in ("ids", "mask")]


def values(*shape, dtype="float32"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def opened(inputs, specs=(IMAGE,), **options):
    return open_samples(inputs, specs, FeedOptions(**options))


@pytest.fixture(params=["memory", "file"])
def given(request, tmp_path):
    """Hands an array over in memory, or as a .npy file."""

    def hand_over(array):
        np.save(tmp_path / "a.npy", array)
        return [array if request.param == "memory" else tmp_path / "a.npy"]

    return hand_over


def test_a_tensor_is_used_as_it_is(given):
    samples = opened(given(np.asfortranarray(values(1, 3, 8, 10))), preprocess="imagenet")
    tensor = samples[0].tensors["x"]
    assert np.array_equal(tensor, values(1, 3, 8, 10)) and tensor.flags.c_contiguous
    assert samples.recipe is None and not samples.guessed and "--preprocess had no effect" in samples.notes[0]


@pytest.mark.parametrize(
    "dtype, wanted", [("float64", "float32"), ("float32", "float16"), ("float32", "int32")]
)
def test_a_harmless_conversion_is_noted(given, dtype, wanted):
    samples = opened(given(values(1, 4, dtype=dtype)), [spec(1, 4, dtype=wanted)])
    assert samples[0].tensors["x"].dtype == wanted and f"converted to {wanted}" in samples.notes[0]


@pytest.mark.parametrize(
    "value, wanted",
    [(0.5, "int64"), (np.nan, "int32"), (-1, "uint8"), (2**40, "int32"), (1e6, "float16"), (2, "bool"),
     (2**24 + 1, "float32")],
)  # fmt: skip
def test_a_lossy_conversion_is_refused(given, value, wanted):
    with pytest.raises(InputError, match="which input x"):
        opened(given(np.full((1, 2), value)), [spec(1, 2, dtype=wanted)])


@pytest.mark.parametrize(
    "shape, fix", [((1, 8, 10, 3), "x.transpose(0, 3, 1, 2)"), ((1, 3, 9, 9), "give an image"), ((), "image")]
)
def test_a_wrong_shape_is_refused(given, shape, fix):
    with pytest.raises(InputError, match="does not fit input x") as caught:
        opened(given(np.zeros(shape, np.float32)))
    assert fix in caught.value.fix


def test_no_rows_are_no_samples(given):
    with pytest.raises(InputError):
        opened(given(values(0, 4)), [spec("n", 4)])


def test_a_missing_batch_axis_is_added(given):
    assert opened(given(values(3, 8, 10)))[0].tensors["x"].shape == (1, 3, 8, 10)


def test_a_stack_is_cut_into_the_models_batches(given):
    samples = opened(given(values(5, 3, 8, 10)), [spec(2, 3, 8, 10)])
    assert [sample.count for sample in samples] == [2, 2, 1]
    assert np.array_equal(samples[2].tensors["x"], values(5, 3, 8, 10)[[4, 4]])


def test_stacks_of_unequal_length_are_not_paired_by_repeating_rows(tmp_path):
    stacks = {"a": values(7, 3, 8, 10), "b": values(8, 3, 8, 10)}
    np.savez(tmp_path / "both.npz", **stacks)
    with pytest.raises(InputError, match="does not fit"):
        opened([tmp_path / "both.npz"], [spec(4, 3, 8, 10, name=name) for name in stacks])


def test_rows_are_regrouped_only_where_they_surely_are_a_batch(given):
    assert [sample.count for sample in opened(given(values(5, 4)), [spec("n", 4)], batch=4)] == [4, 1]
    assert [sample.count for sample in opened(given(values(5, 4)), [spec("n", 4)])] == [5]
    for shape, wanted in [((5, 4), (4, 4)), ((1, 8, 10), (3, 8, 10))]:
        with pytest.raises(InputError, match="does not fit"):
            opened(given(values(*shape)), [spec(*wanted)])


def test_dicts_are_samples():
    frames = [dict.fromkeys(("mask", "ids"), values(1, length, dtype="int64")) for length in (4, 6, 4)]
    samples = opened(frames, PAIR)
    assert len(samples) == 3 and [shapes["ids"] for shapes in samples.shapes()] == [(1, 4), (1, 6)]


@pytest.mark.parametrize(
    "inputs, message",
    [
        ([values(1, 4)], "not clear which input"),
        ([{"ids": values(1, 4)}], "no data was given for input mask"),
        ([{"id": values(1, 4)}], "no input called id"),
        ([{"ids": values(1, 4), "mask": values(2, 4)}], "share the axis batch"),
        ([object()], "neither a file nor an array"),
    ],
)
def test_arrays_that_do_not_match_the_inputs(inputs, message):
    with pytest.raises(InputError, match=message):
        opened(inputs, PAIR)


def test_files_for_several_inputs(tmp_path):
    ids, mask = values(1, 4, dtype="int64"), np.ones((1, 4), np.int64)
    np.savez(tmp_path / "both.npz", mask=mask, ids=ids, logits=values(1, 2))
    (tmp_path / "test_data_set_0").mkdir()
    for place, (name, array) in enumerate([("ids", ids), ("mask", mask)]):
        np.save(tmp_path / f"{name}.npy", array)
        onnx.save_tensor(
            numpy_helper.from_array(array), str(tmp_path / "test_data_set_0" / f"input_{place}.pb")
        )
    for inputs in (
        [tmp_path / "both.npz"],
        [tmp_path / "test_data_set_0"],
        [tmp_path / "mask.npy", tmp_path / "ids.npy"],
        [f"mask={tmp_path / 'both.npz'}", f"ids={tmp_path / 'ids.npy'}"],
    ):
        (sample,) = opened(inputs, PAIR)
        assert np.array_equal(sample.tensors["ids"], ids) and np.array_equal(sample.tensors["mask"], mask)


def test_a_folder_of_tensors(tmp_path):
    for number in (10, 2):
        np.save(tmp_path / f"frame{number}.npy", np.full((1, 3, 8, 10), number, np.float32))
    samples = opened([tmp_path])
    assert [sample.tensors["x"].max() for sample in samples] == [2, 10] and len(samples.files) == 2


@pytest.mark.parametrize(
    "name, format", [("out", "npy"), ("out", "raw"), ("out", "trtexec"), ("in.json", "polygraphy")]
)
def test_a_dump_reads_back(tmp_path, name, format):
    inputs = [values(1, 3, 8, 10) + number for number in range(2)]
    frames = [
        Frame(f"{n}.png", {"x": x}, {} if "." in name else {"y": values(1, 2)}) for n, x in enumerate(inputs)
    ]
    write_dump(tmp_path / name, frames, format)
    assert np.array_equal([sample.tensors["x"] for sample in opened([tmp_path / name])], inputs)


def test_images_and_tensors_follow_each_other(tmp_path):
    samples = opened([values(1, 3, 8, 10), save_noise(tmp_path / "a.png")])
    assert [sample.name for sample in samples] == ["an array", "a.png"]
