"""An FP16 overflow is named whatever the model's outputs are like."""

import numpy as np
import pytest

import trtdebug
from tests.graphs import noise, save

X = np.abs(noise(8, 64)) * 300 + 200  # most of its squares pass 65504
MASK = np.where(np.arange(64) < 3, -np.inf, 0.0)

OUTPUTS = {
    "boolean": ("bool[8, 64] y", "root = Sqrt(square)  y = Greater(root, k)", {"k": 500.0}),
    "masked": ("float[8, 64] y", "inverse = Div(x, square)  y = Add(inverse, mask)", {"mask": MASK}),
    "beside a healthy one": (
        "float[8, 64] healthy, float[8, 64] y",
        "a = MatMul(x, w)  healthy = MatMul(a, w)  y = Sqrt(square)",
        {"w": noise(64, 64, seed=1) / 8},
    ),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", OUTPUTS)
def test_the_node_is_confirmed_for_any_kind_of_output(tmp_path, kind):
    outputs, body, weights = OUTPUTS[kind]
    text = f"(float[8, 64] x) => ({outputs}) {{ square = Mul(x, x)  {body} }}"
    model = save(tmp_path / "m.onnx", text, **weights)
    findings = trtdebug.compare(model, X, backend="emulated", precision="fp16").findings
    assert [(f.cause, f.certainty, f.where) for f in findings] == [("overflow", "confirmed", "Square")]


def test_lost_precision_beside_a_healthy_output_is_no_overflow(tmp_path):
    text = """(float[8, 64] x) => (float[8, 64] healthy, float[8, 64] y)
        { healthy = Tanh(x)  far = Add(x, k)  y = Sub(far, k) }"""
    model = save(tmp_path / "m.onnx", text, k=1000.0)
    findings = trtdebug.compare(model, noise(8, 64), backend="emulated", precision="fp16").findings
    assert [(finding.cause, finding.where) for finding in findings] == [("precision", "y")]
