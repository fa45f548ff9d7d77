import pytest

import trtdebug
from tests.graphs import noise, save

BIAS = noise(64)


@pytest.mark.parametrize(
    "op, bias, change",
    [
        ("Sub", BIAS, "Y is Sub, not Add"),
        ("Add", BIAS * 1.5, "Y has b multiplied by 1.5"),
        ("Add", BIAS[::-1], "Y has b changed by 1."),
        ("Add", noise(8, 1), "Y has b as 8x1, not 64"),
    ],
)
def test_a_finding_says_how_the_other_file_differs(tmp_path, op, bias, change):
    text = "(float[8, 64] x) => (float[8, 64] y) { y = Add(x, b) }"
    model = save(tmp_path / "model.onnx", text, b=BIAS)
    other = save(tmp_path / "other.onnx", text.replace("Add", op), b=bias)
    (finding,) = trtdebug.compare(model, noise(8, 64, seed=1), against=other, layers=True).findings
    assert (finding.cause, finding.where) == ("layer", "Y")
    assert f"in other.onnx, {change}" in finding.evidence
