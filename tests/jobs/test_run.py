"""`run` on the emulated backend."""

import shutil

import numpy as np

import trtdebug
from tests import graphs


def test_answers_are_named_after_the_image_that_changes(example, tmp_path):
    text = """(float[1, 3, 4, 4] fixed, float[1, 3, 4, 4] query) => (float[1, 48] logits) {
        both = Add(fixed, query)
        logits = Flatten(both)
    }"""
    model = graphs.save(tmp_path / "m.onnx", text)
    queries = [{"query": shutil.copy(example[1], tmp_path / name)} for name in ("a.png", "b.png")]
    report = trtdebug.run(model, [{"fixed": example[1]}, *queries], task="classify", backend="emulated")
    assert [result["sample"] for result in report.data["results"]] == ["a.png", "b.png"]


def test_nan_fails(tmp_path):
    model = graphs.save(tmp_path / "m.onnx", "(float[4] x) => (float[4] y) { y = Sqrt(x) }")
    report = trtdebug.run(model, -np.ones(4, np.float32), backend="emulated")
    assert [finding.where for finding in report.findings] == ["y"]
