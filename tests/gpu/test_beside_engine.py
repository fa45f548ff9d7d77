"""Engines that others built, and the commands that work beside a real engine."""

import json
import struct

import numpy as np
import pytest

import trtdebug
from scripts import planted
from tests import graphs
from tests.gpu.test_engines import check
from trtdebug.runners.tensorrt.cuda import open_gpu

pytestmark = pytest.mark.gpu


@pytest.fixture
def quick_builds(real_tensorrt):
    if not real_tensorrt.rtx:
        pytest.skip("run only where a build takes seconds")


def test_each_profile_of_an_engine_is_used(real_tensorrt, tmp_path):
    model = graphs.save(tmp_path / "m.onnx", "(float[n, 4] x) => (float[n, 4] y) { y = Tanh(x) }")
    trt = real_tensorrt
    with open_gpu().current():
        builder = trt.module.Builder(trt.logger)
        network, config = builder.create_network(trt.network_flags(trt.rtx)), builder.create_builder_config()
        parser = trt.module.OnnxParser(network, trt.logger)
        assert parser.parse_from_file(str(model))
        for least, most in ((1, 2), (8, 16)):
            profile = builder.create_optimization_profile()
            profile.set_shape("x", (least, 4), (most, 4), (most, 4))
            config.add_optimization_profile(profile)
        (tmp_path / "m.engine").write_bytes(builder.build_serialized_network(network, config))
        del parser, profile, config, network, builder
    samples = [graphs.noise(rows, 4) for rows in (2, 12, 1)]
    check(trtdebug.compare(model, samples, against=tmp_path / "m.engine"))


def test_an_engine_behind_an_ultralytics_header_runs(quick_builds, example, tmp_path):
    trtdebug.build(*example, to=tmp_path / "plain.engine")
    header = json.dumps({"author": "Ultralytics", "imgsz": [64, 64]}).encode()
    engine = tmp_path / "yolo.engine"
    engine.write_bytes(struct.pack("<i", len(header)) + header + (tmp_path / "plain.engine").read_bytes())
    check(trtdebug.compare(*example, against=engine))


def test_a_wrong_export_is_told_from_a_wrong_engine(quick_builds, tmp_path):
    weights, x = graphs.noise(16, 32), graphs.noise(4, 16, seed=1)
    text = "(float[4, 16] x) => (float[4, 32] y) { y = MatMul(x, w) }"
    model = graphs.save(tmp_path / "m.onnx", text, w=weights)
    check(trtdebug.compare(model, x, reference=lambda x: x @ weights))
    check(trtdebug.compare(model, x, reference=lambda x: np.tanh(x @ weights)), "export")


def test_a_failing_engine_is_reduced_and_drawn(quick_builds, example, examples, tmp_path):
    model = planted.add_rms_norm(example[0], tmp_path / "norm.onnx", "conv2")
    options = {"preprocess": examples / "model.recipe.json", "precision": "fp16", "backend": "tensorrt"}
    check(trtdebug.reduce(model, example[1], to=tmp_path / "part", **options), "overflow")
    assert (tmp_path / "part/reduced.onnx").stat().st_size < model.stat().st_size / 4
    check(trtdebug.show(model, example[1], layer="conv2", side="both", to=tmp_path / "grid.png", **options))


def test_a_quantised_product_passes(quick_builds, tmp_path):
    text = """(float[32, 64] x) => (float[32, 64] y) {
        q = QuantizeLinear(x, step, zero)
        a = DequantizeLinear(q, step, zero)
        v = QuantizeLinear(w, step, zero)
        b = DequantizeLinear(v, step, zero)
        y = MatMul(a, b)
    }"""
    model = graphs.save(tmp_path / "q.onnx", text, w=graphs.noise(64, 64), step=0.03, zero=np.int8(0))
    check(trtdebug.compare(model, graphs.noise(32, 64, seed=1)))
