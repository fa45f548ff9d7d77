import numpy as np
import pytest

from tests.graphs import noise, save
from trtdebug.errors import InputError
from trtdebug.model.load import load_model
from trtdebug.runners.recorded import Recorded

ROWS = noise(6, 5)


@pytest.fixture
def stacked(tmp_path):
    """Six rows in one file, recorded from the given number of samples."""
    model = load_model(save(tmp_path / "m.onnx", "(float[n, 5] x) => (float[n, 5] y) { y = Relu(x) }"))
    np.save(tmp_path / "y.npy", ROWS)
    return lambda samples: Recorded(tmp_path / "y.npy", model, range(samples), None)


def test_each_sample_gets_its_own_rows(stacked):
    np.testing.assert_array_equal(stacked(3).play(1, {"y": noise(2, 5)})["y"], ROWS[2:4])


def test_rows_that_do_not_divide_among_the_samples_are_refused(stacked):
    with pytest.raises(InputError, match="4 were given"):
        stacked(4)


def test_a_short_last_batch_is_not_taken_for_truncated_outputs(stacked):
    with pytest.raises(InputError, match="6 rows, too few for 2 batches of 4"):
        stacked(2).play(0, {"y": noise(4, 5)})
