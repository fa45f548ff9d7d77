import math

import numpy as np
import pytest

import trtdebug
from tests.graphs import noise, save
from trtdebug.tensors.calibration import write_calibration


@pytest.mark.parametrize("scales", [{"x": 0.0}, {"x": 0.0, "y": 1.0}, {"x": math.inf, "y": 1.0}])
def test_an_impossible_scale_is_named_for_recorded_outputs(tmp_path, scales):
    text = "(float[8, 64] x) => (float[8, 64] y) { y = MatMul(x, w) }"
    model = save(tmp_path / "m.onnx", text, w=noise(64, 64))
    cache, recording = tmp_path / "int8.cache", tmp_path / "y.npy"
    write_calibration(cache, scales)
    np.save(recording, noise(8, 64, seed=1))
    report = trtdebug.compare(
        model, noise(8, 64), precision="int8", calibration_cache=cache, against=recording
    )
    (finding,) = report.findings
    assert (finding.cause, finding.where) == ("calibration", "x")
    assert f"gives it the scale {scales['x']}" in finding.evidence
