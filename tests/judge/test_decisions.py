"""Recognising a task, and the agreement on it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import trtdebug
from tests import detectors, graphs
from tests.graphs import noise
from trtdebug.judge.oracle import Expectation, Oracle
from trtdebug.judge.task import Hints
from trtdebug.judge.tensor import Tolerance
from trtdebug.model.load import load_model
from trtdebug.report import Report
from trtdebug.runners.emulated import Emulated

FEEDS = {"image": np.zeros((1, 3, 64, 96), np.float32)}


def expect(task=None, **outputs):
    return Expectation(outputs, FEEDS, Tolerance(), None, Hints(task))


def shown(expectation):
    report = Report("compare", "")
    expectation.task.show(expectation.outputs, "reference", report)
    return report


def head(objectness=False, classes=3, extra=0):
    """One object of class 2, seen by two anchors, centred on (50, 30)."""
    chance = np.random.default_rng(0)
    rows = np.c_[chance.uniform(5, 60, (200, 4)), chance.uniform(0, 0.001, (200, objectness + classes))]
    rows[:, 5:] += 0.3 * objectness
    rows[[7, 8], :4], rows[[7, 8], -1] = [50, 30, 20, 10], [0.9, 0.8]
    rows[[7, 8], 4] += 0.99 * objectness
    return np.c_[rows, noise(200, extra)][None].astype(np.float32)


@pytest.mark.parametrize(
    "outputs",
    [
        {"y": head()},
        {"y": head().transpose(0, 2, 1)},
        {"y": head(objectness=True)},
        {"y": head(extra=32).transpose(0, 2, 1), "protos": noise(1, 32, 16, 24)},
        {"y": head() / np.float32([96, 64, 96, 64, 1, 1, 1])},
        {"a": head()[..., :4], "b": head()[..., 4:]},
        {"boxes": head()[:, :, None, :4], "confs": head()[..., 4:]},
        {"y": np.float32([[[40, 25, 60, 35, 0.9, 2], [0] * 6]])},
        {"y": np.float32([[2, 0.9, 40, 25, 60, 35]])},
        {"y": np.float32([[0, 40, 25, 60, 35, 2, 0.9]])},
        {"y": np.float32([[[[0, 2, 0.9, 40 / 96, 25 / 64, 60 / 96, 35 / 64], [-1, 0, 0, 0, 0, 0, 0]]]])},
        {"dets": np.float32([[[40, 25, 60, 35, 0.9], [0] * 5]]), "labels": np.array([[2, -1]])},
        {
            "detection_boxes": np.float32([[[25 / 64, 40 / 96, 35 / 64, 60 / 96], [1, 1, 1, 1]]]),
            "detection_scores": np.float32([[0.9, 0.3]]),
            "detection_classes": np.float32([[2, 1]]),
            "num_detections": np.float32([1]),
        },
    ],
)
def test_each_kind_of_detector_gives_the_same_box(outputs):
    expectation = expect(**outputs)
    [box] = shown(expectation).boxes["reference"]
    assert [box.x1, box.y1, box.x2, box.y2, box.index] == pytest.approx([40, 25, 60, 35, 2], abs=1e-3)
    assert box.score == pytest.approx(0.9, abs=0.02)
    assert expectation.task.agreement(outputs, outputs)["boxes"] == [1]
    assert expectation.task.agreement(outputs, {})["boxes"] == [0]


def test_a_raw_head_keeps_its_order_and_every_anchor_counts():
    expectation, wrong = expect(y=head()), head()
    wrong[0, 100, 0] += 5
    assert not expectation.accepts({"y": wrong}, "fp16")
    assert not expectation.accepts({"y": head()[:, ::-1]}, "fp16")


@pytest.mark.parametrize(
    ("outputs", "task"),
    [
        ({"y": noise(1, 1000)}, "classify"),
        ({"y": noise(2, 10)}, "classify"),
        ({"logits": noise(1, 512)}, "classify"),
        ({"y": np.maximum(noise(1, 512), 0)}, "embed"),
        ({"last_hidden_state": noise(1, 9, 384)}, "embed"),
        ({"y": noise(1, 21, 64, 96)}, "segment"),
        ({"y": noise(1, 16, 24, 21)}, "segment"),
        ({"y": (noise(1, 64, 96) > 0).astype(np.int64)}, "segment"),
        ({"mask": noise(1, 1, 64, 96)}, "segment"),
        ({"y": noise(1, 3, 128, 192)}, None),
        ({"y": noise(1, 1, 64, 96)}, None),
        ({"y": np.maximum(noise(1, 64, 16, 24), 0)}, None),
        ({"y": noise(1, 100, 20)}, None),
    ],
)
def test_tasks_are_recognised(outputs, task):
    found = expect(**outputs).task
    assert (found and found.name) == task


def test_a_stated_task_overrides_the_guess_and_must_fit():
    assert expect("embed", y=noise(1, 1000)).task.name == "embed"
    assert shown(expect("segment", y=noise(1, 3, 64, 96))).masks["reference"].shape == (64, 96)
    assert expect("none", y=noise(1, 1000)).task is None
    with pytest.raises(trtdebug.InputError, match="none of the outputs"):
        expect("detect", y=noise(1, 1000))


def test_only_sure_class_scores_fail_for_their_top_class():
    """Coordinates are no logits: which of two is larger decides nothing."""
    right, rounded = np.float32([[300.5, 300, 20, 30]]), np.float32([[300, 300.5, 20, 30]])
    assert expect(y=right).accepts({"y": rounded}, "fp16")
    assert not expect("classify", y=right).accepts({"y": rounded}, "fp16")


def test_agreement_is_measured():
    mask = np.zeros((1, 64, 96), np.int32)
    mask[:, :32] = 1
    measures = expect(y=mask).task.agreement({"y": mask}, {"y": np.roll(mask, 16, axis=1)})
    assert measures == {"mask_iou": pytest.approx([1 / 3]), "pixels": [0.5]}
    vectors = -np.eye(2, 128, dtype=np.float32)
    turned = {"y": vectors + np.float32([[0], [1]]) * vectors[::-1]}
    assert expect(y=vectors).task.agreement({"y": vectors}, turned)["cosine"] == pytest.approx([1, 0.5**0.5])


@given(
    st.lists(array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=8), min_size=1, max_size=3),
    st.sampled_from([np.abs, np.sign, np.tanh, np.zeros_like, lambda x: x > 0, lambda x: x * np.inf]),
    st.booleans(),
)
@pytest.mark.parametrize("seed", range(5))
def test_no_guess_fails_equal_outputs(seed, shapes, change, selected):
    outputs = {
        f"y{i}": np.asarray(change(np.asarray(noise(*shape, seed=seed)))) for i, shape in enumerate(shapes)
    }
    expectation = Expectation(outputs, FEEDS, Tolerance(), None, selected=list(outputs) * selected)
    assert expectation.accepts(outputs, "fp16")
    if expectation.task:
        expectation.task.agreement(outputs, outputs)
        shown(expectation)


@pytest.mark.parametrize(
    ("output", "nodes"),
    [
        ("int64", "y = ArgMax<axis=1>(logits)"),
        ("float", "classes = ArgMax<axis=1>(logits)\ny = Cast<to=1>(classes)"),
        (
            "uint8",
            """best = ReduceMax<axes=[1]>(logits)
            high = Greater(best, least)
            ones = Cast<to=1>(high)
            white = Mul(ones, full)
            y = Cast<to=2>(white)""",
        ),
    ],
)
def test_ties_in_a_mask_pass_and_a_wrong_patch_fails(tmp_path, output, nodes):
    text = f"""(float[1, 3, 64, 96] image) => ({output}[1, 1, 62, 94] y) {{
        logits = Conv(image, kernel)
        {nodes}
    }}"""
    weights = {"kernel": noise(9, 3, 3, 3), "least": 6.0, "full": 255.0}
    model = load_model(graphs.save(tmp_path / "m.onnx", text, **weights))
    oracle, engine = Oracle(model, hints=Hints("segment")), Emulated(model, "fp16")
    for seed in range(10):
        expectation = oracle.expect({"image": noise(1, 3, 64, 96, seed=seed)})
        actual = engine.run(expectation.feeds, 99)
        assert expectation.accepts(actual, "fp16")
    assert expectation.task.agreement(expectation.outputs, actual)["mask_iou"] > 0.99
    actual["y"][0, 0, :5, :5] = 0
    assert not expectation.accepts(actual, "fp16")


def test_run_and_compare_print_boxes(cli, tmp_path, examples):
    model, image = detectors.tiny(tmp_path / "m.onnx", "head"), examples / "image.png"
    (tmp_path / "names.txt").write_text("ant\nbee\ncow\n")
    flags = ["--backend", "emulated", "--preprocess", "imagenet", "--labels", tmp_path / "names.txt"]
    assert "detections: " in cli("run", model, image, image, *flags).out
    document = cli("compare", model, image, *flags, "--json").json
    assert document["task"] == "detect" and document["boxes"]["candidate"][0]["label"] in (
        "ant",
        "bee",
        "cow",
    )
    assert "boxes paired 100" in cli("compare", model, image, *flags).out
