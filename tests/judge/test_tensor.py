import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import noise
from trtdebug.errors import InputError
from trtdebug.judge.metrics import relative_error
from trtdebug.judge.tensor import Tolerance, judge_tensor


def rounded(values, size=5e-4, seed=0):
    return values * (1 + size * noise(*values.shape, seed=100 + seed))


def judge(expected, actual, size=5e-4, **more):
    return judge_tensor(
        "y", expected, actual, "fp16", [rounded(expected, size, seed) for seed in range(1, 5)], **more
    )


@given(st.integers(-30, 30), st.integers(0, 99))
def test_the_error_does_not_depend_on_the_scale(power, seed):
    expected, actual = noise(300, seed=seed), noise(300, seed=seed + 1)
    scale, plain = np.float32(10.0**power), np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert relative_error(
        np.abs(expected) * scale, (np.abs(expected) + actual - expected) * scale
    ) == pytest.approx(plain, rel=1e-3)


@given(st.integers(0, 999))
def test_rounding_passes_and_one_wrong_value_does_not(seed):
    expected = noise(1, 1000, seed=seed)
    actual = rounded(expected, 1e-3, seed + 9)
    assert judge(expected, actual).ok
    actual[0, seed] += 0.1
    assert not judge(expected, actual).ok


def test_a_wrong_score_shows_beside_boxes_in_pixels():
    head = np.concatenate([np.abs(noise(1, 4, 8400)) * 300, np.abs(noise(1, 80, 8400)) * 0.01], axis=1)
    actual = rounded(head)
    assert judge(head, actual).ok
    actual[0, 30, 5000] = 0.5
    assert judge(head, actual).details["worst"] == [0, 30, 5000]


@pytest.mark.parametrize(
    ("actual", "kind"),
    [
        (None, "missing"),
        (np.ones(5, np.float32), "shape"),
        (np.array([1, np.nan, 1, 1], np.float32), "not-finite"),
    ],
)
def test_nothing_passes_by_default(actual, kind):
    for tolerance in (None, Tolerance(atol=1e9)):
        assert judge(np.ones(4, np.float32), actual, tolerance=tolerance).details["kind"] == kind


def test_nan_on_both_sides_fails():
    values = np.array([1, np.nan], np.float32)
    assert not judge(values, values).ok


def test_a_mask_neither_fails_nor_hides_a_fault():
    expected = np.concatenate([noise(50), [-3.4e38, -np.inf]]).astype(np.float32)
    actual = np.concatenate([expected[:50], [-65504, -np.inf]]).astype(np.float32)
    assert judge_tensor("y", expected, actual, "fp16", [expected]).ok
    actual[3] += 1
    assert not judge_tensor("y", expected, actual, "fp16", [expected]).ok


def test_rounding_beyond_the_ceiling_fails_unless_it_only_moves_tiny_probabilities():
    expected = noise(500)
    assert judge(expected, rounded(expected, 0.1), size=0.1).details["kind"] == "rounding"
    faint = np.abs(expected) * 1e-4
    assert judge(faint, rounded(faint, 0.1), size=0.1).ok


def test_classes_may_differ_only_at_ties():
    expected, tipped = np.array([3, 7, 1]), np.array([3, 8, 1])
    assert judge_tensor("y", expected, tipped, "fp16", [expected], [tipped]).ok
    assert not judge_tensor("y", expected, np.array([4, 7, 1]), "fp16", [expected], [tipped]).ok


def test_a_given_tolerance_replaces_the_budget():
    expected = np.ones(9, np.float32)
    assert judge(expected, expected + 0.2, tolerance=Tolerance(0.1, 0.11)).ok
    assert not judge(expected, expected + 1e-6, tolerance=Tolerance(rtol=0)).ok


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1, "1"])
def test_a_senseless_tolerance_is_refused(value):
    with pytest.raises(InputError, match="--atol"):
        Tolerance(atol=value)


def flipped(mask, share, seed):
    return np.where(np.random.default_rng(seed).random(mask.shape) < share, (mask + 1) % 5, mask)


def test_a_mask_that_rounding_scrambles_is_a_finding():
    mask = np.random.default_rng(0).integers(0, 5, (1, 64, 64))
    for share, kind in ((0.02, None), (0.5, "rounding")):
        draws = [flipped(mask, share, seed) for seed in range(4)]
        assert judge_tensor("y", mask, draws[0], "fp16", draws, draws).details.get("kind") == kind


def test_coarse_draws_excuse_no_mask_beyond_the_ceiling():
    mask = np.random.default_rng(0).integers(0, 5, (1, 64, 64))
    fine, coarse = [flipped(mask, 0.01, 1)], [flipped(mask, 0.5, 2)]
    assert judge_tensor("y", mask, flipped(mask, 0.12, 2), "int8", fine, coarse).details["kind"] == "overall"


def test_a_picture_that_is_off_by_one_and_a_tied_class_pass():
    picture = np.random.default_rng(0).integers(50, 200, (3, 32, 32)).astype(np.uint8)
    draws = [picture + (noise(3, 32, 32, seed=seed) > 0).astype(np.uint8) for seed in range(4)]
    assert judge_tensor("y", picture, draws[0], "fp16", draws, draws).ok
    assert judge_tensor("y", np.array([3]), np.array([700]), "fp16", [np.array([3])], [np.array([700])]).ok


def test_without_a_model_only_a_few_pixels_on_edges_may_change_class():
    rows, columns = np.mgrid[:96, :96]
    mask = ((rows - 40) ** 2 + (columns - 50) ** 2 < 30**2).astype(np.int64)[None]
    on_edge, inside = mask.copy(), mask.copy()
    on_edge[0, 40, 80], inside[0, 40, 50] = 1, 0
    assert judge_tensor("y", mask, on_edge, "fp16").ok
    assert not judge_tensor("y", mask, on_edge, "fp32").ok
    assert not judge_tensor("y", mask, inside, "fp16").ok
    assert not judge_tensor("y", mask, np.roll(mask, 1, axis=2), "fp16").ok
