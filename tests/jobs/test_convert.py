import shutil

import numpy as np
import onnx
import pytest

import trtdebug
from scripts.legacy_files import tensorflow_node as node
from tests.model.importers.helpers import (
    assert_close,
    assert_valid,
    layer,
    load,
    needs_tensorflow,
    noise,
    prototxt,
    recorded,
    run,
)
from trtdebug.model.importers.caffe.weights import read_mean
from trtdebug.runners.tensorflow import TensorFlowGraph


def test_it_writes_a_plain_onnx_file_and_says_what_it_did(cli, corpus, tmp_path):
    done = cli("convert", corpus / "caffe/hed_narrow.prototxt", "-o", tmp_path / "hed.onnx", "--json")
    assert done.code == 0 and "34, 35, 36, 38, 42" in done.json["notes"][0]
    assert done.json["inputs"] == [{"name": "data", "dtype": "float32", "shape": [1, 3, 40, 56]}]
    assert_valid(tmp_path / "hed.onnx")


@pytest.mark.parametrize("flags", [("--shape", "1x28x28x1"), ("--input", "input_image:1x28x28x1")])
def test_either_flag_sets_a_shape(cli, corpus, tmp_path, flags):
    assert cli("convert", corpus / "uff/all_cnn.uff", "-o", tmp_path / "x.onnx", *flags).code == 0
    assert load(tmp_path / "x.onnx").inputs[0].shape == (1, 28, 28, 1)


def test_an_onnx_model_is_cut(corpus, tmp_path):
    trtdebug.convert(corpus / "onnx/mnist.onnx", tmp_path / "head.onnx", output="Pooling66_Output_0")
    assert load(tmp_path / "head.onnx").outputs[0].shape == (1, 8, 14, 14)


def test_it_never_writes_over_its_sources(cli, corpus, tmp_path):
    model = shutil.copy(corpus / "caffe/cifar10.prototxt", tmp_path)
    weights = tmp_path / "cifar10.caffemodel"
    shutil.copy(corpus / "caffe" / weights.name, weights)
    (tmp_path / "link.onnx").symlink_to(weights)
    for target in (model, weights, tmp_path / "link.onnx"):
        assert cli("convert", model, "-o", target).code == 2
    assert weights.read_bytes() == (corpus / "caffe" / weights.name).read_bytes()


def test_an_unknown_layer_leaves_no_file(cli, tmp_path):
    done = cli("convert", prototxt(tmp_path, (1, 3), layer("Mystery")), "-o", tmp_path / "x.onnx")
    assert done.code == 2 and "Mystery layer out" in done.err and not (tmp_path / "x.onnx").exists()


def test_batch_norm_in_training_mode_is_converted_but_fails(cli, corpus, tmp_path):
    source = corpus / "caffe/layers/batchnorm_eltwise.prototxt"
    text = source.read_text().replace(
        '"BatchNorm"', '"BatchNorm" batch_norm_param { use_global_stats: false }'
    )
    (tmp_path / "net.prototxt").write_text(text)
    flags = ("--weights", source.with_suffix(".caffemodel"), "-o", tmp_path / "x.onnx", "--json")
    done = cli("convert", tmp_path / "net.prototxt", *flags)
    assert (done.code, done.causes) == (1, ["training-mode"]) and (tmp_path / "x.onnx").exists()


def test_a_mean_file_is_subtracted_wherever_it_is_named(cli, corpus, tmp_path):
    import cv2

    image, mean = corpus / "images/digit_7.png", corpus / "caffe/mnist_mean.binaryproto"
    expected = (cv2.imread(str(image), 0) - read_mean(mean))[None] / 256
    training = corpus / "caffe/lenet_v1_image_data.prototxt"
    trtdebug.convert(training, tmp_path / "x.onnx")
    deploy = (corpus / "caffe/lenet_v1.prototxt", "--mean", mean)
    scaled, given = (*deploy, "--scale", "1/256"), (training, "--mean", mean)
    for (model, *flags), factor in (
        ([training], 1),
        ([tmp_path / "x.onnx"], 1),
        (deploy, 256),
        (scaled, 1),
        (given, 1),
    ):
        assert cli("dump", model, image, "-o", tmp_path / "x.npy", *flags).code == 0
        assert_close(np.load(tmp_path / "x.npy"), expected * factor)


def test_a_missing_mean_file_is_a_note(cli, corpus, tmp_path):
    model, image = corpus / "caffe/cifar10_train_test.prototxt", corpus / "images/cat.jpg"
    done = cli("dump", model, image, "--input", "data:1x3x32x32", "-o", tmp_path / "x.npy", "--json")
    assert done.code == 0 and any("mean.binaryproto is missing" in note for note in done.json["notes"])


@needs_tensorflow
def test_training_leftovers_are_remedied_and_checked(cli, corpus, tmp_path):
    outputs = ("--output", "probs", "--output", "probs:0", "--output", "features")
    done = cli("convert", corpus / "tf/training_leftovers.pb", "-o", tmp_path / "x.onnx", *outputs, "--json")
    assert done.code == 0 and [(t["name"], t["ok"]) for t in done.json["tensors"]] == [
        ("probs", True),
        ("features", True),
    ]
    graph = onnx.load(tmp_path / "x.onnx").graph
    assert [value.name for value in graph.input] == ["image"]
    assert not any(name.endswith(":0") or node.op_type == "If" for node in graph.node for name in node.output)


@needs_tensorflow
def test_the_training_branch_converts_faithfully_and_fails(cli, corpus, tmp_path):
    flags = ("--input", "is_training=true", "-o", tmp_path / "x.onnx", "--json")
    done = cli("convert", corpus / "tf/training_leftovers.pb", *flags)
    assert (done.code, done.causes) == (1, ["training-mode"]) and done.json["tensors"][0]["ok"]
    assert "--input is_training=false" in done.json["findings"][0]["fix"]


@needs_tensorflow
def test_a_result_that_differs_from_tensorflow_fails(cli, tmp_path):
    kind, size = np.dtype("float32"), np.array([1, 16], np.int32)
    nodes = [
        node("x", "Placeholder", dtype=kind, shape=[1, 1, 30, 1]),
        node("size", "Const", dtype=size.dtype, value=size),
        node("y", "ResizeNearestNeighbor", "x", "size", T=kind),  # ONNX Runtime rounds sample 8 otherwise
    ]
    (tmp_path / "graph.pb").write_bytes(b"".join(nodes))
    done = cli("convert", tmp_path / "graph.pb", "-o", tmp_path / "x.onnx", "--json")
    assert (done.code, done.causes) == (1, ["export"])


@needs_tensorflow
def test_a_random_graph_is_not_blamed_on_the_conversion(cli, tmp_path):
    kind = np.dtype("float32")
    nodes = [node("x", "Placeholder", dtype=kind, shape=[9]), node("size", "Shape", "x", T=kind)]
    nodes.append(node("y", "RandomUniform", "size", dtype=kind, T=np.dtype("int32")))
    nodes.append(node("sum", "AddV2", "x", "y", T=kind))
    (tmp_path / "graph.pb").write_bytes(b"".join(nodes))
    done = cli("convert", tmp_path / "graph.pb", "-o", tmp_path / "x.onnx", "--json")
    assert (done.code, done.causes) == (1, ["training-mode"])


@needs_tensorflow
def test_tensorflow_runs_a_cut_graph_under_the_names_it_is_given(corpus):
    inputs, outputs = recorded(corpus / "tf/kws_ds_cnn.expected.npz")
    runner = TensorFlowGraph(corpus / "tf/kws_ds_cnn.pb", ["Mfcc:0"], ["labels_softmax"])
    assert_close(runner.run({"Mfcc:0": inputs["Mfcc"]})["labels_softmax"], outputs["labels_softmax"])
    x = noise(1, 49, 10)
    assert_close(
        runner.run({"Mfcc:0": x})["labels_softmax"],
        run(load(corpus / "tf/kws_ds_cnn.pb"), x)["labels_softmax"],
    )
