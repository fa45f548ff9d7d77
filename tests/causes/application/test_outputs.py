"""diagnose --app-output, alone and with the input."""

import json

import numpy as np
import pytest

import trtdebug
from tests.causes.application.helpers import (
    STRETCH,
    boxed,
    causes,
    classifier,
    confirmed,
    details,
    normalised,
    photo,
    planes,
    right,
    run,
    stretched,
)
from trtdebug.causes.application.outputs import output_findings
from trtdebug.judge.oracle import Oracle
from trtdebug.model.load import ModelOptions, load_model
from trtdebug.runners.emulated import Emulated

RGB = photo()
RIGHT = right(RGB)
HWC = RIGHT.transpose(0, 2, 3, 1).reshape(RIGHT.shape)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    return classifier(tmp_path_factory.mktemp("maps") / "net.onnx", maps=True)


@pytest.mark.parametrize(
    ("tensor", "named"),
    [
        (RIGHT[:, ::-1], ["channel-order"]),
        (planes(stretched(RGB).astype("f4")), ["normalization"]),
        (planes(normalised(boxed(RGB, pad=0))), ["letterbox"]),
        (right(RGB[::-1]), ["flip"]),
        (
            (stretched(RGB)[..., ::-1] / np.float32(255)).reshape(RIGHT.shape),
            ["channel-order", "layout", "normalization"],
        ),
    ],
)
def test_replay_finds_the_fault_in_the_input(model, image, tensor, named):
    outputs = run(model, np.ascontiguousarray(tensor))["scores"].astype("f2")
    report = trtdebug.diagnose(model, image, app_output=outputs, **STRETCH)
    assert confirmed(report) == causes(report) == named
    assert all(
        finding.where == "input" and "python" in finding.details["code"] for finding in report.findings
    )


def test_a_healthy_fp16_engine_passes_with_no_flag(model, image, tmp_path):
    outputs = Emulated(load_model(model, ModelOptions()), "fp16").run({"input": RIGHT}, 5)
    assert trtdebug.diagnose(model, image, app_output=outputs, **STRETCH).passed
    assert not trtdebug.diagnose(model, image, app_output=outputs, precision="fp32", **STRETCH).passed
    np.savetxt(tmp_path / "scores.txt", outputs["scores"], "%.1f")
    assert trtdebug.diagnose(model, image, app_output=tmp_path / "scores.txt", **STRETCH).passed


def test_an_engine_fault_is_not_blamed_on_the_application(model, image):
    scores = run(model, RIGHT)["scores"]
    wrong = scores + np.random.default_rng(0).normal(0, 0.2 * scores.std(), scores.shape).astype("f4")
    report = trtdebug.diagnose(model, image, app_output=wrong, **STRETCH)
    assert causes(report) == ["unexplained"] and "layout" in details(report, "unexplained")["ruled_out"]
    assert causes(trtdebug.diagnose(model, image, app_output=wrong, preprocess="keras-torch")) == [
        "unexplained"
    ]
    report = trtdebug.diagnose(model, image, app_input=RIGHT, app_output=wrong, **STRETCH)
    assert (causes(report), report.data["side"]) == (["unexplained"], "after the dump")


@pytest.mark.parametrize(("gain", "certainty"), [(0, "confirmed"), (3e-5, "suspected")])
def test_a_tiny_input_cannot_be_told_from_an_empty_one(model, image, gain, certainty):
    report = trtdebug.diagnose(model, image, app_output=run(model, RIGHT * gain), **STRETCH)
    assert [(f.cause, f.certainty) for f in report.findings] == [("stale-buffer", certainty)]


def test_gray_that_is_rounded_another_way_is_no_fault(corpus, image):
    model, gray = corpus / "onnx/super_resolution.onnx", np.floor(photo() @ [0.299, 0.587, 0.114] + 0.45)
    tensor = stretched(gray.astype("u1"), (224, 224))[None, None] / np.float32(255)
    report = trtdebug.diagnose(
        model, image, app_output=run(model, tensor), preprocess="unit", filter="linear"
    )
    assert report.passed and any("rounding of gray" in note for note in report.notes)


def test_two_scores_prove_little(tmp_path, image):
    model = classifier(tmp_path / "two.onnx", classes=2, softmax=True)
    report = trtdebug.diagnose(
        model, image, app_output=run(model, planes(stretched(RGB).astype("f4"))), **STRETCH
    )
    assert not report.passed and confirmed(report) == []
    assert any("ties" in finding.details for finding in report.findings)


def test_a_usual_recipe_passes_where_the_recipe_is_a_guess(model, image):
    assert trtdebug.diagnose(
        model, image, app_output=run(model, planes(stretched(RGB) / np.float32(255)))
    ).passed


def test_which_side_of_the_dump(model, image):
    def examined(sent, got):
        report = trtdebug.diagnose(model, image, app_input=sent, app_output=run(model, got), **STRETCH)
        return confirmed(report), report.data.get("side")

    assert examined(RIGHT, RIGHT) == ([], None)
    assert examined(HWC, HWC) == (["layout"], "before the dump")
    assert examined(RIGHT, HWC) == (["layout"], "after the dump")
    assert examined(RIGHT.astype("f8"), RIGHT) == ([], None)


def cut(values, share, rest=0):
    flat = values.reshape(-1).copy()
    flat[int(flat.size * share) :] = rest
    return flat.reshape(values.shape)


SPOILED = {
    "softmax": ("activation", "scores", softmax),
    "sigmoid": ("activation", "scores", lambda y: 1 / (1 + np.exp(-y))),
    "some channels": (
        "activation",
        "late",
        lambda y: np.concatenate([y[:, :4], 1 / (1 + np.exp(-y[:, 4:]))], 1),
    ),
    "hwc": ("layout", "late", lambda y: y.transpose(0, 2, 3, 1).reshape(y.shape)),
    "hwc shape": ("layout", "late", lambda y: y.transpose(0, 2, 3, 1)),
    "viewed as hwc": ("layout", "late", lambda y: y.reshape(1, 32, 32, 8)),
    "read as hwc": ("layout", "late", lambda y: y.reshape(1, 32, 32, 8).transpose(0, 3, 1, 2)),
    "half": ("dtype", "scores", lambda y: np.pad(y.astype("f2"), ((0, 0), (0, 100))).view("f4")),
    "read as int": ("dtype", "scores", lambda y: y.view("i4")),
    "quarter": ("truncated", "scores", lambda y: cut(y, 0.25)),
    "nan tail": ("truncated", "late", lambda y: cut(y, 0.5, np.nan)),
    "offset": ("shift", "scores", lambda y: np.roll(y, 3)),
    "moved": ("shift", "late", lambda y: np.pad(y, ((0, 0), (0, 0), (2, 0), (3, 0)))[..., :32, :32]),
    "clamped": ("clipping", "late", lambda y: np.clip(y, 0, 1)),
    "scaled": ("normalization", "late", lambda y: y * 255),
}


@pytest.mark.parametrize("name", SPOILED)
def test_a_fault_in_the_read_back(maps, image, name):
    cause, output, spoil = SPOILED[name]
    outputs = run(maps, RIGHT)
    outputs[output] = np.ascontiguousarray(spoil(outputs[output]))
    report = trtdebug.diagnose(maps, image, app_output=outputs, **STRETCH)
    assert [(f.cause, f.certainty, f.where) for f in report.findings] == [(cause, "confirmed", output)]


def test_faults_at_both_ends(maps, image):
    outputs = {name: np.moveaxis(y, 1, -1).reshape(y.shape) for name, y in run(maps, HWC).items()}
    report = trtdebug.diagnose(maps, image, app_output=outputs, **STRETCH)
    assert confirmed(report) == ["layout", "layout"]


def test_swapped_and_missing_outputs(maps, image):
    outputs = run(maps, RIGHT)
    swapped = {**outputs, "early": outputs["late"], "late": outputs["early"]}
    assert confirmed(trtdebug.diagnose(maps, image, app_output=swapped, **STRETCH)) == ["binding-order"]
    assert not trtdebug.diagnose(maps, image, app_output={"scores": outputs["scores"]}, **STRETCH).passed


def test_a_model_that_ends_in_a_softmax(tmp_path, image, model):
    ending, logits = classifier(tmp_path / "soft.onnx", softmax=True), run(model, RIGHT)["scores"]
    for outputs, mode in ((logits, "missing"), (softmax(softmax(logits)), "extra")):
        report = trtdebug.diagnose(ending, image, app_output=outputs, **STRETCH)
        assert causes(report) == ["activation"] and details(report, "activation")["mode"] == mode


def test_slots_and_frames(model, images, tmp_path):
    scores = run(model, np.concatenate([right(photo(seed)) for seed in range(4)]))["scores"]

    def named(values):
        return confirmed(trtdebug.diagnose(model, images, app_output=values, **STRETCH))

    assert named(scores) == []
    assert named(cut(scores, 0.25)) == named(scores[[0, 0, 0, 0]]) == ["batch"]
    assert named(scores[[3, 3, 3, 3]]) == named(scores[[0, 0, 1, 2]]) == ["stale-buffer"]
    for place, held in enumerate([0, 0, 1, 2]):
        np.save(tmp_path / f"frame{place}.npy", scores[held][None])
    assert named(tmp_path) == ["stale-buffer"]


def test_the_hook_for_compare(model):
    expectation = Oracle(load_model(model, ModelOptions())).expect({"input": RIGHT})
    scores = expectation.outputs["scores"]
    assert [f.cause for f in output_findings(expectation, {"scores": softmax(scores)}, "tf32")] == [
        "activation"
    ]
    assert output_findings(expectation, {"scores": scores * 1.05}, "tf32") == []
    assert output_findings(expectation, run(model, right(photo(1))), "tf32") == []
    assert output_findings(expectation, {}, "tf32") == []


def test_a_gain_that_leaves_another_output_unexplained_is_only_suspected(maps):
    expectation = Oracle(load_model(maps, ModelOptions())).expect({"input": RIGHT})
    other = run(maps, right(photo(1)))
    actual = {**expectation.outputs, "early": 2 * expectation.outputs["early"], "scores": other["scores"]}
    found = [(f.cause, f.certainty, f.where) for f in output_findings(expectation, actual, "tf32")]
    assert found == [("normalization", "suspected", "early"), ("unexplained", "suspected", "scores")]


def test_a_shift_is_found_by_climbing(model, image):
    moved = np.pad(RIGHT, ((0, 0), (0, 0), (1, 0), (3, 0)))[..., :64, :64]
    report = trtdebug.diagnose(model, image, app_output=run(model, moved), **STRETCH)
    assert (details(report, "shift")["dx"], details(report, "shift")["dy"]) == (3, 1)


def captured(folder, runs):
    """A capture of (input, scores, status) for each execution."""
    (folder / "trtdebug-capture.jsonl").write_text('{"kind": "trtdebug-capture", "version": 1}\n')
    for number, (sent, scores, status) in enumerate(runs):
        place, tensors = folder / f"execution-{number}", []
        place.mkdir()
        for name, role, values in (("input", "input", sent), ("scores", "output", scores)):
            np.save(place / f"{name}.npy", values)
            facts = {"dtype": "FLOAT", "format": "LINEAR", "problem": "", "shape": values.shape}
            tensors.append({"name": name, "role": role, "file": f"{name}.npy", **facts})
        engine = dict.fromkeys(["library", "version", "sha256", "size", "path"])
        facts = {"method": "execute_v2", "status": status, "error": "", "batch_size": None, "engine": engine}
        (place / "execution.json").write_text(json.dumps({"number": number, "tensors": tensors, **facts}))
    return folder


@pytest.mark.parametrize(
    ("sent", "heard", "status", "named"),
    [
        (RIGHT, RIGHT, "ok", []),
        (HWC, HWC, "ok", ["layout"]),
        (RIGHT, 0 * RIGHT, "ok", ["stale-buffer"]),
        (RIGHT, HWC, "ok", ["unexplained"]),
        (RIGHT, RIGHT, "failed", ["stale-buffer"]),
    ],
)
def test_a_capture_with_a_warm_up_run(model, image, tmp_path, sent, heard, status, named):
    runs = [(0 * RIGHT, run(model, 0 * RIGHT)["scores"], "ok"), (sent, run(model, heard)["scores"], status)]
    report = trtdebug.diagnose(model, image, capture=captured(tmp_path, runs), **STRETCH)
    assert (causes(report), report.data["frame"]) == (named, 1)
    assert trtdebug.diagnose(model, capture=tmp_path).passed == (named in ([], ["layout"]))
