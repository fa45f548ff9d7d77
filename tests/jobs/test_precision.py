"""Overflow, underflow, lost precision and bad INT8 scales: named by `compare`, repaired by `fix`."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import trtdebug
from scripts import planted
from tests import graphs
from trtdebug.model.load import load_model
from trtdebug.model.narrow import narrow
from trtdebug.model.onnx_file import write_onnx
from trtdebug.tensors.calibration import write_calibration

FP16 = {"backend": "emulated", "precision": "fp16"}
X = graphs.noise(8, 64)


def chain(path, body, **weights):
    """`body` makes b from a, between two healthy products."""
    text = f"(float[8, 64] x) => (float[8, 64] y) {{ a = MatMul(x, w)\n {body}\n y = MatMul(b, w) }}"
    return graphs.save(path, text, w=graphs.noise(64, 64, seed=2) / 8, **weights)


FAULTS = {
    "activation": (
        "big = Mul(a, k)\n square = Mul(big, big)\n b = Sqrt(square)",
        {"k": 300.0},
        "overflow",
        "Square",
    ),
    "weight": ("small = Div(a, k)\n b = Mul(small, j)", {"k": 1e5, "j": 1e3}, "overflow", "Small"),
    "underflow": (
        "tiny = Mul(a, k)\n dust = Mul(tiny, k)\n up = Div(dust, k)\n b = Div(up, k)",
        {"k": 1e-4},
        "overflow",
        "Dust",
    ),
    "epsilon": (
        "zero = Sub(a, a)\n padded = Add(zero, k)\n ratio = Div(zero, padded)\n b = Add(a, ratio)",
        {"k": 1e-12},
        "overflow",
        "Padded",
    ),
    "cancellation": ("far = Add(a, k)\n b = Sub(far, k)", {"k": 1000.0}, "precision", "y"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_and_repaired(tmp_path, name):
    body, weights, cause, where = FAULTS[name]
    model = chain(tmp_path / "m.onnx", body, **weights)
    assert trtdebug.compare(model, X, backend="emulated").passed
    for layers in (False, True):
        findings = trtdebug.compare(model, X, layers=layers, **FP16).findings
        assert [(f.cause, f.certainty, f.where) for f in findings] == [(cause, "confirmed", where)]
    report = trtdebug.fix(model, X, to=tmp_path / "fixed.onnx", **FP16)
    assert report.passed and report.data["kept"] and "A" not in report.data["kept"]
    onnx.checker.check_model(str(tmp_path / "fixed.onnx"), full_check=True)
    assert trtdebug.compare(model, X, against=tmp_path / "fixed.onnx").passed


def test_a_harmless_overflow_is_a_note(tmp_path):
    model = chain(tmp_path / "m.onnx", "huge = Mul(a, k)\n b = Tanh(huge)", k=50000.0)
    report = trtdebug.compare(model, X, layers=True, **FP16)
    assert report.passed and any("no harm" in note for note in report.notes)


def test_an_fp16_graph_shows_its_overflow_and_keeps_its_ends(tmp_path):
    text = "(float16[64] x) => (float16[64] y) { square = Mul(x, x)\n y = Sqrt(square) }"
    model, values = graphs.save(tmp_path / "half.onnx", text), (X[0] * 300).astype(np.float16)
    assert trtdebug.compare(model, values, backend="emulated").findings[0].where == "Square"
    assert trtdebug.fix(model, values, to=tmp_path / "fixed.onnx", backend="emulated").passed
    onnx.checker.check_model(str(tmp_path / "fixed.onnx"), full_check=True)
    fixed = load_model(tmp_path / "fixed.onnx")
    assert [spec.dtype for spec in (*fixed.inputs, *fixed.outputs)] == [np.float16] * 2


def test_an_fp16_model_after_against_shows_its_overflow(tmp_path):
    model = chain(tmp_path / "m.onnx", FAULTS["activation"][0], k=300.0)
    write_onnx(narrow(load_model(model), "fp16"), tmp_path / "half.onnx")
    assert trtdebug.compare(model, X, against=tmp_path / "half.onnx").findings[0].cause == "overflow"


def test_an_unscaled_input_is_named_as_the_root(examples, tmp_path):
    model = planted.add_rms_norm(examples / "model.onnx", tmp_path / "norm.onnx", after="conv2", gain=5.0)
    image, recipe = examples / "image.png", examples / "model.recipe.json"
    (tmp_path / "norm.recipe.json").write_bytes(recipe.read_bytes())
    assert trtdebug.compare(model, image, **FP16).passed
    findings = trtdebug.compare(model, image, preprocess="raw", **FP16).findings
    assert [(f.cause, f.where) for f in findings] == [
        ("normalization", "input")
    ] and "norm/square" in findings[0].evidence


def test_int8_ranks_its_losses_and_raises_the_fewest(tmp_path):
    outlier = np.zeros(64)
    outlier[0] = 300
    model = chain(
        tmp_path / "m.onnx",
        "far = Add(a, k)\n lossy = MatMul(far, m)\n b = Identity(lossy)",
        k=outlier,
        m=np.diag(1.0 * (outlier == 0)),
    )
    options = {"backend": "emulated", "precision": "int8"}
    (finding,) = trtdebug.compare(model, X, **options).findings
    assert finding.cause == "precision" and next(iter(finding.details["lossiest"])) == "Lossy"
    assert trtdebug.fix(model, X, to=tmp_path / "fixed.onnx", **options).data["kept"] == ["Lossy"]


def test_calibration_caches_are_written_used_and_doubted(cli, examples, corpus, tmp_path):
    def causes(*flags):
        case = examples / "model.onnx", examples / "image.png"
        return cli("compare", *case, "--backend", "emulated", "--precision", "int8", "--json", *flags).causes

    assert causes("--calibrate", examples / "image.png", "--calibration-cache", tmp_path / "good.cache") == []
    assert causes("--calibration-cache", tmp_path / "good.cache") == []
    causes("--preprocess", "raw", "--calibration-cache", tmp_path / "raw.cache")
    assert causes("--calibration-cache", tmp_path / "raw.cache") == ["calibration"]
    assert causes("--calibration-cache", corpus / "calibration/detectnet_v2_cal.bin") == ["calibration"]
    assert cli("inspect", tmp_path / "raw.cache", "--json").json["ranges"]["input"] > 200


def test_a_cache_that_tensorrt_made_serves(models, corpus):
    cache = corpus / "tensorrt85/resnet18_int8.cache"
    options = {"preprocess": "imagenet", "precision": "int8", "backend": "emulated"}
    assert trtdebug.compare(
        models / "resnet18.onnx", corpus / "images/cat.jpg", calibration_cache=cache, **options
    ).passed


def test_fix_never_replaces_its_model(cli, tmp_path):
    model = chain(tmp_path / "m.onnx", "b = Relu(a)")
    assert cli("fix", model, "-o", model, "--backend", "emulated").code == 2


@pytest.mark.parametrize("fault", ["overflow", "layer"])
def test_reduce_writes_one_node_and_a_command_that_fails(examples, tmp_path, fault):
    source = examples / "model.onnx"
    if fault == "overflow":
        model, options, node = planted.add_rms_norm(source, tmp_path / "m.onnx", "conv2"), FP16, "norm/square"
    else:
        model, options, node = (
            source,
            {"against": planted.scale_weights(source, tmp_path / "m.onnx", {"conv3": 1.001})},
            "conv3",
        )
    report = trtdebug.reduce(
        model,
        examples / "image.png",
        preprocess=source.with_suffix(".recipe.json"),
        to=tmp_path / "out",
        **options,
    )
    assert report.data["nodes"] == [node] and report.findings[0].cause == fault
    script = (
        (tmp_path / "out/reduced.sh")
        .read_text()
        .replace("exec trtdebug", f"exec {sys.executable} -m trtdebug")
    )
    again = subprocess.run(
        ["sh", "-c", script, str(tmp_path / "out/reduced.sh")],
        env={"PYTHONPATH": str(examples.parent)},
        capture_output=True,
        text=True,
    )
    assert again.returncode == 1 and f"{fault} (confirmed) at node {node}" in again.stdout


def test_a_healthy_model_is_not_reduced(examples, tmp_path):
    assert trtdebug.reduce(examples / "model.onnx", to=tmp_path / "out", **FP16).passed
    assert not (tmp_path / "out").exists()


def test_nan_from_an_engine_confirms_an_overflow_that_the_cpu_turns_into_zeros(examples, tmp_path):
    model = planted.add_rms_norm(examples / "model.onnx", tmp_path / "norm.onnx", after="conv2")
    np.save(tmp_path / "out.npy", np.full((1, 12), np.nan, np.float32))
    options = {"preprocess": examples / "model.recipe.json", "against": tmp_path / "out.npy"}
    (finding,) = trtdebug.compare(model, examples / "image.png", precision="fp16", **options).findings
    assert (finding.cause, finding.certainty, finding.where) == ("overflow", "confirmed", "norm/square")


@pytest.mark.parametrize("command", ["compare", "fix", "reduce", "run"])
def test_scales_for_another_graph_stop_every_command(cli, example, tmp_path, command):
    write_calibration(tmp_path / "other.cache", {"another_tensor": 0.1})
    flags = ["--backend", "emulated", "--precision", "int8", "--calibration-cache", tmp_path / "other.cache"]
    target = ["-o", tmp_path / "out"] if command in ("fix", "reduce") else []
    assert cli(command, *example, *flags, *target, "--json").causes == ["calibration"]
    assert not (tmp_path / "out").exists()


def test_fix_writes_no_scales_from_random_data(example, tmp_path):
    with pytest.raises(trtdebug.InputError, match="real data"):
        trtdebug.fix(example[0], to=tmp_path / "fixed.onnx", backend="emulated", precision="int8")


def test_scales_from_a_guessed_recipe_are_said_to_be(example, tmp_path):
    alone = shutil.copy(example[0], tmp_path / "alone.onnx")
    report = trtdebug.run(alone, calibrate=example[1], backend="emulated", precision="int8")
    assert any("measured with a guessed recipe" in note for note in report.notes)


def test_fix_never_replaces_its_calibration_data(tmp_path):
    model, data = chain(tmp_path / "m.onnx", "b = Relu(a)"), tmp_path / "data.npy"
    np.save(data, X)
    with pytest.raises(trtdebug.InputError, match="is an input"):
        trtdebug.fix(model, X, to=data, calibrate=data, backend="emulated", precision="int8")


def test_fix_does_not_verify_a_model_whose_noise_widens_its_budget(tmp_path):
    body = "noise = RandomNormalLike(a)\n faint = Mul(noise, k)\n b = Add(a, faint)"
    report = trtdebug.fix(chain(tmp_path / "m.onnx", body, k=0.002), X, to=tmp_path / "fixed.onnx", **FP16)
    assert [finding.cause for finding in report.findings] == ["training-mode"]
    assert not (tmp_path / "fixed.onnx").exists()


def test_fix_refuses_a_parser_that_would_not_build_the_repair(example, tmp_path):
    with pytest.raises(trtdebug.InputError, match="--parser native cannot build"):
        trtdebug.fix(*example, to=tmp_path / "fixed.onnx", parser="native")


def test_a_stale_engine_is_named_although_it_was_taken_for_int8(install_fake, example, tmp_path):
    install_fake("8.5")
    old = planted.scale_weights(example[0], tmp_path / "old.onnx", {"conv2": 1.1})
    trtdebug.build(old, to=tmp_path / "old.engine", precision="fp16")
    options = {"against": tmp_path / "old.engine", "precision": "int8", "calibrate": example[1]}
    (finding,) = trtdebug.compare(*example, **options).findings
    assert finding.cause == "weights" and "--calibrate" not in finding.fix
