from types import SimpleNamespace

import numpy as np
import pytest

from scripts.legacy_files import Uff
from trtdebug.model.load import load_model
from trtdebug.runners.tensorrt.legacy import native_order
from trtdebug.runners.tensorrt.profile import Profile


@pytest.mark.parametrize(("order", "shape"), [("N+C", [2, 10, 12, 3]), ("NC+", [2, 3, 10, 12])])
def test_the_uff_parser_is_given_chw_whatever_the_graph_has(tmp_path, order, shape):
    uff = Uff()
    kernel = np.ones((1, 1, 3, 4), np.float32)
    output = uff.add("Conv", uff.input([-1, *shape[1:]]), kernel, inputs_orders=(order, "+CK"))
    model = load_model(uff.write(tmp_path / "net.uff", output))
    given = native_order(SimpleNamespace(has_legacy_parsers=True), model, Profile({"x": [shape] * 3}), ())
    assert (given["batch"], given["inputs"]) == (2, {"x": [3, 10, 12]})
