"""The cached reference is used again only while nothing that it depends on has changed."""

import numpy as np
import pytest

from tests import graphs
from trtdebug.jobs import remembered
from trtdebug.judge.oracle import Oracle
from trtdebug.judge.task import Hints
from trtdebug.judge.tensor import Tolerance
from trtdebug.model.load import load_model
from trtdebug.runners.tensorrt.cache import Cache

TEXT = "(float[4, 8] x) => (float[4, 8] y, float[4, 8] z) { y = Mul(x, k)\n z = Tanh(y) }"


@pytest.fixture
def expect(tmp_path):
    """Gives the expectation, and whether the reference had to run for it."""

    def call(gain=3.0, seed=0, precision="fp16", atol=None, task=None):
        model = load_model(graphs.save(tmp_path / "m.onnx", TEXT, k=gain))
        oracle = Oracle(model, Tolerance(atol), hints=Hints(task))
        runs, live = [], oracle.expect
        oracle.expect = lambda *arguments: runs.append(1) or live(*arguments)
        feeds = {"x": graphs.noise(4, 8, seed=seed)}
        return remembered.remembered_expectation(oracle, feeds, precision, Cache()), bool(runs)

    return call


def test_a_repeat_gets_the_same_outputs_and_draws_without_running(expect):
    (first, _), (second, ran) = expect(), expect()
    assert not ran
    np.testing.assert_equal((second.outputs, second.draws("fp16")), (first.outputs, first.draws("fp16")))


@pytest.mark.parametrize(
    "change", [{"gain": 3.001}, {"seed": 1}, {"precision": "tf32"}, {"atol": 0.1}, {"task": "none"}]
)
def test_any_change_runs_the_reference_again(expect, change):
    expect()
    assert expect(**change)[1]


def test_so_does_another_onnx_runtime(expect, monkeypatch, tmp_path):
    expect()
    (tmp_path / "__init__.py").write_text('__version__ = "99"')
    monkeypatch.setattr(remembered.find_spec("onnxruntime"), "origin", str(tmp_path / "__init__.py"))
    assert expect()[1]
