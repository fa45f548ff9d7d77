"""The commands that a report prints for going on with a case."""

import shlex

import numpy as np

from tests import graphs
from trtdebug.jobs.case import open_case


def test_python_and_toml_values_become_flags_that_mean_the_same(cli, example, tmp_path):
    model = graphs.save(tmp_path / "m.onnx", "(float[1, 3, h, w] x) => (float[1, 3, h, w] y) { y = Neg(x) }")
    options = {
        "shape": {"x": (1, 3, 8, 6)},
        "scale": ["1/255", "1/128", "1/64"],
        "mean": np.array([-1, 0, 1]),
    }
    case = open_case(model, example[1], options)
    words = shlex.split(case.command("dump", to=tmp_path / "x.npy"))
    assert cli(*words[1:]).code == 0
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), case.samples[0].tensors["x"])
