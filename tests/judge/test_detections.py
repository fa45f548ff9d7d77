"""Lists of detections: what is no fault, and what always is."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtdebug
from scripts.variations import write_variations
from tests import detectors, graphs
from trtdebug.judge.draws import Draws
from trtdebug.judge.oracle import Expectation, Oracle
from trtdebug.judge.pairing import pair_rows
from trtdebug.judge.tensor import Tolerance
from trtdebug.model.load import load_model
from trtdebug.runners.emulated import Emulated

IMAGES = [{"image": graphs.noise(1, 3, 64, 64, seed=seed)} for seed in range(60)]


@pytest.fixture
def expectation(tmp_path):
    return Oracle(load_model(detectors.tiny(tmp_path / "m.onnx"))).expect(IMAGES[0])


def table(rows, seed=0):
    chance = np.random.default_rng(seed)
    corner, size = chance.uniform(0, 500, (rows, 2)), chance.uniform(20, 140, (rows, 2))
    scores = np.sort(chance.uniform(0.31, 0.99, rows))[::-1]
    return np.c_[corner, corner + size, scores, chance.integers(0, 80, rows)].astype(np.float32)


def without_a_graph(expected, actual, **tolerance):
    return Expectation({"y": expected}, {}, Tolerance(**tolerance), None).judge({"y": actual}, "fp16")[0]


@pytest.mark.parametrize("ending", ["rows", "indices", "ssd", "split", "topk"])
def test_rounding_raises_no_alarm(tmp_path, ending):
    model = load_model(detectors.tiny(tmp_path / "m.onnx", ending))
    # Other roundings than any that the budget has seen.
    oracle, engine = Oracle(model), Emulated(model, "fp16", weight_draw=7)
    results = [r for feeds in IMAGES for r in oracle.expect(feeds).judge(engine.run(feeds, 99, 1.5), "fp16")]
    assert [result.problem for result in results if not result.ok] == []
    assert any(result.details.get("reordered") for result in results)
    assert ending == "topk" or any(result.details.get("borderline") for result in results)
    assert max(result.budget for result in results) < 0.05


def test_any_order_passes(expectation):
    assert expectation.accepts({"rows": expectation.outputs["rows"][::-1]}, "fp16")


@pytest.mark.parametrize(
    "column, change", [(0, 2.0), (3, -2.0), (4, -0.05), (5, 1), (1, np.nan), (4, np.nan)]
)
def test_one_wrong_number_fails(expectation, column, change):
    for row in range(0, len(expectation.outputs["rows"]), 3):
        rows = expectation.outputs["rows"].copy()
        rows[row, column] += change
        assert not expectation.accepts({"rows": rows[::-1]}, "fp16"), row


def test_lost_invented_and_repeated_rows_fail(expectation):
    rows = expectation.outputs["rows"]
    wrong = [np.delete(rows, row, axis=0) for row in range(len(rows))]
    wrong += [rows[:0], rows * 0, rows[:, :5], np.r_[rows, rows[:1]], np.r_[rows, [[1, 1, 9, 9, 0.501, 0]]]]
    assert [
        place for place, actual in enumerate(wrong) if expectation.accepts({"rows": actual}, "fp16")
    ] == []
    assert not expectation.accepts({}, "fp16")


def test_a_small_fault_in_every_box_fails(expectation):
    rows = expectation.outputs["rows"] * np.float32([1.005] * 4 + [1, 1])
    assert expectation.judge({"rows": rows}, "fp16")[0].details["kind"] == "overall"


def test_the_count_decides_which_rows_are_real(tmp_path):
    expectation = Oracle(load_model(detectors.tiny(tmp_path / "m.onnx", "split"))).expect(IMAGES[0])
    actual = {name: values.copy() for name, values in expectation.outputs.items()}
    actual["boxes"][0, 150:], actual["scores"][0, 150:] = np.nan, 7
    assert expectation.accepts(actual, "fp16")
    for count in (actual["num_dets"] - 1, actual["num_dets"] + 1, np.array([999])):
        assert not expectation.accepts({**actual, "num_dets": count}, "fp16")
    actual["classes"][0, 2] += 1
    assert [result.name for result in expectation.judge(actual, "fp16") if not result.ok] == ["classes"]


def test_an_empty_list_takes_no_box(tmp_path):
    expectation = Oracle(load_model(detectors.tiny(tmp_path / "m.onnx", least=0.9999))).expect(IMAGES[0])
    assert expectation.accepts({"rows": table(0)}, "fp16")
    assert not expectation.accepts({"rows": table(1)}, "fp16")


def test_one_wrong_box_among_thousands_fails():
    rows = table(5000)
    shuffled = np.random.default_rng(0).permutation(rows)
    assert without_a_graph(rows, shuffled).ok
    shuffled[1234, 2] += 30
    assert without_a_graph(rows, shuffled).problem.startswith("1 of 5000 rows off")


def test_without_a_graph_only_likely_thresholds_excuse_a_row():
    rows = table(8)
    for score, excused in ((0.2503, True), (0.277, False), (0.9001, False)):
        assert without_a_graph(np.r_[rows, np.float32([[0, 0, 9, 9, score, 99]])], rows).ok == excused
    best = np.float32([[0, 0, 100, 100, 0.93, 99]])
    for height, excused in ((44.9, True), (62, False)):
        rival = np.float32([[0, 0, 100, height, 0.72, 99]])
        assert without_a_graph(np.r_[best, rival, rows], np.r_[best, rows]).ok == excused


def test_a_class_is_not_taken_for_the_score_beside_percentages():
    rows = table(20) * np.float32([1, 1, 1, 1, 100, 0])
    rows[::2, 5] = 1
    expectation = Expectation({"y": rows}, {}, Tolerance(), None, selected=["y"])
    wrong = rows.copy()
    wrong[1, 0] += 50
    assert expectation.accepts({"y": rows}, "fp16") and not expectation.accepts({"y": wrong}, "fp16")


def test_a_tolerance_holds_in_any_order():
    rows = table(20)
    moved = rows[::-1] + np.float32([0.5, 0, 0, 0, 0, 0])
    assert without_a_graph(rows, moved, atol=0.6).ok and not without_a_graph(rows, moved, atol=0.4).ok


def test_top_classes_may_trade_places_only_on_a_tie(tmp_path):
    text = """(float[1, 32] x) => (float[1, 5] values, int64[1, 5] indices) {
        logits = MatMul(x, w)
        values, indices = TopK(logits, five)
    }"""
    weights = np.repeat(graphs.noise(32, 50), 2, axis=1) + graphs.noise(32, 100, seed=1) * 0.01
    model = load_model(graphs.save(tmp_path / "m.onnx", text, w=weights, five=[5]))
    oracle, engine = Oracle(model), Emulated(model, "fp16", weight_draw=7)
    for seed in range(40):
        expectation = oracle.expect({"x": graphs.noise(1, 32, seed=seed)})
        assert expectation.accepts(engine.run(expectation.feeds, 99), "fp16")
    right = expectation.outputs
    assert not expectation.accepts({name: values[:, ::-1] for name, values in right.items()}, "fp16")
    assert not expectation.accepts({**right, "indices": right["indices"][:, ::-1]}, "fp16")


def test_any_of_the_tied_last_rows_will_do(tmp_path):
    oracle = Oracle(load_model(detectors.tiny(tmp_path / "m.onnx", "topk")))
    expectation = oracle.expect({"image": np.zeros((1, 3, 64, 64), np.float32)})
    rows = expectation.outputs["top"].copy()
    rows[0, -1, :4] = [48, 48, 72, 72]
    assert expectation.accepts({"top": rows}, "fp16")
    rows[0, -1, 4] *= 2
    assert not expectation.accepts({"top": rows}, "fp16")


def test_a_recording_knows_the_thresholds(tmp_path):
    detectors.tiny(tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.concatenate([feeds["image"] for feeds in IMAGES[:30]]))
    keys = 'model = "m.onnx"\ninputs = "x.npy"\nbackend = "emulated"\nprecision = "bf16"\nrecording = "r"'
    (tmp_path / "t.toml").write_text(f"[[check]]\n{keys}\n")
    trtdebug.validate(tmp_path / "t.toml", record=True)
    report = trtdebug.validate(tmp_path / "t.toml")
    assert report.passed and report.data["agreement"]["boxes"]["least"] < 1


def test_real_detectors_pass_in_fp16(corpus, tmp_path):
    faces = write_variations([corpus / "images/astronaut.jpg"], tmp_path / "faces", 8)
    model = detectors.yunet(corpus / "onnx/yunet_s_dynamic.onnx", tmp_path / "yunet.onnx")
    options = {"precision": "fp16", "backend": "emulated"}
    report = trtdebug.compare(model, faces, preprocess="raw", color="bgr", **options)
    assert report.passed and report.data["agreement"]["boxes"]["mean"] == 1

    ssd, code = corpus / "caffe/wechat_detect.prototxt", corpus / "images/qr_code.png"
    report = trtdebug.compare(ssd, code, preprocess="unit", **options)
    [box] = report.boxes["candidate"]
    assert report.passed and box.index == 1 and 100 < box.x2 - box.x1 < 400


def test_any_anchor_with_a_saturated_score_may_win():
    def rows(*corners):
        return {"y": np.float32([[*corners, 1, 3]])}

    # The draws show one rival. The candidate has a third, or one of the two with a fault.
    right, rival = rows(100, 100, 300, 300), rows(92, 107, 305, 294)
    recorded = {"fp16": Draws([rival], witnesses=[rival])}
    expectation = Expectation(right, {}, Tolerance(), None, selected=["y"], recorded=recorded)
    assert expectation.accepts(rival, "fp16") and expectation.accepts(rows(109, 95, 293, 304), "fp16")
    for wrong in (rows(100, 100, 310, 300), rows(109, 109, 309, 309), rows(120, 95, 293, 304)):
        assert not expectation.accepts(wrong, "fp16")


@given(st.integers(0, 200), st.integers(0, 1000))
def test_pairing_undoes_a_shuffle(length, seed):
    chance, rows = np.random.default_rng(seed), table(length, seed).astype(float)
    order = chance.permutation(length)
    moved = rows[order] + chance.uniform(-0.1, 0.1, rows.shape) * [1, 1, 1, 1, 0.01, 0]
    mine, theirs = pair_rows(rows, moved, np.array([0.2] * 4 + [0.002, 0]))
    assert len(mine) == length and (order[theirs] == mine).all()
