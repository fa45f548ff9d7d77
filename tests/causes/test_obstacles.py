import numpy as np

from tests import graphs
from trtdebug.causes.obstacles import onnx_obstacles
from trtdebug.model.load import load_model


def test_quantised_biases_are_one_obstacle_and_no_cut_ends_at_a_constant(tmp_path):
    text = """(float[1, 4] x) => (float[1, 4] y) {
        a = DequantizeLinear(first, step)
        b = DequantizeLinear(second, step)
        s = Add(first_float, x)
        y = Sum(s, a, b)
    }"""
    bias = np.arange(4, dtype=np.int32)
    path = graphs.save(tmp_path / "m.onnx", text, first=bias, second=bias, step=0.5, first_float=bias * 1.0)
    [finding] = onnx_obstacles(load_model(path), None)
    assert finding.where == "A" and "QuantizeBias=False" in finding.fix
    assert "--output x ends before it" in onnx_obstacles(load_model(path), [("S", "refused")])[0].fix
