"""Prototxts and weights as people really have them: names, cuts, training nets and mix-ups."""

import json
import shutil
import struct

import numpy as np
import pytest

from scripts.legacy_files import blob, field, write_caffemodel
from tests.model.importers.helpers import assert_close, layer, load, noise, prototxt, run
from trtdebug.errors import InputError
from trtdebug.model.importers.caffe.weights import read_blobs, read_mean
from trtdebug.model.weights import Stored, read

X = noise(1, 2, 4, 4)
CONV = "convolution_param { num_output: 3 kernel_size: 1 bias_term: false }"
KERNEL = noise(3, 2, 1, 1)


def plus(number, **blobs):
    return layer("Power", f"power_param {{ shift: {number} }}", **blobs)


def test_a_blob_name_means_its_last_writer(tmp_path):
    layers = [
        plus(1, top="data", name="centre"),
        plus(10, top="a"),
        plus(100, bottom="a", top="early"),
        plus(1000, bottom="a", top="a", name="again"),
        layer("Dropout", bottom="a", top="a", name="again"),
    ]
    path = prototxt(tmp_path, X.shape, *layers)
    model = load(path)
    assert [node.name for node in model.graph.node] == ["centre", "a", "early", "again", "again_2"]
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["data", "early", "a"]
    assert_close(run(model, X)["early"], X + 111)
    assert_close(run(model, X)["a"], X + 1011, 1e-3)
    assert_close(run(load(path, output=["centre"]), X)["centre"], X + 1)


def test_unknown_layers_are_all_named_and_can_be_cut_off(tmp_path):
    layers = [
        plus(1, top="a"),
        layer("Mystery", "", "a", "b"),
        plus(2, bottom="b", top="c"),
        layer("ROIPooling", "", "c"),
    ]
    path = prototxt(tmp_path, X.shape, *layers)
    with pytest.raises(InputError, match=r"Mystery layer b .* ROIPooling layer out") as caught:
        load(path)
    assert caught.value.cause == "unsupported" and "--output a" in caught.value.fix
    assert_close(run(load(path, output=["a"]), X)["a"], X + 1)
    assert_close(run(load(path, input=["b:1x2x4x4"], output=["c"]), X)["c"], X + 2)
    with pytest.raises(InputError, match="input b has no shape") as caught:
        load(path, input=["b"], output=["c"])
    assert "--input b:SHAPE" in caught.value.fix
    with pytest.raises(InputError, match="do not depend on --input c"):
        load(path, input=["c:1x2"], output=["a"])


def test_a_cut_takes_its_shape_from_the_part_before(corpus):
    model = load(corpus / "caffe/lenet_v1_image_data.prototxt", input=["pool1"], output=["ip1"])
    assert [spec.shape for spec in (*model.inputs, *model.outputs)] == [(1, 20, 12, 12), (1, 500)]
    assert "caffe.transform" not in model.metadata


def test_a_training_net_keeps_its_test_phase_and_its_transform(tmp_path):
    mean = noise(1, 2, 6, 6)
    (tmp_path / "mean.binaryproto").write_bytes(blob(mean))
    write_caffemodel(tmp_path / "net.caffemodel", [("conv", [KERNEL])])
    transform = 'transform_param { scale: 0.5 crop_size: 4 mean_file: "C:\\\\work\\\\mean.binaryproto" }'
    layers = [
        layer("Data", "include { phase: TRAIN } transform_param { scale: 9 }", "", "data label"),
        layer("Data", f"include {{ phase: TEST }} {transform}", "", "data label"),
        layer("Slice", "", "label", "first second"),
        layer("Convolution", CONV, top="conv"),
        layer("Mystery", "exclude { phase: TEST }", "conv", "conv"),
        layer("Mystery", 'include { stage: "tuning" }', "conv", "conv"),
        plus(1, top="unwanted"),
        layer("Silence", "", "unwanted", "", name="silence"),
        layer("SoftmaxWithLoss", "", "conv first", "loss"),
    ]
    model = load(prototxt(tmp_path, None, *layers))
    assert [(s.name, s.shape) for s in (*model.inputs, *model.outputs)] == [
        ("data", X.shape),
        ("conv", (1, 3, 4, 4)),
    ]
    stored = json.loads(model.metadata["caffe.transform"])
    assert stored == {"scale": 0.5, "crop_size": 4, "mean_file": str(tmp_path / "mean.binaryproto")}
    assert model.metadata["trtdebug.source"] == "caffe"
    assert_close(read_mean(stored["mean_file"]), mean[0], 0)


def test_text_as_editors_and_forks_write_it(tmp_path):
    text = """\ufeff# réseau {\r\ninput: 'data'; input_dim: 1 input_dim: 2 input_dim: 4 input_dim: 4\r\n\r\n
        layers: { name: "type: A" type: RELU bottom: 'data', top: "out" quantise { bits: [8, 8] mode: FIXED }
        relu_param: { negative_slope: .5f threshold: 6 } }  """
    (tmp_path / "Net.PROTOTXT").write_bytes(text.encode())
    model = load(tmp_path / "Net.PROTOTXT")
    assert_close(run(model, X)["out"], np.maximum(X, X / 2))
    assert model.graph.node[0].name == "type: A"
    assert len(model.notes) == 1 and "ignored relu_param.threshold," in model.notes[0]


def test_a_forks_own_block_of_settings_is_not_ignored_silently(tmp_path):
    layers = [
        layer("ReLU6", "relu6_param { negative_slope: 0.1 } param { lr_mult: 0 }"),
        layer("SoftmaxWithLoss", "loss_param { normalize: false }", "out", "loss"),
    ]
    (note,) = load(prototxt(tmp_path, X.shape, *layers)).notes
    assert note.startswith("ignored relu6_param,")


@pytest.mark.parametrize(
    "text, problem",
    [
        ('net: "train.prototxt"\nbase_lr: 0.1', "is a Caffe solver"),
        ('input: "data"\nlayer { name: "a" type: "ReLU"', "cut short.*line 2"),
        ('input: "data" input_dim: 1 input_dim: 3\n' + layer("ReLU"), "four input_dim"),
        ('input: "data"\n' + layer("ReLU", bottom="date"), "reads date"),
        ('input: "data"\nlayers { layer { name: "a" type: "relu" } }', "has no type"),
        ("layer {" + "a {" * 5000, "not a Caffe prototxt"),
    ],
    ids=range(6),
)
def test_broken_prototxts(tmp_path, text, problem):
    (tmp_path / "net.prototxt").write_text(text)
    with pytest.raises(InputError, match=problem):
        load(tmp_path / "net.prototxt")


def test_weights_are_found_only_if_one_file_fits(tmp_path):
    path = prototxt(tmp_path, X.shape, layer("Convolution", CONV))
    write_caffemodel(tmp_path / "other.caffemodel", [("out", [noise(3, 2, 3, 3)])])
    with pytest.raises(InputError, match=r"no \.caffemodel beside it fits"):
        load(path)
    first = write_caffemodel(tmp_path / "iter_1.caffemodel", [("out", [KERNEL])])
    assert load(path).files == [path, first]
    shutil.copy(first, tmp_path / "iter_2.caffemodel")
    with pytest.raises(InputError, match=r"iter_1\.caffemodel, iter_2\.caffemodel all fit"):
        load(path)


@pytest.mark.parametrize(
    "model, weights, problem",
    [
        (
            "caffe/mtcnn_det1.prototxt",
            "caffe/mtcnn_det2.caffemodel",
            "28x3x3x3 for layer conv1, which needs 10x3x3x3",
        ),
        ("caffe/wechat_sr.prototxt", "caffe/cifar10.caffemodel", "0 blobs for layer conv0"),
        ("caffe/cifar10.caffemodel", "caffe/cifar10.prototxt", "holds only Caffe's weights"),
        ("caffe/cifar10.prototxt", "caffe/cifar10.prototxt", "--weights takes a .caffemodel"),
        ("caffe/cifar10.prototxt", "caffe/mnist_mean.binaryproto", "is not a .caffemodel"),
        ("uff/all_cnn.uff", "caffe/cifar10.caffemodel", "only for a Caffe prototxt"),
    ],
)
def test_mixed_up_files(corpus, model, weights, problem):
    with pytest.raises(InputError, match=problem):
        load(corpus / model, weights=corpus / weights)


def test_two_saved_layers_of_one_name_are_refused(tmp_path):
    write_caffemodel(tmp_path / "net.caffemodel", [("conv", [KERNEL]), ("conv", [KERNEL + 1])])
    twins = [layer("Convolution", CONV, top=top, name="conv") for top in ("a", "b")]
    with pytest.raises(InputError, match="two layers called conv"):
        load(prototxt(tmp_path, X.shape, *twins))


def test_weights_stay_in_their_file(corpus):
    model = load(corpus / "caffe/lenet_v1.prototxt")
    assert model.weights and all(isinstance(weight, Stored) for weight in model.weights.values())


@pytest.mark.parametrize(
    "data",
    [
        b"".join(b"\x2d" + struct.pack("<f", n) for n in (1, 2)),
        field(5, struct.pack("<f", 1)) + field(5, struct.pack("<f", 2)),
        field(8, struct.pack("<2d", 1, 2)),
        field(5, struct.pack("<2f", 1, 2)) + field(6, struct.pack("<2f", 7, 7)),
        field(10, 1) + field(12, struct.pack("<2f", 1, 2)),
        field(10, 2) + field(12, struct.pack("<2e", 1, 2)),
    ],
    ids=["unpacked", "in pieces", "double", "with gradients", "NVCaffe", "NVCaffe FP16"],
)
def test_every_encoding_of_a_blob(tmp_path, data):
    (tmp_path / "w").write_bytes(field(100, field(1, "a"), field(7, field(7, field(1, 2)), data)))
    assert read(read_blobs(tmp_path / "w")["a"][0]).tolist() == [1, 2]


def test_declared_sizes_are_checked_against_the_bytes(tmp_path, corpus):
    (tmp_path / "huge").write_bytes(field(7, field(1, 3, 2**30, 2**30)) + field(5, bytes(8)))
    with pytest.raises(InputError, match="holds 2 values"):
        read_mean(tmp_path / "huge")
    (tmp_path / "cut").write_bytes((corpus / "caffe/cifar10.caffemodel").read_bytes()[:70000])
    with pytest.raises(InputError, match="cut short"):
        load(corpus / "caffe/cifar10.prototxt", weights=tmp_path / "cut")
