"""Frozen graphs: finding the network in them needs no TensorFlow, and converting it does."""

import sys

import numpy as np
import pytest

from scripts.legacy_files import tensorflow_node as node
from tests.model.importers.helpers import assert_close, load, needs_tensorflow, noise, operators, run
from trtdebug.errors import InputError, SetupError
from trtdebug.files import cache_folder
from trtdebug.model.importers.tensorflow.obstacles import obstacles
from trtdebug.model.importers.tensorflow.plan import Plan

FLOAT, BOOL = np.dtype("float32"), np.dtype("bool")
X = noise(2, 3)
INPUT = node("x", "Placeholder", dtype=FLOAT, shape=[-1, 3])


def constant(name, values):
    return node(name, "Const", dtype=np.asarray(values).dtype, value=np.asarray(values))


def graph(folder, *nodes):
    (folder / "graph.pb").write_bytes(b"".join(nodes))
    return folder / "graph.pb"


def conditional(folder, *flag):
    """-x if `flag` is true, else |x|."""
    branches = [node("yes", "Neg", "switch:1", T=FLOAT), node("no", "Abs", "switch:0", T=FLOAT)]
    switch = node("switch", "Switch", "x", "flag", T=FLOAT)
    return graph(folder, INPUT, *flag, switch, *branches, node("y", "Merge", "no", "yes", T=FLOAT, N=2))


def defaulting_to(value):
    return constant("default", value), node("flag", "PlaceholderWithDefault", "default", dtype=BOOL, shape=[])


def ports(plan):
    return [spec.name for spec in plan.inputs], plan.outputs


@pytest.mark.parametrize(
    "flag, given, branch",
    [
        (defaulting_to(True), {}, "yes"),
        (defaulting_to(False), {}, "no"),
        (defaulting_to(True), {"flag=False": None}, "no"),
        (
            [node("is_training", "Placeholder", dtype=BOOL), node("flag", "LogicalNot", "is_training")],
            {},
            "yes",
        ),
    ],
)
def test_a_flag_decides_its_conditional(tmp_path, flag, given, branch):
    plan = Plan(conditional(tmp_path, *flag), given, [])
    assert list(plan.kept) == ["switch", branch, "y"] and ports(plan) == (["x"], ["y"])


def test_a_flag_of_unknown_meaning_stays_an_input(tmp_path):
    plan = Plan(conditional(tmp_path, node("flag", "Placeholder", dtype=BOOL, shape=[])), {}, [])
    assert ports(plan) == (["x", "flag"], ["y"])
    assert "--input flag=false" in obstacles(plan)[0].fix


def test_a_bottleneck_placeholder_is_no_input(tmp_path):
    features = constant("w", noise(3, 3)), node("features", "MatMul", "x", "w", T=FLOAT)
    bottleneck = node("bottleneck", "PlaceholderWithDefault", "features", dtype=FLOAT, shape=[-1, 3])
    path = graph(tmp_path, INPUT, *features, bottleneck, node("y", "Relu", "bottleneck", T=FLOAT))
    assert ports(Plan(path, {}, [])) == (["x"], ["y"])
    assert ports(Plan(path, {"bottleneck:0": None}, [])) == (["bottleneck"], ["y"])


def split_in_two(folder, *after):
    split = node("halves", "Split", "axis", "x", T=FLOAT, num_split=2)
    return graph(folder, INPUT, constant("axis", np.int32(0)), split, *after)


def test_every_result_of_a_last_node_is_an_output(tmp_path):
    assert Plan(split_in_two(tmp_path), {}, []).outputs == ["halves", "halves:1"]


@needs_tensorflow
@pytest.mark.parametrize("cut, expected", [("halves:0", -X[1:]), ("halves:1", X[:1])])
def test_a_cut_at_one_output_of_a_node_keeps_its_others(tmp_path, cut, expected):
    model = load(split_in_two(tmp_path, node("y", "Sub", "halves", "halves:1", T=FLOAT)), input=[cut])
    fed = [X if spec.name == "x" else np.zeros((1, 3), np.float32) for spec in model.inputs]
    assert_close(run(model, *fed)["y"], expected)


@needs_tensorflow
def test_an_operation_that_only_a_later_opset_has_is_refused(tmp_path):
    with pytest.raises(InputError, match="Expm1 y"):
        load(graph(tmp_path, INPUT, node("y", "Expm1", "x", T=FLOAT)))


def test_batch_norm_is_in_training_mode_unless_it_says_otherwise(tmp_path):
    norms = node("a", "FusedBatchNorm", "x"), node("b", "FusedBatchNormV3", "a", is_training=False)
    found = obstacles(Plan(graph(tmp_path, INPUT, *norms), {}, []))
    assert [(f.cause, f.where, f.fix) for f in found] == [
        ("training-mode", "a", "export the graph for inference")
    ]


def test_variables_and_foreign_operations_are_obstacles(tmp_path):
    path = graph(tmp_path, INPUT, node("w", "VariableV2", dtype=FLOAT), node("y", "MyOp", "x", "w"))
    assert [(f.where, f.certainty) for f in obstacles(Plan(path, {}, []))] == [
        ("w", "confirmed"),
        ("y", "suspected"),
    ]
    with pytest.raises(InputError, match="not frozen"):
        load(path)


@pytest.mark.parametrize(
    "options, problem",
    [
        ({"output": ["prob"]}, "no tensor or node called prob"),
        ({"output": ["bn/cond/FusedBatchNormV3"]}, "does not run at inference"),
        ({"output": ["label"]}, "class_names holds strings"),
        ({"input": ["probs"], "output": ["features"]}, "do not depend on --input probs"),
        ({"input": ["is_training=perhaps"]}, "not true, false or a number"),
    ],
)
def test_impossible_cuts(corpus, options, problem):
    with pytest.raises(InputError, match=problem):
        load(corpus / "tf/training_leftovers.pb", **options)


def test_without_tensorflow_the_error_says_how_to_install_it(corpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(SetupError) as caught:
        load(corpus / "tf/all_cnn.pb")
    assert "pip install tensorflow tf2onnx" in caught.value.fix


@needs_tensorflow
def test_a_second_load_needs_no_tensorflow_unless_the_cache_is_damaged(corpus, monkeypatch):
    first = load(corpus / "tf/all_cnn.pb")
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    again = load(corpus / "tf/all_cnn.pb")
    assert (again.digest, again.files, again.format) == (first.digest, first.files, "tensorflow")
    with pytest.raises(SetupError):
        load(corpus / "tf/all_cnn.pb", output=["AllCNN/Mean"])
    (entry,) = cache_folder().rglob("*.onnx")
    entry.write_bytes(entry.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(SetupError):
        load(corpus / "tf/all_cnn.pb")


@needs_tensorflow
def test_an_undecided_conditional_becomes_an_if(tmp_path):
    model = load(conditional(tmp_path, node("flag", "Placeholder", dtype=BOOL, shape=[])))
    assert "If" in operators(model)
    assert_close(run(model, X, np.array(True))["y"], -X)
    assert_close(run(model, X, np.array(False))["y"], abs(X))


@needs_tensorflow
def test_a_foreign_operation_stops_only_what_needs_it(tmp_path):
    path = graph(
        tmp_path,
        INPUT,
        node("a", "Abs", "x", T=FLOAT),
        node("b", "MyOp", "a"),
        node("y", "Neg", "b:1", T=FLOAT),
    )
    with pytest.raises(InputError, match="MyOp b"):
        load(path)
    assert_close(run(load(path, output=["a:0"]), X)["a"], abs(X))
    tail = load(path, input=["b:1:2x3"])
    assert tail.inputs[0].name == "b:1"
    assert_close(run(tail, X)["y"], -X)


@needs_tensorflow
def test_a_graph_as_tensorflow_1_programs_built_them(tmp_path, cli):
    import tensorflow.compat.v1 as tf

    modern = tf.control_flow_v2_enabled()
    tf.disable_control_flow_v2()
    with tf.Graph().as_default() as built, tf.device("/gpu:3"):
        x, keep = tf.placeholder(tf.float32, [None, 3], "x"), tf.placeholder(tf.float32, name="keep_prob")
        with tf.control_dependencies([tf.assert_less(x, 100.0)]):
            dropped = x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))
        _, doubled = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), [0, dropped])
        tf.identity(doubled, "y")
    if modern:
        tf.enable_control_flow_v2()
    path = graph(tmp_path, built.as_graph_def().SerializeToString())
    done = cli("convert", path, "-o", tmp_path / "x.onnx", "--json")
    assert done.code == 0 and done.json["tensors"], done.out
    assert_close(run(load(tmp_path / "x.onnx"), X)["y"], 8 * X)
