import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtdebug
from tests.causes.application.helpers import (
    boxed,
    causes,
    confirmed,
    details,
    normalised,
    photo,
    planes,
    right,
    stretched,
)
from trtdebug.errors import InputError

RGB = photo()
RIGHT = right(RGB)
VALUES = np.random.default_rng(0).normal(size=(1, 6, 10, 12)).astype("f4")


@pytest.mark.parametrize(
    ("a", "b", "named"),
    [
        (RIGHT, RIGHT.astype("f2"), []),
        (RIGHT, planes(normalised(stretched(RGB[..., ::-1]))), ["channel-order"]),
        (
            RIGHT,
            stretched(RGB)[None, ..., ::-1] / np.float32(255),
            ["channel-order", "layout", "normalization"],
        ),
        (RIGHT, np.roll(RIGHT, (2, 3), (2, 3)), ["shift"]),
        (RIGHT, RIGHT[..., ::-1], ["flip"]),
        (RIGHT, planes(normalised(boxed(RGB))), ["letterbox"]),
        (planes(normalised(boxed(RGB))), planes(normalised(boxed(RGB, pad=0))), ["letterbox"]),
        (RIGHT, right(RGB[20:130, 30:180]), ["crop"]),
        (right(RGB[20:130, 30:180]), RIGHT, ["crop"]),
        (VALUES, VALUES.transpose(0, 2, 3, 1), ["layout"]),
        (VALUES, VALUES * 2 + 1, ["normalization"]),
        (VALUES, VALUES[:, :, :5], ["unexplained"]),
        (VALUES, np.where(VALUES > 2, np.nan, VALUES), ["unexplained"]),
        (VALUES * np.nan, VALUES * np.nan, ["unexplained"]),
    ],
)
def test_two_tensors(a, b, named):
    report = trtdebug.diff(a, b)
    assert causes(report) == named
    assert report.passed == (not named)


@given(st.permutations(range(4)), st.sampled_from(["f2", "f4"]))
def test_any_order_of_axes_is_found(order, dtype):
    moved = VALUES.transpose(order).astype(dtype).reshape(VALUES.shape)
    same = [axis for axis in order if axis] == [1, 2, 3]
    assert confirmed(trtdebug.diff(VALUES, moved)) == ([] if same else ["layout"])


@given(
    st.integers(0, 10**6), st.sampled_from([(10,), (1, 1000), (2, 5, 7), (1, 3, 20, 20)]), st.floats(0.02, 3)
)
def test_noise_is_never_given_a_confirmed_cause(seed, shape, size):
    a, noise = np.random.default_rng(seed).normal(size=(2, *shape)).astype("f4")
    assert confirmed(trtdebug.diff(a, a + size * noise)) == []


LAST_LAYERS = {
    "softmax": lambda z: np.exp(z) / np.exp(z).sum(axis=1, keepdims=True),
    "rare scores": lambda z: 1 / (1 + np.exp(8 - z)),
    "exp": np.exp,
    "sparse": lambda z: np.maximum(z - 2 * z.std(), 0),
    "mask": lambda z: z > 0,
}


@pytest.mark.parametrize("layer", LAST_LAYERS)
@pytest.mark.parametrize("shape", [(1, 2), (4, 10), (1, 1000, 1, 1), (1, 100, 2), (1, 3, 32, 32)])
def test_noise_before_the_last_layer_is_given_no_confirmed_cause(layer, shape):
    rng = np.random.default_rng(0)
    for size in (0.02, 0.1, 0.5, 2):
        logits, noise = rng.normal(size=(2, *shape))
        a, b = (LAST_LAYERS[layer](z).astype("f4") for z in (4 * logits, 4 * logits + size * noise))
        assert confirmed(trtdebug.diff(a, b)) == []


def test_a_fault_in_one_slot_is_no_truncation():
    batch = np.concatenate([right(photo(seed)) for seed in range(4)])
    report = trtdebug.diff(batch, np.concatenate([batch[:1, ::-1], batch[1:]]))
    assert not report.passed and "truncated" not in causes(report)


@pytest.mark.parametrize(
    ("b", "advice"),
    [
        (VALUES + 0.02 * VALUES[..., ::-1], "--precision"),
        (VALUES**2, "same input"),
        (VALUES[0], "one shape"),
        (np.where(VALUES > 2, np.nan, VALUES), "division by zero"),
    ],
)
def test_a_looser_budget_is_advised_only_where_it_helps(b, advice):
    (finding,) = trtdebug.diff(VALUES, b).findings
    assert advice in finding.fix


def test_nothing_to_compare_is_no_pass():
    with pytest.raises(InputError, match="no tensors"):
        trtdebug.diff({}, {})


def test_tolerances():
    assert not trtdebug.diff(VALUES, VALUES + 0.02).passed
    assert trtdebug.diff(VALUES, VALUES + 0.02, atol=0.03).passed
    assert trtdebug.diff(VALUES, VALUES + 0.02, precision="int8").passed
    assert not trtdebug.diff(VALUES, VALUES * 1.001, rtol=1e-5).passed


def test_files_of_other_formats(cli, tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    VALUES.tofile(tmp_path / "b.raw")
    VALUES.astype("f8").tofile(tmp_path / "wide.raw")
    np.savetxt(tmp_path / "c.txt", VALUES.reshape(-1), "%.1f")
    for a, b in (("a.npy", "b.raw"), ("b.raw", "a.npy"), ("a.npy", "c.txt"), ("c.txt", "b.raw")):
        assert cli("diff", tmp_path / a, tmp_path / b).code == 0
    assert cli("diff", tmp_path / "a.npy", tmp_path / "wide.raw", "--json").causes == ["dtype"]
    assert cli("diff", tmp_path / "a.npy", tmp_path / "absent.npy").code == 2
    assert cli("diff", tmp_path / "a.npy", tmp_path / "a.npy", "--atol", "nan").code == 2


def test_names():
    both = {"boxes": VALUES, "scores": VALUES[::-1, ::-1] ** 2}
    assert "lacks scores" in trtdebug.diff(both, {"boxes": VALUES}).findings[0].evidence
    assert not trtdebug.diff({"boxes": VALUES}, both).passed
    assert "no tensor in common" in trtdebug.diff({"a": VALUES}, {"b": VALUES}).findings[0].evidence
    assert trtdebug.diff({"/conv/out": VALUES, "b": VALUES}, {"conv_out": VALUES, "b": VALUES}).passed
    assert (
        details(trtdebug.diff(both, dict(zip(both, reversed(both.values())))), "binding-order")["holds"][
            "boxes"
        ]
        == "scores"
    )


def test_hundreds_of_layers_fit_a_screen(cli, tmp_path):
    layers = {f"layer{index}": VALUES + index / 300 for index in range(300)}
    np.savez(tmp_path / "a.npz", **layers)
    np.savez(
        tmp_path / "b.npz", **{name: x * (1.1 if int(name[5:]) >= 40 else 1) for name, x in layers.items()}
    )
    outcome = cli("diff", tmp_path / "a.npz", tmp_path / "b.npz")
    assert outcome.code == 1 and len(outcome.out.splitlines()) <= 24
    assert "layer (suspected) at layer40" in outcome.out and "times 1.1" in outcome.out
