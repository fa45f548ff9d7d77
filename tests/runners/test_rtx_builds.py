"""Real engines, from the one TensorRT that builds without a GPU."""

import importlib.util
import os

import pytest

from scripts import planted
from tests import graphs


@pytest.fixture(autouse=True)
def rtx(monkeypatch):
    if not importlib.util.find_spec("tensorrt_rtx"):
        (pytest.fail if os.environ.get("TRTDEBUG_TEST_EVERYTHING") else pytest.skip)("needs tensorrt-rtx")
    monkeypatch.setenv("TRTDEBUG_TENSORRT", "tensorrt_rtx")


def build(cli, model, engine, *flags):
    outcome = cli("build", model, "-o", engine, "--json", *flags)
    assert outcome.code == 0, outcome
    assert cli("inspect", engine, "--json").json["built_by"].startswith("TensorRT-RTX")
    return outcome.json["bytes"]


def test_fp16_halves_a_resnet(cli, models, tmp_path):
    sizes = [
        build(cli, models / "resnet18.onnx", tmp_path / "x.engine", "--precision", p)
        for p in ("tf32", "fp16")
    ]
    assert sizes[1] < 0.6 * sizes[0]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_transformer_is_converted(cli, models, tmp_path, precision):
    assert build(cli, models / "minilm.onnx", tmp_path / "x.engine", "--precision", precision) < 60e6


def test_a_detector_gets_a_profile(cli, corpus, tmp_path):
    shapes = ["--shape", "1x3x64x64", "--max-shape", "2x3x320x320"]
    assert build(
        cli, corpus / "onnx/yunet_s_dynamic.onnx", tmp_path / "x.engine", "--precision", "fp16", *shapes
    )


def test_a_fixed_model_builds(cli, examples, tmp_path):
    model = planted.add_rms_norm(examples / "model.onnx", tmp_path / "norm.onnx", after="conv2")
    assert cli("fix", model, "-o", tmp_path / "fixed.onnx", "--backend", "emulated").code == 0
    assert build(cli, tmp_path / "fixed.onnx", tmp_path / "x.engine")


def refusal(cli, engine, *arguments):
    outcome = cli("build", *arguments, "-o", engine, "--json")
    assert (outcome.code, outcome.json["error"]["cause"]) == (3, "unsupported") and not engine.exists()
    return outcome.err


def test_an_operator_that_it_lacks_is_named(cli, tmp_path):
    det = graphs.save(tmp_path / "det.onnx", "(float[3, 3] x) => (float y) { y = Det(x) }")
    assert "node Y" in refusal(cli, tmp_path / "x.engine", det)


def test_int8_builds_in_the_releases_that_have_it(cli, examples, tmp_path):
    model, flags = examples / "model.onnx", (examples / "image.png", "--precision", "int8")
    if importlib.import_module("tensorrt_rtx").__version__.startswith("1.4."):
        assert "no INT8" in refusal(cli, tmp_path / "x.engine", model, *flags)
    else:
        assert build(cli, model, tmp_path / "x.engine", *flags)
