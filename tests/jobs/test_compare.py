"""`compare` with no GPU: forecasts, recordings, other models, and the source framework."""

import json
import random

import numpy as np
import onnx
import pytest

import trtdebug
from scripts import planted
from tests import graphs
from trtdebug.jobs import backend

PICKLE = b"\x80\x04]\x94K\x01a."


@pytest.fixture
def logits(example, tmp_path):
    trtdebug.dump(*example, to=tmp_path / "all.npz", outputs=True)
    return next(values for name, values in np.load(tmp_path / "all.npz").items() if "logits" in name)


def found(report):
    return [(finding.cause, finding.where) for finding in report.findings]


def test_a_forecast_is_never_called_a_pass(cli, example):
    outcome = cli("compare", *example, "--backend", "emulated", "--precision", "fp16")
    assert outcome.code == 0 and outcome.out.startswith("FORECAST") and "TensorRT did not run" in outcome.out
    assert "PASS" not in outcome.out and "red arrow pointing right" in outcome.out and "recipe" in outcome.out


def test_auto_forecasts_only_where_nobody_expects_tensorrt(cli, example, monkeypatch):
    if backend.gpu_present():
        pytest.skip("needs a machine with no GPU")
    monkeypatch.setattr(backend, "installed_package", lambda: None)
    assert cli("compare", *example, "--json").json["backend"] == "emulated"
    monkeypatch.setenv("CI", "true")
    assert cli("compare", *example).code == 3


def test_a_recording_needs_no_gpu_and_one_wrong_logit_fails(cli, example, logits, tmp_path):
    np.save(tmp_path / "out.npy", logits[0])
    report = cli("compare", *example, "--against", tmp_path / "out.npy", "--json").json
    assert (report["verdict"], report["backend"], report["schema"]) == ("pass", "recorded", 1)
    logits[0, 7] += 0.1
    np.save(tmp_path / "out.npy", logits)
    assert cli("compare", *example, "--against", tmp_path / "out.npy", "--precision", "fp16").code == 1


def test_printed_digits_are_no_fault(cli, example, logits, tmp_path):
    np.savetxt(tmp_path / "out.txt", logits, fmt="%.2f")
    assert cli("compare", *example, "--against", tmp_path / "out.txt", "--precision", "fp32").code == 0


def test_a_missing_output_fails(cli, tmp_path):
    model = graphs.save(
        tmp_path / "m.onnx", "(float[4] x) => (float[4] a, float[4] b) { a = Relu(x)\n b = Neg(x) }"
    )
    np.save(tmp_path / "x.npy", np.ones(4, np.float32))
    np.savez(tmp_path / "out.npz", a=np.ones(4, np.float32))
    report = cli("compare", model, tmp_path / "x.npy", "--against", tmp_path / "out.npz", "--json").json
    assert [tensor["ok"] for tensor in report["tensors"]] == [True, False] and report["findings"]


def bad_inputs(example, folder):
    model, image = example
    files = {
        "cut.onnx": model.read_bytes()[:5000],
        "empty.onnx": b"",
        "lfs.onnx": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
        "cut.png": image.read_bytes()[:300],
        "text.jpg": b"hello",
        "pickle.npy": PICKLE,
        "junk.engine": b"not an engine at all, only some text of enough length",
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    (folder / "none").mkdir()
    np.save(folder / "shape.npy", np.ones((1, 3, 9, 9), np.float32))
    yield from (
        ([folder / name, image], name) for name in ("cut.onnx", "empty.onnx", "lfs.onnx", "absent.onnx")
    )
    yield from (
        ([model, folder / name], name) for name in ("cut.png", "text.jpg", "pickle.npy", "none", "shape.npy")
    )
    yield from (
        ([*example, "--against", folder / name], name) for name in ("junk.engine", "pickle.npy", "absent.npy")
    )
    yield from (
        ([*example, flag, value], flag)
        for flag, value in (("--atol", "nan"), ("--std", 0), ("--runs", 0), ("--precision", "fp8"))
    )


def test_bad_input_exits_2_and_is_named(cli, example, tmp_path):
    for arguments, name in bad_inputs(example, tmp_path):
        outcome = cli("compare", *arguments, "--backend", "emulated", "--json")
        assert (outcome.code, outcome.json["verdict"]) == (2, "fail") and name in outcome.err, outcome


def test_names_cannot_drive_the_terminal(cli, tmp_path):
    path = graphs.save(tmp_path / "m.onnx", "(float[4] x) => (float[4] y) { y = Relu(x) }")
    model = onnx.load(str(path))
    model.graph.output[0].name = model.graph.node[0].output[0] = "[red]\x1b[2J\x07"
    onnx.save(model, str(path))
    assert r"[red]\x1b[2J\x07" in cli("compare", path, "--backend", "emulated").out


def test_every_convolution_5_percent_off_fails_in_fp16(models, corpus, tmp_path):
    model, cat = models / "resnet18.onnx", corpus / "images/cat.jpg"
    for node in ("layer1.0.conv2", "layer1.1.conv1", "layer2.0.downsample.0", "layer2.1.conv1"):
        wrong = planted.scale_weights(model, tmp_path / "wrong.onnx", {node: 1.05})
        report = trtdebug.compare(
            model, cat, against=wrong, backend="emulated", precision="fp16", preprocess="imagenet"
        )
        assert not report.tensors[0].ok and found(report) == [("layer", node)]


@pytest.mark.parametrize(
    ("gain", "options"), [(1.02, {"backend": "emulated", "precision": "fp16"}), (1.001, {})]
)
def test_small_faults_in_a_deep_model_are_located(models, corpus, tmp_path, gain, options):
    model = models / "resnet50.onnx"
    nodes = random.Random(gain).sample(planted.convolutions(model), 2)
    wrong = planted.scale_weights(model, tmp_path / "wrong.onnx", dict.fromkeys(nodes, gain))
    report = trtdebug.compare(model, corpus / "images/cat.jpg", against=wrong, layers=True, **options)
    assert sorted(found(report)) == sorted(("layer", node) for node in nodes)


def test_healthy_layers_get_no_finding(models, corpus):
    for model, inputs in (
        (corpus / "onnx/yunet_s_dynamic.onnx", corpus / "images/astronaut.jpg"),
        (models / "minilm.onnx", ()),
    ):
        report = trtdebug.compare(model, inputs, backend="emulated", precision="fp16", layers=True)
        assert report.passed and len(report.layers) > 100


def test_another_checkpoint_is_one_finding(example, tmp_path):
    gains = dict.fromkeys(planted.convolutions(example[0]), 1.1)
    report = trtdebug.compare(
        *example, against=planted.scale_weights(example[0], tmp_path / "old.onnx", gains)
    )
    assert [finding.cause for finding in report.findings] == ["weights"]


def test_a_folded_scale_is_no_fault(tmp_path):
    ends, weight = "(float[4, 8] x) => (float[4, 8] y)", graphs.noise(8, 8)
    plain = graphs.save(
        tmp_path / "a.onnx", ends + "{ h = MatMul(x, w)\n y = Mul(h, two) }", w=weight, two=2.0
    )
    folded = graphs.save(tmp_path / "b.onnx", ends + "{ h = MatMul(x, w)\n y = Identity(h) }", w=weight * 2)
    assert trtdebug.compare(plain, against=folded, layers=True).passed


def test_the_source_makes_it_three_way(tmp_path):
    model = graphs.save(tmp_path / "m.onnx", "(float[2, 8] x) => (float[2, 8] y) { y = Relu(x) }")
    generator = np.random.default_rng(0)
    sources = {
        None: lambda x: np.maximum(x, 0),
        "export": lambda x: x * 2,
        "training-mode": lambda x: x * (generator.random(x.shape) > 0.5),
    }
    for cause, source in sources.items():
        report = trtdebug.compare(model, graphs.noise(2, 8), reference=source, backend="emulated")
        assert [finding.cause for finding in report.findings] == ([cause] if cause else [])
        assert report.data["three_way"][0]["candidate_from_onnx"] < 1e-3


def test_a_source_is_named_on_the_command_line(cli, tmp_path, monkeypatch):
    model = graphs.save(tmp_path / "m.onnx", "(float[8] x) => (float[8] y) { y = Neg(x) }")
    (tmp_path / "my_source.py").write_text("def forward(x):\n    print('loading')\n    return {'y': -x}")
    (tmp_path / "checkpoint.pt").write_bytes(PICKLE)
    monkeypatch.chdir(tmp_path)
    outcome = cli("compare", model, "--reference", "my_source:forward", "--backend", "emulated", "--json")
    assert json.loads(outcome.out)["verdict"] == "pass"
    assert (
        "never loaded" in cli("compare", model, "--reference", "checkpoint.pt", "--backend", "emulated").err
    )


def test_a_model_that_only_tensorrt_runs_is_held_to_the_source(tmp_path):
    path = graphs.save(tmp_path / "m.onnx", "(float[8] x) => (float[8] y) { y = MyPlugin(x) }")
    values = graphs.noise(8)
    for gain, passed in ((1, True), (1.1, False)):
        np.save(tmp_path / "out.npy", values * gain)
        assert (
            trtdebug.compare(path, values, against=tmp_path / "out.npy", reference=lambda x: x).passed
            == passed
        )


def test_offsets_from_anchors_are_not_drawn_as_boxes(corpus):
    case = corpus / "onnx/yunet_s_dynamic.onnx", corpus / "images/astronaut.jpg"
    report = trtdebug.compare(*case, preprocess="raw", color="bgr", backend="emulated")
    assert report.passed and not report.boxes


def test_one_array_may_hold_the_outputs_of_every_sample(tmp_path):
    model = graphs.save(tmp_path / "m.onnx", "(float[2, 8] x) => (float[2, 8] y) { y = Neg(x) }")
    samples = [graphs.noise(2, 8, seed=seed) for seed in range(3)]
    for order, failed in (([0, 1, 2], 0), ([0, 2, 1], 2)):
        np.save(tmp_path / "out.npy", -np.concatenate([samples[index] for index in order]))
        report = trtdebug.compare(model, samples, against=tmp_path / "out.npy")
        assert report.data["samples"]["failed"] == failed


def test_another_model_serves_as_the_source_whatever_its_lone_ends_are_called(tmp_path):
    model = graphs.save(tmp_path / "m.onnx", "(float[8] x) => (float[8] y) { y = Neg(x) }")
    renamed = graphs.save(tmp_path / "a.onnx", "(float[8] i) => (float[8] o) { o = Neg(i) }")
    assert trtdebug.compare(model, reference=renamed, backend="emulated").passed
    wider = graphs.save(tmp_path / "b.onnx", "(float[8] x, float[8] z) => (float[8] y) { y = Add(x, z) }")
    with pytest.raises(trtdebug.InputError, match=r"b\.onnx: takes z"):
        trtdebug.compare(model, reference=wider, backend="emulated")


def test_a_source_that_is_printed_with_few_digits_is_said_to_be(example, logits, tmp_path):
    np.savetxt(tmp_path / "out.txt", logits, fmt="%.1f")
    report = trtdebug.compare(*example, reference=tmp_path / "out.txt", backend="emulated")
    assert any("few digits" in note for note in report.notes)


@pytest.mark.parametrize("key", ["against", "reference"])
@pytest.mark.parametrize("value", ["", np.ones(3)])
def test_what_is_no_file_name_is_refused(example, key, value):
    with pytest.raises(trtdebug.InputError, match=f"--{key} "):
        trtdebug.compare(*example, backend="emulated", **{key: value})


def test_an_empty_list_of_inputs_is_no_pass_on_random_data(example):
    with pytest.raises(trtdebug.InputError, match="empty"):
        trtdebug.compare(example[0], [], backend="emulated")
