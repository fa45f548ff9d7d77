import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.model.importers.helpers import layer, load, prototxt
from trtdebug.causes.build_risks import build_risks
from trtdebug.causes.obstacles import onnx_obstacles
from trtdebug.jobs.inspect_model import inspect_model
from trtdebug.model.load import ModelOptions


def onnx_file(folder, nodes, opset=13, kind=TensorProto.FLOAT, **constants):
    ports = [[helper.make_tensor_value_info(name, kind, [2, 2])] for name in "xy"]
    weights = [numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "g", *ports, weights)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("mine", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), folder / "model.onnx")
    return folder / "model.onnx"


def step(op, inputs="x", output="y", **attributes):
    return helper.make_node(op, inputs.split(), [output], op, **attributes)


@pytest.mark.parametrize(
    "name, first_input, first_output, parameters",
    [
        ("onnx/mnist.onnx", "Input3", "Plus214_Output_0", 5994),
        ("caffe/lenet_v1.prototxt", "data", "prob", 431080),
        ("caffe/no_weights/googlenet_deploy.prototxt", "data", "prob", 6998552),
        ("uff/all_cnn.uff", "input_image", "AllCNN/Softmax", 32762),
        ("tf/all_cnn.pb", "input_layer_1", "AllCNN/Softmax", 32762),
    ],
)
def test_a_healthy_model_is_described_and_passes(cli, corpus, name, first_input, first_output, parameters):
    done = cli("inspect", corpus / name, "--json")
    assert done.code == 0 and done.json["parameters"] == parameters
    assert (done.json["inputs"][0]["name"], done.json["outputs"][0]["name"]) == (first_input, first_output)


def test_weights_alone(corpus):
    report = inspect_model(corpus / "caffe/cifar10.caffemodel")
    assert report.passed and report.data["blobs"]["ip1"] == [(10, 512), (10,)]


def test_all_of_a_frozen_graphs_obstacles_come_at_once(corpus):
    report = inspect_model(corpus / "tf/training_leftovers.pb")
    assert {f.where: (f.cause, f.details["obstacle"]) for f in report.findings} == {
        "jpeg_bytes": ("unsupported", "string"),
        "class_names": ("unsupported", "string"),
        "DecodeJpeg": ("unsupported", "decoder"),
        "image": ("unsupported", "default"),
        "is_training": ("unsupported", "default"),
        "bn/cond/Merge": ("unsupported", "conditional"),
        "bn/cond/FusedBatchNormV3": ("training-mode", "batch norm"),
    }
    assert [[port["name"] for port in report.data[side]] for side in ("inputs", "outputs")] == [
        ["image"],
        ["probs"],
    ]


@pytest.mark.parametrize(
    "name, options, expected",
    [
        ("kws_ds_cnn", {}, ["wav_data", "decoded_sample_data", "AudioSpectrogram", "Mfcc"]),
        ("kws_ds_cnn", {"input": ["Mfcc:1x49x10"]}, []),
        ("fsrcnn_small_x2", {}, ["IteratorGetNext"]),
        ("fsrcnn_small_x2", {"input": ["1x20x28x1"]}, []),
        ("all_cnn", {"output": ["AllCNN/Mean", "AllCNN/Mean:0"]}, ["AllCNN/Mean"]),
    ],
)
def test_flags_choose_the_part_of_a_frozen_graph_that_counts(corpus, name, options, expected):
    report = inspect_model(corpus / "tf" / f"{name}.pb", ModelOptions(**options))
    assert [finding.where for finding in report.findings] == expected


def test_many_obstacles_of_a_kind_are_condensed_but_all_named(tmp_path):
    layers = [layer("Mystery", top=f"m{n}") for n in range(9)]
    findings = inspect_model(prototxt(tmp_path, (1, 3), *layers, layer("Python", "", "m0"))).findings
    assert [finding.where for finding in findings] == ["m0", "m1", "m2", "m3", "m4", "out"]
    assert findings[4].details["likewise"] == ["m5", "m6", "m7", "m8"]


BLOCKED = [step("Det", "x", "a"), step("Fancy", "a", "b", domain="mine"), step("Dropout", "b ratio on")]


def test_onnx_obstacles_with_whatever_parser_is_here(tmp_path):
    report = inspect_model(onnx_file(tmp_path, BLOCKED, ratio=np.float32(0.5), on=True))
    found = {(finding.cause, finding.where) for finding in report.findings}
    assert found >= {("unsupported", "Det"), ("unsupported", "Fancy"), ("training-mode", "Dropout")}


@pytest.mark.parametrize(
    "refused, expected",
    [
        (None, [("Det", "suspected"), ("Fancy", "suspected")]),
        ([("Fancy", "Plugin not found")], [("Fancy", "confirmed"), ("Det", "suspected")]),
        ([], []),
    ],
)
def test_the_parsers_answer_comes_before_the_documentation(tmp_path, refused, expected):
    model = load(onnx_file(tmp_path, BLOCKED, ratio=np.float32(0.5), on=False))
    assert [(f.where, f.certainty) for f in onnx_obstacles(model, refused)] == expected


@pytest.mark.parametrize("outputs, causes", [("y", []), ("y a b c d", ["training-mode"])])
def test_an_old_batch_norm_shows_its_mode_by_its_outputs(tmp_path, outputs, causes):
    norm = helper.make_node("BatchNormalization", list("xwwww"), outputs.split(), "norm")
    model = load(onnx_file(tmp_path, [norm], opset=12, w=np.ones(2, np.float32)))
    assert [finding.cause for finding in onnx_obstacles(model, None)] == causes


def test_a_model_of_strings_is_described_too(tmp_path):
    report = inspect_model(onnx_file(tmp_path, [step("Identity")], kind=TensorProto.STRING))
    assert not report.passed and report.data["outputs"][0]["name"] == "y"


@pytest.mark.parametrize(
    "nodes, options, remark",
    [
        ([step("Relu")], {"opset": 18}, "opset 18 is past 17"),
        ([step("LayerNormalization", "x w")], {"opset": 17, "w": np.ones(2, "f")}, "8.5 has no LayerNorm"),
        ([step("Abs")], {"kind": TensorProto.INT64}, "narrows to INT32"),
        ([step("Mul", "x w")], {"w": np.float32(-1e5)}, "constant w lies outside FP16"),
        ([step("Mul", "x w")], {"w": np.float32("nan")}, "holds NaN"),
        ([step("NonZero")], {}, "depends on the data"),
        ([step("QuantizeLinear", "x w z")], {"w": np.float32(1), "z": np.uint8(3)}, "zero point"),
        ([step("Slice", "x start end")], {"start": [0], "end": [2**63 - 1]}, None),
        ([step("Add", "x mask")], {"mask": np.float32("-inf")}, None),
    ],
)
def test_what_only_endangers_a_build_is_a_note(tmp_path, nodes, options, remark):
    model = load(onnx_file(tmp_path, nodes, **options))
    assert [remark in risk for risk in build_risks(model)] == ([True] if remark else [])
    assert not onnx_obstacles(model, None)
