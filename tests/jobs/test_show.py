import shutil

import numpy as np
import pytest
from PIL import Image

import trtdebug
from tests.graphs import noise, save

MAGENTA = (214, 60, 178)
TEXT = """(float[1, 3, 32, 32] x) => (float[1, 20, 32, 32] square) {
    conv = Conv(x, w)
    square = Mul(conv, conv)
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, examples):
    monkeypatch.chdir(tmp_path)
    shutil.copy(examples / "image.png", "image.png")
    weights = noise(20, 3, 1, 1)
    save(tmp_path / "m.onnx", TEXT, w=weights)
    weights[17] *= 1000
    save(tmp_path / "loud.onnx", TEXT, w=weights)


@pytest.fixture
def pixels():
    return np.asarray(Image.open("image.png").convert("RGB").resize((448, 320)))


def sheet():
    return np.asarray(Image.open("trtdebug-show.png"))


def holds(picture):
    """Whether the sheet has these very pixels in it."""
    height, width, _ = picture.shape
    corners = np.argwhere((sheet() == picture[0, 0]).all(axis=2))
    drawn = sheet()
    return any(np.array_equal(drawn[y : y + height, x : x + width], picture) for y, x in corners)


def drawn(outcome):
    return {facts["name"]: facts for facts in outcome.json["contents"]}


@pytest.mark.parametrize(
    ("layer", "names"),
    [
        ("Conv", ["conv"]),
        ("conv", ["conv"]),
        ("*", ["conv", "square"]),
        ("x", ["x"]),
        (None, ["x", "square"]),
    ],
)
def test_layers_go_by_node_tensor_or_glob(cli, layer, names):
    outcome = cli("show", "m.onnx", "image.png", *(["--layer", layer] if layer else []), "--json")
    assert (outcome.code, list(drawn(outcome))) == (0, names)
    assert sheet().std() > 20


def test_both_sides_show_the_channels_that_differ(cli):
    facts = drawn(cli("show", "m.onnx", "image.png", "--layer", "conv", "--against", "loud.onnx", "--json"))
    assert facts["conv"]["error"] > 1 and 17 in facts["conv"]["channels"]
    assert len(facts["conv"]["channels"]) == 16


def test_an_overflow_is_magenta(cli):
    for precision, broken in (("fp32", False), ("fp16", True)):
        outcome = cli("show", "loud.onnx", "image.png", "--backend", "emulated", "--precision", precision)
        assert "TensorRT did not run" in outcome.out
        assert (sheet() == MAGENTA).all(axis=2).any() == broken


def test_an_engine_gives_its_layers_and_an_engine_file_its_outputs(cli, install_fake):
    install_fake("10")
    outcome = cli("show", "m.onnx", "image.png", "--layer", "conv", "--side", "both", "--json")
    assert outcome.json["backend"] == "tensorrt" and drawn(outcome)["conv"]["error"] < 0.01
    assert cli("build", "loud.onnx", "-o", "loud.engine").code == 0
    assert (
        drawn(cli("show", "m.onnx", "image.png", "--against", "loud.engine", "--json"))["square"]["error"] > 1
    )
    refused = cli("show", "m.onnx", "image.png", "--against", "loud.engine", "--layer", "conv")
    assert refused.code == 2 and "only the model's outputs" in refused.err


def test_a_recording_is_a_side():
    np.zeros((1, 20, 32, 32), np.float32).tofile("out.raw")
    report = trtdebug.show("m.onnx", "image.png", against="out.raw", channels=[3, 4])
    assert (report.data["contents"][1]["error"], report.data["contents"][1]["channels"]) == (1, [3, 4])


def test_an_input_becomes_its_picture_again(cli, pixels):
    np.save("x.npy", np.float32((pixels[..., ::-1] - [10, 20, 30]) / 7).transpose(2, 0, 1)[None])
    assert cli("show", "x.npy").code == 0 and not holds(pixels)
    assert cli("show", "x.npy", "--mean", "10,20,30", "--std", "7", "--color", "bgr").code == 0
    assert holds(pixels)


@pytest.mark.parametrize(
    ("dtype", "flags"),
    [
        ("float32", ""),
        ("uint8", "--dtype uint8"),
        ("uint8", "--shape 320x448x3"),
        ("float16", "--shape 1x320x448x3"),
        ("float64", "--shape 1x320x448x3 --dtype float64"),
    ],
)
def test_headerless_files(cli, pixels, dtype, flags):
    pixels.astype(dtype).tofile("x.raw")
    assert cli("show", "x.raw", *flags.split()).code == 0
    assert holds(pixels)


def test_doubles_read_as_floats_are_remarked_on(cli, pixels):
    (pixels / 255).tofile("x.raw")
    assert "try another --dtype" in cli("show", "x.raw", "--shape", "1x320x448x3").out


def test_a_frame_is_picked(cli, pixels):
    np.float32([pixels, 255 - pixels]).transpose(0, 3, 1, 2).tofile("ip_tensor_dump.bin")
    assert "frame 1 of 2" in cli("show", "ip_tensor_dump.bin", "--shape", "1x3x320x448", "--frame", 1).out
    assert holds(255 - pixels)


def test_a_wrong_layout_is_named_and_drawn_both_ways(cli, pixels):
    np.save("x.npy", pixels.reshape(1, 3, 320, 448))
    outcome = cli("show", "x.npy", "--json")
    assert (outcome.code, outcome.causes) == (1, ["layout"])
    assert "transpose(2, 0, 1)" in outcome.json["findings"][0]["fix"]
    assert holds(pixels) and holds(pixels.reshape(3, 320, 448).transpose(1, 2, 0))


@pytest.mark.filterwarnings("error")
def test_any_dump_can_be_drawn(cli):
    odd = {
        "<b>caf\u00e9\n" + "x" * 300: noise(2, 3, 4, 5, 6),
        "scalar": np.float64(1e308),
        "empty": np.zeros((0, 4)),
        "flags": noise(1, 3, 20, 20) > 0,
        "ids": np.arange(1000),
        "boxes": noise(1, 8400, 84),
        "nan": np.full((1, 3, 16, 16), np.nan, np.float16),
    }
    np.savez("odd.npz", **odd)
    outcome = cli("show", "odd.npz", "--json")
    assert (outcome.code, list(drawn(outcome))) == (0, list(odd))
    assert list(drawn(cli("show", "odd.npz", "--layer", "*s", "--json"))) == ["flags", "ids", "boxes"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.onnx image.png --layer sqare", "did you mean square"),
        ("m.onnx image.png -o image.png", "is an input"),
        ("m.onnx . -o image.png", "is an input"),
        ("m.onnx image.png -o x.raw", "is not a PNG picture"),
        ("m.onnx image.png -o new.jpg", "end it in .png"),
        ("m.onnx image.png --layer conv --channels 20", "from 0 to 19"),
        ("m.onnx image.png --channels 5-2", "write 0-15,40"),
        ("m.onnx image.png --channels 0-999999999", "limit"),
        ("m.onnx image.png --layer conv --slot 1", "holds 1"),
        ("m.onnx image.png --frame 1", "the last of image.png is 0"),
        ("m.onnx --dtype uint8", "is for a tensor file"),
        ("x.raw --shape 1x7x7", "holds 400 bytes"),
        ("x.raw --shape y:10x10", "has no tensor called y"),
        ("x.raw --dtype flaot32", "did you mean float32"),
        ("x.raw --precision fp16", "--precision is not for a tensor file"),
        ("x.raw x.raw", "takes no INPUT"),
        ("x.npy --dtype uint8", "states its own type"),
        ("x.npy --shape 3x3", "does not make 3x3"),
        ("absent.npy", "No such file"),
    ],
)
def test_bad_input_changes_nothing(cli, tmp_path, arguments, message):
    noise(100).tofile("x.raw")
    np.save("x.npy", noise(100))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = cli("show", *arguments.split())
    assert outcome.code == 2 and message in outcome.err, outcome
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_video_is_drawn_frame_by_frame(pixels):
    np.save("clip.npy", np.stack([pixels] * 5).transpose(3, 0, 1, 2)[None])
    [facts] = trtdebug.show("clip.npy").data["contents"]
    assert (facts["layout"], facts["channels"]) == ("CHW", [0, 1, 2, 3, 4])


def test_a_list_is_drawn_when_only_one_side_has_entries(tmp_path):
    text = "(float[8] x) => (float[?] y) { high = Greater(x, least)\n y = Compress(x, high) }"
    full, empty = (save(tmp_path / f"{least}.onnx", text, least=least) for least in (-9.0, 9.0))
    for model, other in ((full, empty), (empty, full)):
        report = trtdebug.show(model, noise(8), layer="y", against=other)
        assert report.data["contents"][0]["channels"] == [0]
