import json
import shutil

import numpy as np
import onnxruntime
import pytest

import trtdebug
from scripts import planted
from tests import graphs

CHECK = {"inputs": ["images/?.png"], "recording": "references/", "backend": "emulated"}


@pytest.fixture
def recorded(project):
    for shard in ("1/2", "2/2"):
        assert trtdebug.validate(project.write(CHECK), record=True, shard=shard).passed
    return project


def test_it_gives_the_same_budgets_in_any_shards(recorded):
    for shard in ("1/3", "3/3"):
        live, replayed = (
            trtdebug.validate(recorded.write({**CHECK, "recording": folder}), shard=shard).data["worst"]
            for folder in (None, "references/")
        )
        budgets = {result.sample: result.budget for result in live}
        assert {result.sample: result.error for result in replayed} == {r.sample: r.error for r in live}
        assert all(result.ok and result.budget >= 0.999 * budgets[result.sample] for result in replayed)
        assert max(result.budget for result in replayed) < 0.01


def test_a_board_runs_no_reference(project, monkeypatch):
    graphs.save(project.folder / "m.onnx", "(float[1, 64] x) => (float[1, 64] y) { y = Tanh(x) }")
    inputs = graphs.noise(20, 64)
    np.save(project.folder / "x.npy", inputs)
    np.save(project.folder / "y.npy", np.tanh(inputs).astype(np.float16))
    check = {"model": "m.onnx", "inputs": "x.npy", "against": "y.npy", "recording": "r", "precision": None}
    trtdebug.validate(project.write(check), record=True)
    board = shutil.copytree(project.folder, project.folder.with_name("board"))
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *a, **k: pytest.fail("a session was started"))
    assert trtdebug.validate(board / "trtdebug.toml").passed


def test_a_stale_engine_is_still_explained(recorded, install_fake):
    install_fake("10")
    model = recorded.folder / "model.onnx"
    old = planted.scale_weights(model, recorded.folder / "old.onnx", {planted.convolutions(model)[0]: 1.2})
    trtdebug.build(old, to=recorded.folder / "old.engine", precision="fp16")
    report = trtdebug.validate(recorded.write({**CHECK, "backend": None, "against": "old.engine"}))
    assert [finding.cause for finding in report.findings] == ["weights"]


def test_it_is_refused_if_anything_changed(recorded):
    def refused(words, **changes):
        with pytest.raises(trtdebug.InputError, match=words):
            trtdebug.validate(recorded.write({**CHECK, **changes}))

    model, manifest = recorded.folder / "model.onnx", recorded.folder / "references" / "recording.json"
    planted.scale_weights(model, recorded.folder / "new.onnx", {planted.convolutions(model)[0]: 1.001})
    refused("another model", model="new.onnx")
    refused("another recipe", color="bgr")
    refused("not for bf16", precision="bf16")
    refused("holds no recording", recording="elsewhere")
    shutil.copy(recorded.folder / "images" / "20.png", recorded.folder / "images" / "7.png")
    refused(r"7\.png is new or has changed")
    for file in manifest.parent.glob("*.npz"):
        file.write_bytes(file.read_bytes()[:-40])
    refused("damaged")
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "trtdebug_recording": 2}))
    refused("version 2")


def test_it_needs_a_folder_of_its_own(project):
    for recording, words in (("images", "holds other files"), (None, "no check names a recording")):
        with pytest.raises(trtdebug.InputError, match=words):
            trtdebug.validate(project.write({**CHECK, "recording": recording}), record=True)


def test_a_model_in_training_mode_is_not_recorded(project):
    text = (
        "(float[4, 8] x) => (float[4, 8] y) { y, m, v = BatchNormalization<training_mode=1>(x, a, b, b, a) }"
    )
    graphs.save(project.folder / "m.onnx", text, opset=15, a=np.ones(8), b=np.zeros(8))
    with pytest.raises(trtdebug.InputError, match="training mode"):
        trtdebug.validate(project.write({**CHECK, "model": "m.onnx", "inputs": None}), record=True)


def test_a_task_that_changes_the_budgets_needs_a_new_recording(project):
    text = "(float[1, 64] x) => (float[1, 5] top, int64[1, 5] places) { top, places = TopK(x, k) }"
    graphs.save(project.folder / "m.onnx", text, k=np.array([5]))
    check = {**CHECK, "model": "m.onnx", "inputs": None}
    trtdebug.validate(project.write({**check, "task": "none"}), record=True)
    with pytest.raises(trtdebug.InputError, match="recorded for task none"):
        trtdebug.validate(project.write(check))


def test_a_task_that_changes_no_budget_does_not(recorded):
    assert trtdebug.validate(recorded.write({**CHECK, "task": "classify"})).passed
