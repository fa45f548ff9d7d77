"""The user's own callable as the reference."""

import numpy as np
import pytest

import trtdebug
from trtdebug.model.load import load_model
from trtdebug.runners.source import Source


@pytest.mark.parametrize(
    "name, code",
    [("exits_at_import", "raise SystemExit"), ("exits_when_run", "def run(x):\n    raise SystemExit")],
)
def test_a_reference_that_exits_is_an_error_and_no_pass(cli, example, tmp_path, name, code):
    script = tmp_path / f"{name}.py"
    script.write_text(code)
    done = cli("compare", *example, "--backend", "emulated", "--reference", f"{script}:run")
    assert done.code == 2 and "SystemExit" in done.err


def test_a_result_outlives_the_callables_buffer(example):
    model, buffer = load_model(example[0]), np.zeros(1)

    def reusing(x):
        buffer[:] = x
        return buffer

    source = Source(reusing, model)
    results = [source.run({model.inputs[0].name: np.array([number])}) for number in (1, 2)]
    assert [result[model.outputs[0].name].item() for result in results] == [1, 2]


def test_a_reference_that_returns_nothing_is_an_error(example):
    with pytest.raises(trtdebug.InputError, match="returns NoneType"):
        trtdebug.compare(*example, backend="emulated", reference=lambda x: None)
