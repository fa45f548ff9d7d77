"""Outputs whose length depends on the data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtdebug
from tests import graphs, selections
from trtdebug.judge.alignment import align_rows
from trtdebug.judge.entries import CANNOT_TELL
from trtdebug.judge.oracle import Expectation, Oracle
from trtdebug.judge.tensor import Tolerance
from trtdebug.model.load import load_model
from trtdebug.runners.emulated import Emulated

IMAGES = [{"image": graphs.noise(1, 3, 48, 48, seed=seed)} for seed in range(4)]
FORECAST = {"backend": "emulated", "precision": "fp16"}


def expect(folder, kind, **options):
    return Oracle(load_model(selections.save(folder / "m.onnx", kind, **options))).expect(IMAGES[0])


def problems(expectation, **actual):
    return [result.problem for result in expectation.judge(actual, "fp16") if not result.ok]


@pytest.mark.parametrize("kind", selections.KINDS)
def test_rounding_raises_no_alarm(tmp_path, kind):
    model = load_model(selections.save(tmp_path / "m.onnx", kind))
    # Other roundings than any that the budget has seen.
    oracle, engine = Oracle(model), Emulated(model, "fp16", weight_draw=7)
    results = [r for feeds in IMAGES for r in oracle.expect(feeds).judge(engine.run(feeds, 99, 1.5), "fp16")]
    assert [result.problem for result in results if not result.ok] == []
    assert kind == "top" or any(result.details.get("borderline") for result in results)


@pytest.mark.parametrize("kind", ["transposed", "scores", "values", "features"])
def test_lost_repeated_changed_and_shuffled_entries_fail(tmp_path, kind):
    expectation = expect(tmp_path, kind)
    [(name, right)] = expectation.outputs.items()
    changed, broken = right.copy(), right.astype(np.float32)
    changed[100] += 1
    broken[100] = np.nan
    [lost] = problems(expectation, **{name: np.delete(right, 100, axis=0)})
    assert f": 1 of {len(right)} entries missing" in lost and CANNOT_TELL not in lost
    repeated = np.insert(right, 100, right[100], axis=0)
    for wrong in (repeated, changed, broken[1:], right[::-1], right[:0], right[:-1] * 2, right[None]):
        assert problems(expectation, **{name: wrong})


def test_the_shared_entries_are_held_to_the_budget(tmp_path):
    expectation = expect(tmp_path, "indexed")
    index, scores = expectation.outputs.values()
    kept = scores > scores.min()
    assert not problems(expectation, index=index[kept], scores=scores[kept])
    assert problems(expectation, index=index[kept], scores=scores[kept] * 1.005) == ["over budget"]
    assert problems(expectation, index=index[kept], scores=scores)


def test_a_count_must_be_that_of_the_list(tmp_path):
    expectation = expect(tmp_path, "summed")
    scores, number, _ = expectation.outputs.values()
    kept = scores[scores > scores.min()]
    right = {"scores": kept, "number": number - 1, "total": kept.sum(keepdims=True)}
    assert not problems(expectation, **right)
    assert problems(expectation, **{**right, "number": number})
    assert problems(expectation, **{**right, "total": right["total"] * 1.1})


def test_the_only_entry_may_tip_and_an_empty_list_takes_no_other(tmp_path):
    best = expect(tmp_path, "scores").outputs["scores"].max(keepdims=True)
    assert not problems(expect(tmp_path, "scores", least=best[0] - 1e-5), scores=best[:0])
    empty = expect(tmp_path, "scores", least=best[0] + 1e-5)
    assert not problems(empty, scores=best)
    assert problems(empty, scores=best / 2)


def test_without_an_emulation_the_report_says_that_it_cannot_tell():
    places = np.arange(20).reshape(2, 10)
    expectation = Expectation({"places": places}, {}, Tolerance(), None, selected=["places"])
    [problem] = problems(expectation, places=places[:, 1:])
    assert CANNOT_TELL in problem


def test_where_two_lengths_vary_the_report_says_that_it_cannot_tell(tmp_path):
    text = """(float[1, 4] x) => (float[?, ?] y) {
        high = Greater(x, least)
        flat_high = Reshape(high, flat)
        row = Compress<axis=1>(x, flat_high)
        column = Transpose(row)
        y = MatMul(column, row)
    }"""
    model = graphs.save(tmp_path / "m.onnx", text, least=0.5, flat=[-1])
    [finding] = trtdebug.compare(model, np.float32([[0.50001, 1.1, 2.1, 0]]), **FORECAST).findings
    assert finding.certainty == "suspected" and CANNOT_TELL in finding.evidence


@pytest.mark.parametrize("options", [{}, {"layers": True}, {"atol": 0.01}])
def test_a_forecast_passes(tmp_path, options):
    report = trtdebug.compare(selections.save(tmp_path / "m.onnx", "columns"), IMAGES, **FORECAST, **options)
    assert report.passed and report.data["task"] is None, report


def test_a_recording_knows_which_entries_tip(tmp_path):
    selections.save(tmp_path / "m.onnx", "nonzero")
    np.save(tmp_path / "x.npy", np.concatenate([feeds["image"] for feeds in IMAGES]))
    keys = 'model = "m.onnx"\ninputs = "x.npy"\nbackend = "emulated"\nprecision = "fp16"\nrecording = "r"'
    (tmp_path / "t.toml").write_text(f"[[check]]\n{keys}\n")
    trtdebug.validate(tmp_path / "t.toml", record=True)
    report = trtdebug.validate(tmp_path / "t.toml")
    assert report.passed and any(result.details.get("borderline") for result in report.data["worst"])


@given(st.integers(0, 200), st.integers(0, 1000))
def test_alignment_finds_the_shared_rows(length, seed):
    chance = np.random.default_rng(seed)
    rows = chance.permutation(length)[:, None].astype(float)
    in_a, in_b = chance.random((2, length)) > 0.02
    mine, theirs = align_rows(rows[in_a], rows[in_b] + 0.1, np.array([0.4]))
    assert rows[in_a][mine].tolist() == rows[in_b][theirs].tolist() == rows[in_a & in_b].tolist()
