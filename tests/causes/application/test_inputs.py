"""diagnose --app-input."""

import cv2
import numpy as np
import pytest
from onnx import helper
from PIL import Image

import trtdebug
from scripts.legacy_files import Uff
from tests.causes.application.helpers import (
    MEAN,
    STD,
    STRETCH,
    boxed,
    causes,
    classifier,
    confirmed,
    details,
    misread_pitch,
    normalised,
    photo,
    planes,
    right,
    save_model,
    saved,
    stretched,
)
from trtdebug.preprocess.recipe import MeanImage, Recipe

RGB = photo()
PIXELS = stretched(RGB)
X = normalised(PIXELS)
RIGHT = right(RGB)
NOISE = np.random.default_rng(0)


def filled(values, like=RIGHT):
    """The bytes of `values` in a zeroed buffer for `like`."""
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)[: like.nbytes]
    return np.pad(data, (0, like.nbytes - data.size)).view(like.dtype).reshape(like.shape)


def moved(x, dx, dy):
    return cv2.warpAffine(x, np.float32([[1, 0, dx], [0, 1, dy]]), (64, 64))


def tail(share, values):
    flat = RIGHT.reshape(-1).copy()
    flat[int(share * flat.size) :] = np.resize(values, flat.size)[int(share * flat.size) :]
    return flat.reshape(RIGHT.shape)


FAULTS = {
    "raw pixels": (
        "normalization",
        planes(PIXELS.astype("f4")),
        {"scale": 1, "mean": [0, 0, 0], "std": [1, 1, 1]},
    ),
    "own constants": (
        "normalization",
        planes(((PIXELS / 255 - [0.4, 0.5, 0.6]) / [0.3, 0.2, 0.1]).astype("f4")),
        {"mean": [0.4, 0.5, 0.6], "std": [0.3, 0.2, 0.1]},
    ),
    "one std": ("normalization", planes(((PIXELS - 255 * MEAN) * 0.01735).astype("f4")), {}),
    "twice": ("normalization", planes(normalised(X)), {}),
    "inverted": ("normalization", planes(normalised(255 - PIXELS)), {}),
    "reversed constants": (
        "normalization",
        planes(((PIXELS / 255 - MEAN[::-1]) / STD[::-1]).astype("f4")),
        {},
    ),
    "bgr": ("channel-order", planes(normalised(PIXELS[..., ::-1])), {"order": "bgr"}),
    "bgr after the mean": ("channel-order", planes(X[..., ::-1]), {"order": "bgr"}),
    "swapped in place": ("channel-order", planes(normalised(PIXELS[..., [2, 1, 2]])), {"order": "bgb"}),
    "reshaped, then normalised": (
        "layout",
        planes(normalised(PIXELS.reshape(3, 64, 64).transpose(1, 2, 0))),
        {"layout": "HWC"},
    ),
    "pitch of the 8-bit image": (
        "row-pitch",
        planes(normalised(misread_pitch(PIXELS, 256))),
        {"pitch_bytes": 256},
    ),
    "hwc bytes": ("layout", filled(X), {"layout": "HWC"}),
    "hwc array": ("layout", X[None], {"layout": "HWC"}),
    "cwh": ("layout", planes(X.swapaxes(0, 1)), {"layout": "CWH"}),
    "wch": ("layout", filled(X.transpose(1, 2, 0)), {}),
    "transposed twice": ("layout", planes(RIGHT.reshape(64, 64, 3)), {}),
    "padded channels": ("layout", filled(np.pad(X, ((0, 0), (0, 0), (0, 1)))), {}),
    "letterbox": ("letterbox", planes(normalised(boxed(RGB, pad=128))), {"pad": [128] * 3, "top": 9}),
    "crop": ("crop", right(RGB[:, 30:180]), {}),
    "off-centre crop": ("crop", right(RGB[10:120, 70:200]), {"source_crop": [10, 70, 110, 130]}),
    "nearest": (
        "resize",
        planes(normalised(stretched(RGB, interpolation=cv2.INTER_NEAREST))),
        {"filter": "nearest"},
    ),
    "resized twice": ("resize", right(stretched(RGB, (128, 128))), {}),
    "shift": ("shift", planes(moved(X, 5, -3)), {"dx": 5, "dy": -3}),
    "one pixel": ("shift", planes(moved(X, 1, 0)), {"dx": 1, "dy": 0}),
    "half a pixel": ("shift", planes(moved(X, 0.5, 0.25)), {"dx": 0.5, "dy": 0.25}),
    "wrapped rows": ("shift", np.roll(RIGHT, 2 * 64 + 20), {"dx": 20, "dy": 2}),
    "one plane": ("shift", planes(np.dstack([X[..., :2], moved(X, 0, 4)[..., 2]])), {"dy": 4}),
    "mirror": ("flip", right(RGB[:, ::-1]), {"axis": "horizontal"}),
    "bottom-up": ("flip", right(RGB[::-1]), {"axis": "vertical"}),
    "quarter turn": ("rotation", right(np.rot90(RGB, -1)), {"degrees": 90}),
    "half turn": ("rotation", right(np.rot90(RGB, 2)), {"degrees": 180}),
    "limited range": ("color-space", right(np.rint(RGB * (219 / 255) + 16).astype("u1")), {"offset": 16}),
    "yuv": ("color-space", right(cv2.cvtColor(RGB, cv2.COLOR_RGB2YCrCb)), {}),
    "gray": ("color-space", right(np.dstack([cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)] * 3)), {}),
    "saturated": ("clipping", planes(np.maximum(X, 0)), {"mode": "clamp"}),
    "wrapped": ("clipping", planes((PIXELS - np.uint8([124, 116, 104])) / (255 * STD)), {"mode": "wrap"}),
    "float64 bytes": ("dtype", filled(RIGHT.astype("f8")), {"dtype": "float64"}),
    "float64 array": ("dtype", RIGHT.astype("f8"), {"dtype": "float64"}),
    "float16 bytes": ("dtype", filled(RIGHT.astype("f2")), {"dtype": "float16"}),
    "pitch": (
        "row-pitch",
        filled(np.pad(RIGHT, ((0, 0),) * 3 + ((0, 8),), constant_values=np.nan)),
        {"pitch_bytes": 288},
    ),
    "whole pitched buffer": (
        "row-pitch",
        np.pad(RIGHT, ((0, 0),) * 3 + ((0, 64),)).reshape(-1),
        {"pitch_bytes": 512},
    ),
    "another size": ("resize", planes(normalised(stretched(RGB, (64, 96)))), {"size": [64, 96]}),
    "plane gaps": (
        "row-pitch",
        filled(np.pad(RIGHT, ((0, 0), (0, 0), (0, 4), (0, 0)))),
        {"plane_gap_bytes": 1024},
    ),
    "quarter": ("truncated", tail(1 / 4, 0), {"fraction": 0.25, "tail": "zeros"}),
    "junk bits": (
        "truncated",
        tail(1 / 3, NOISE.integers(1 << 32, size=999, dtype="u4").view("f4")),
        {"tail": "junk"},
    ),
    "old tail": ("truncated", tail(1 / 4, right(photo(1))), {"fraction": 0.25}),
    "short array": ("truncated", RIGHT.reshape(-1)[:3072], {"tail": "missing"}),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_confirmed_with_its_parameters(model, image, name):
    cause, tensor, parameters = FAULTS[name]
    report = trtdebug.diagnose(model, image, app_input=tensor, **STRETCH)
    assert causes(report) == confirmed(report) == [cause]
    for key, value in parameters.items():
        assert details(report, cause)[key] == (
            value if isinstance(value, str) else pytest.approx(value, abs=0.02)
        )
    assert "output_error" in details(report, cause)


@pytest.mark.parametrize(
    "tensor",
    [
        RIGHT,
        RIGHT[0],
        RIGHT.astype("f2"),
        RIGHT.astype("f2").astype("f4"),
        right(np.clip(RGB + NOISE.integers(-1, 2, RGB.shape), 0, 255).astype("u1")),
        planes(normalised(stretched(RGB.astype("f4")))),
        planes(normalised(np.floor(stretched(RGB.astype("f4"))))),
    ],
)
def test_rounding_is_no_fault(model, image, tensor):
    assert trtdebug.diagnose(model, image, app_input=tensor, **STRETCH).passed


def test_three_faults_hold_with_another_filter_and_fp16(model, image):
    tensor = (stretched(RGB, interpolation=cv2.INTER_AREA)[..., ::-1] / 255).astype("f2").astype("f4")
    report = trtdebug.diagnose(model, image, app_input=filled(tensor), preprocess="keras-torch")
    assert confirmed(report) == causes(report) == ["channel-order", "layout", "normalization"]
    assert len({finding.details["output_error"] for finding in report.findings}) == 3
    assert [(exhibit.role, exhibit.actual is not None) for exhibit in report.exhibits] == [
        ("input", True),
        ("output", True),
    ]
    assert report.predictions["reference"] != report.predictions["candidate"]


def test_an_unknown_filter_hides_nothing(model, image):
    tensor = right(stretched(RGB, (97, 113), cv2.INTER_CUBIC)[..., ::-1])
    report = trtdebug.diagnose(model, image, app_input=tensor, **STRETCH)
    assert causes(report) == ["channel-order", "resize"] and "channel-order" in confirmed(report)
    assert causes(trtdebug.diagnose(model, image, app_input=tensor, preprocess="keras-torch")) == [
        "channel-order"
    ]


def test_a_guess_blames_only_what_no_recipe_could_make_right(model, image):
    own = boxed(RGB)[..., ::-1] / np.float32(200)
    report = trtdebug.diagnose(model, image, app_input=planes(own))
    assert report.passed
    assert sum("only guesses" in note for note in report.notes) >= 3
    assert len(report.data["recipes"]) > 4
    assert causes(trtdebug.diagnose(model, image, app_input=filled(own))) == ["layout"]


@pytest.mark.parametrize(
    "tensor",
    [
        right(photo(5)),
        NOISE.normal(size=RIGHT.shape).astype("f4"),
        right(cv2.rectangle(RGB.copy(), (60, 40), (100, 80), (255, 0, 0), -1)),
    ],
)
def test_another_picture_is_unexplained(model, image, tensor):
    report = trtdebug.diagnose(model, image, app_input=tensor, **STRETCH)
    assert (causes(report), confirmed(report)) == (["unexplained"], [])
    assert "layout" in details(report, "unexplained")["ruled_out"]


def test_what_the_picture_hides_is_noted(model, tmp_path):
    gray = np.dstack([photo(size=(80, 40))[..., 0]] * 3)
    gray = np.hstack([gray, gray[:, ::-1]])
    report = trtdebug.diagnose(model, saved(tmp_path / "gray.png", gray), app_input=right(gray), **STRETCH)
    note = next(note for note in report.notes if "cannot reveal" in note)
    assert report.passed and all(cause in note for cause in ("channel-order", "letterbox", "flip"))


def test_an_ignored_exif_tag(model, tmp_path):
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        file = saved(tmp_path / "turned.png", RGB, exif=exif)
        report = trtdebug.diagnose(model, file, app_input=RIGHT, **STRETCH)
        assert confirmed(report) == ["rotation"] and details(report, "rotation")["exif"] == orientation


@pytest.mark.parametrize(
    ("tensor", "parameters"),
    [
        (boxed(RGB, pad=0), {"pad": [0] * 3}),
        (boxed(RGB, corner=True), {"top": 0}),
        (PIXELS, {"resized": [64, 64]}),
        (boxed(RGB, (48, 64)), {"size": [48, 64]}),
    ],
)
def test_letterbox(model, image, tensor, parameters):
    report = trtdebug.diagnose(model, image, app_input=planes(tensor / np.float32(255)), preprocess="yolo")
    assert confirmed(report) == causes(report) == ["letterbox"]
    assert parameters.items() <= details(report, "letterbox").items()


def test_a_crop_that_is_one_pixel_off_is_no_shift(model, image):
    resized = np.asarray(Image.fromarray(RGB).resize((102, 73), Image.BILINEAR))
    healthy, off = (planes(normalised(resized[4:68, left : left + 64])) for left in (19, 20))
    assert trtdebug.diagnose(model, image, app_input=healthy, preprocess="imagenet").passed
    assert confirmed(trtdebug.diagnose(model, image, app_input=off, preprocess="imagenet")) == ["crop"]


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "healthy", "faults"),
    [
        (
            (1, 64, 64, 3),
            "float32",
            STRETCH,
            X[None],
            {"layout": RIGHT, "shift": np.roll(X[None], 3 * 70 + 1)},
        ),
        (
            (1, 64, 64, 3),
            "uint8",
            {"preprocess": "raw"},
            PIXELS[None],
            {
                "color-space": filled(cv2.cvtColor(PIXELS, cv2.COLOR_RGB2RGBA), PIXELS),
                "dtype": filled(PIXELS.astype("f4"), PIXELS),
                "channel-order": PIXELS[..., ::-1],
            },
        ),
        (
            (1, 3, 64, 64),
            "float16",
            STRETCH,
            RIGHT.astype("f2"),
            {"dtype": filled(RIGHT, RIGHT.astype("f2"))},
        ),
        (
            (1, 1, 64, 64),
            "float32",
            {"preprocess": "unit"},
            cv2.cvtColor(PIXELS, cv2.COLOR_RGB2GRAY) / np.float32(255),
            {"color-space": cv2.cvtColor(PIXELS, cv2.COLOR_BGR2GRAY) / np.float32(255)},
        ),
        (
            (1, 3, 48, 80),
            "float32",
            STRETCH,
            planes(normalised(stretched(RGB, (48, 80)))),
            {"layout": planes(normalised(stretched(RGB, (80, 48))))},
        ),
        (
            (1, 3, "h", "w"),
            "float32",
            STRETCH,
            planes(normalised(stretched(RGB, (40, 72)))),
            {"layout": normalised(stretched(RGB, (40, 72)))},
        ),
    ],
)
def test_other_kinds_of_input(tmp_path, image, shape, dtype, options, healthy, faults):
    model = classifier(tmp_path / "net.onnx", shape, dtype)
    assert trtdebug.diagnose(model, image, app_input=healthy, **options).passed
    for cause, tensor in faults.items():
        assert confirmed(trtdebug.diagnose(model, image, app_input=tensor, **options)) == [cause]


def test_files_without_a_header(model, image, tmp_path):
    def named(name, write):
        write(tmp_path / name)
        return confirmed(trtdebug.diagnose(model, image, app_input=tmp_path / name, **STRETCH))

    assert named("right.raw", RIGHT.tofile) == []
    assert named("wide.raw", RIGHT.astype("f8").tofile) == ["dtype"]
    assert named("half.raw", RIGHT.astype("f2").tofile) == ["dtype"]
    assert named("short.raw", RIGHT.reshape(-1)[:4096].tofile) == ["truncated"]
    assert named("mat.raw", PIXELS.tofile) == ["dtype", "layout", "normalization"]
    assert named("right.txt", lambda path: np.savetxt(path, RIGHT.reshape(-1), "%.2f")) == []
    assert named("hwc.txt", lambda path: np.savetxt(path, X.reshape(-1), "%.3g")) == ["layout"]


def test_batches(model, images):
    batch = np.concatenate([right(photo(seed)) for seed in range(4)])

    def named(tensor):
        report = trtdebug.diagnose(model, images, app_input=tensor, **STRETCH)
        assert confirmed(report) == causes(report)
        return causes(report)

    assert named(batch) == []
    assert named(batch * np.float32([1, 0, 0, 0])[:, None, None, None]) == ["batch"]
    assert named(batch[[0, 0, 0, 0]]) == named(batch[[1, 0, 2, 3]]) == ["batch"]
    assert named(batch[[0, 0, 0, 0], ::-1]) == ["batch", "channel-order"]
    assert named(np.ascontiguousarray(batch.transpose(0, 2, 3, 1))) == ["layout"]
    assert named(filled(batch.transpose(1, 0, 2, 3), batch)) == ["layout"]
    assert named(filled(batch.astype("f8"), batch)) == ["dtype"]
    assert named(np.concatenate([batch[:3], batch[3:, :, ::-1]])) == ["flip"]


def test_frames(tmp_path, images, image):
    model = classifier(tmp_path / "net.onnx", (1, 3, 64, 64))
    frames = np.concatenate([right(photo(seed)) for seed in range(4)])
    frames[[0, 0, 1, 2]].tofile(tmp_path / "late.raw")
    assert confirmed(trtdebug.diagnose(model, images, app_input=tmp_path / "late.raw", **STRETCH)) == [
        "stale-buffer"
    ]
    np.concatenate([0 * RIGHT, frames[::-1, ::-1]]).tofile(tmp_path / "ip_tensor_dump.bin")
    report = trtdebug.diagnose(model, image, app_input=tmp_path / "ip_tensor_dump.bin", **STRETCH)
    assert (confirmed(report), report.data["frame"]) == (["channel-order"], 4)
    assert causes(
        trtdebug.diagnose(model, image, app_input=tmp_path / "ip_tensor_dump.bin", frame=0, **STRETCH)
    ) == ["stale-buffer"]


def test_several_inputs(tmp_path):
    inputs = dict.fromkeys(["ids", "mask"], ("int64", (1, 32)))
    nodes = [
        helper.make_node("Mul", ["mask", "mask"], ["square"]),
        helper.make_node("Sub", ["ids", "square"], ["gap"]),
        helper.make_node("Cast", ["gap"], ["y"], to=1),
    ]
    model = save_model(tmp_path / "text.onnx", nodes, inputs, {"y": (1, 32)})
    ids, mask = NOISE.integers(1, 30000, (1, 32)), np.int64([[1] * 20 + [0] * 12])
    feeds = {"ids": ids, "mask": mask}
    assert trtdebug.diagnose(model, feeds, app_input={"ids": ids.astype("i4"), "mask": mask}).passed
    assert confirmed(trtdebug.diagnose(model, feeds, app_input={"ids": mask, "mask": ids})) == [
        "binding-order"
    ]
    assert confirmed(trtdebug.diagnose(model, feeds, app_input={"ids": filled(ids.astype("i4"), ids)})) == [
        "dtype"
    ]
    assert causes(trtdebug.diagnose(model, feeds, app_input={"ids": ids + (np.arange(32) == 7)})) == [
        "unexplained"
    ]
    assert confirmed(trtdebug.diagnose(model, feeds, app_output=(mask - ids**2).astype("f4"))) == [
        "binding-order"
    ]


def test_a_tensor_can_stand_in_for_the_photo(model):
    report = trtdebug.diagnose(model, RIGHT, app_input=filled(normalised(PIXELS[..., ::-1])))
    assert confirmed(report) == ["channel-order", "layout"]


def test_a_uff_engine_takes_and_returns_planes(tmp_path, image):
    uff, weights = Uff(), NOISE.normal(size=(1, 1, 3, 5)).astype("f4")
    end = uff.add("Conv", uff.input([-1, 64, 64, 3]), weights, inputs_orders=("N+C", "+CK"))
    model, maps = uff.write(tmp_path / "net.uff", end), X @ weights[0, 0]
    report = trtdebug.diagnose(model, image, app_input=RIGHT[0], app_output=planes(maps), **STRETCH)
    assert report.passed and any("CHW" in note for note in report.notes)
    assert confirmed(trtdebug.diagnose(model, image, app_input=X[None], **STRETCH)) == ["layout"]
    assert confirmed(trtdebug.diagnose(model, image, app_output=maps.reshape(-1), **STRETCH)) == ["layout"]


def test_a_digit_s_background_proves_nothing(tmp_path):
    digit = cv2.putText(
        np.zeros((28, 28), "u1"), "7", (5, 23), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 255, 2, cv2.LINE_AA
    )
    model, file = classifier(tmp_path / "net.onnx", (1, 1, 28, 28)), saved(tmp_path / "7.png", digit)
    x = digit / np.float32(255)
    for cause, tensor in {
        "layout": x.T,
        "flip": x[::-1],
        "truncated": x * (np.arange(28) < 14)[:, None].astype("f4"),
    }.items():
        assert causes(trtdebug.diagnose(model, file, app_input=tensor, preprocess="unit")) == [cause]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "nothing of the application"),
        (("--app-input", "absent.npy"), "absent.npy"),
        (("--app-input", "other=x.npy"), "no input called other"),
        (("--capture", "."), "not a capture"),
    ],
)
def test_bad_usage(cli, model, image, arguments, words):
    outcome = cli("diagnose", model, image, "--preprocess", "imagenet", *arguments)
    assert outcome.code == 2 and words in outcome.err


def test_a_mean_image(model, image):
    mean = photo(7, (64, 64)).astype("f4")
    recipe = Recipe(mean_image=MeanImage.of(mean), scale=(1 / 64,))
    cases = [
        (PIXELS - mean, []),
        (PIXELS - mean.mean((0, 1)), ["normalization"]),
        (PIXELS[..., ::-1] - mean, ["channel-order"]),
    ]
    for values, named in cases:
        assert (
            causes(trtdebug.diagnose(model, image, app_input=planes(values / 64), preprocess=recipe)) == named
        )


@pytest.mark.parametrize("junk", [np.zeros(0, "f4"), np.float32(1), RIGHT * np.nan, RIGHT * 1e30, RIGHT > 0])
def test_junk_fails_without_a_crash(model, image, junk):
    for sides in (
        {"app_input": junk},
        {"app_output": junk},
        {"app_input": junk, "app_output": np.ones((1, 100))},
    ):
        assert not trtdebug.diagnose(model, image, **sides, **STRETCH).passed


@pytest.mark.parametrize(
    ("conversion", "also"), [(cv2.COLOR_RGB2RGBA, []), (cv2.COLOR_RGB2BGRA, ["channel-order"])]
)
def test_four_channels_split_into_three_planes(model, image, conversion, also):
    misread = cv2.cvtColor(PIXELS, conversion).ravel()[: PIXELS.size].reshape(PIXELS.shape)
    report = trtdebug.diagnose(model, image, app_input=planes(normalised(misread)), **STRETCH)
    assert causes(report) == confirmed(report) == [*also, "color-space"]


def test_a_small_picture_that_wraps(corpus):
    photo = corpus / "images/astronaut.jpg"
    wrapped = stretched(cv2.imread(str(photo)), (32, 32)) - np.uint8(120)
    sent = planes(wrapped).astype(np.float32)
    report = trtdebug.diagnose(
        corpus / "caffe/cifar10.prototxt", photo, app_input=sent, mean=120, color="bgr"
    )
    assert causes(report) == ["clipping"]


def test_a_corner_crop_of_a_noisy_decode_is_no_shift(corpus, tmp_path):
    photo = corpus / "images/astronaut.jpg"
    pixels = np.asarray(Image.open(photo))
    noisy = np.clip(pixels + np.random.default_rng(0).choice([-1, 0, 0, 1], pixels.shape), 0, 255)
    corner = np.asarray(Image.fromarray(noisy.astype(np.uint8)).resize((256, 256), Image.BILINEAR))[
        :224, :224
    ]
    model = classifier(tmp_path / "net.onnx", (1, 3, 224, 224))
    report = trtdebug.diagnose(model, photo, app_input=planes(normalised(corner)), preprocess="imagenet")
    assert causes(report) == ["crop"]


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
def test_text_on_the_frame_is_located_and_hides_no_other_fault(model, image, order):
    drawn = cv2.line(PIXELS[..., order].copy(), (10, 20), (30, 20), (0, 255, 0))
    report = trtdebug.diagnose(model, image, app_input=planes(normalised(drawn)), preprocess="keras-torch")
    assert confirmed(report) == ([] if order == [0, 1, 2] else ["channel-order"])
    assert "rows 20 to 20 and columns 10 to 30" in report.findings[-1].evidence


@pytest.mark.parametrize("gamma", [0.45, 0.8, 2.2])
def test_a_tone_curve_is_no_normalization(model, image, gamma):
    curved = planes(normalised(255 * (PIXELS / 255) ** gamma))
    report = trtdebug.diagnose(model, image, app_input=curved, **STRETCH)
    assert causes(report) == ["unexplained"] and "curve" in report.findings[0].evidence


def test_a_last_row_and_column_that_were_skipped_are_no_truncation(model, image):
    skipped = np.pad(RIGHT[..., :-1, :-1], ((0, 0), (0, 0), (0, 1), (0, 1)))
    report = trtdebug.diagnose(model, image, app_input=skipped, **STRETCH)
    assert not report.passed and not confirmed(report)


def test_a_few_wrong_values_in_the_bands_fail(model, image):
    tensor = planes(boxed(RGB) / np.float32(255))
    tensor[..., 2, 5] = 900
    assert causes(trtdebug.diagnose(model, image, app_input=tensor, preprocess="yolo")) == ["letterbox"]


def test_a_std_of_zero_is_no_truncation(model, image):
    divided = RIGHT * np.float32([1, np.inf, np.inf])[:, None, None]
    assert causes(trtdebug.diagnose(model, image, app_input=divided, **STRETCH)) == ["normalization"]
    assert causes(trtdebug.diff(RIGHT, divided)) == ["unexplained"]


def test_pixels_that_were_scaled_for_a_uint8_input(tmp_path, image):
    model = classifier(tmp_path / "net.onnx", (1, 64, 64, 3), "uint8")
    report = trtdebug.diagnose(model, image, app_input=PIXELS[None] // 255, preprocess="raw")
    assert causes(report) == ["normalization"]


def test_integers_in_a_half_buffer_are_no_normalization(tmp_path, image):
    model = classifier(tmp_path / "net.onnx", (1, 3, 64, 64), "float16")
    report = trtdebug.diagnose(model, image, app_input=planes(PIXELS).astype("u2").view("f2"), **STRETCH)
    assert causes(report) == ["dtype"]


def test_three_planes_for_a_gray_model(tmp_path, image):
    model = classifier(tmp_path / "net.onnx", (1, 1, 64, 64))
    report = trtdebug.diagnose(model, image, app_input=planes(PIXELS / np.float32(255)), preprocess="unit")
    assert confirmed(report) == ["color-space"] and details(report, "color-space")["channels"] == 3


def test_every_slot_of_a_large_batch_is_checked(tmp_path):
    model = classifier(tmp_path / "net.onnx", (12, 3, 64, 64))
    files = [saved(tmp_path / f"{seed:02}.png", photo(seed)) for seed in range(12)]
    # Resizing floats leaves each slot a rounding away from the right one.
    batch = np.concatenate([right(photo(seed).astype("f4")) for seed in range(12)])
    assert trtdebug.diagnose(model, files, app_input=batch, **STRETCH).passed
    for sent, wrong_slots in ((batch[[*range(11), 0]], [11]), (batch[:10], [10, 11])):
        report = trtdebug.diagnose(model, files, app_input=sent, **STRETCH)
        assert confirmed(report) == ["batch"] and details(report, "batch")["wrong_slots"] == wrong_slots


def test_black_and_white_under_an_unknown_filter_is_no_normalization(corpus, tmp_path):
    file, model = corpus / "images/qr_code.png", classifier(tmp_path / "net.onnx", (1, 3, 224, 224))
    twice = stretched(stretched(cv2.imread(str(file)), (277, 301)), (224, 224))
    assert trtdebug.diagnose(
        model, file, app_input=planes(normalised(twice)), preprocess="keras-torch"
    ).passed


@pytest.mark.parametrize("dy", [-7, -10, 8])
def test_a_shift_as_far_as_the_bands_are_wide_is_no_letterbox(model, image, dy):
    tensor = np.roll(planes(normalised(boxed(RGB))), dy, 2)
    report = trtdebug.diagnose(model, image, app_input=tensor, fit="letterbox", pad=114, **STRETCH)
    assert causes(report) == ["shift"] and details(report, "shift")["dy"] == dy


def test_another_anchor_shows_beside_a_shift_that_leaves_zeros(model, image):
    tensor = planes(moved(normalised(boxed(RGB, corner=True)), 0, 2))
    report = trtdebug.diagnose(model, image, app_input=tensor, fit="letterbox", pad=114, **STRETCH)
    assert causes(report) == ["letterbox", "shift"]


def test_a_decoder_that_clamps_most_of_a_dark_picture_is_one_fault(model, tmp_path):
    noise = np.random.default_rng(0).integers(0, 24, (600, 840, 3))
    dark = np.clip(noise + 2 * np.maximum(photo(size=(600, 840)) - 190.0, 0), 0, 255).astype(np.uint8)
    expanded = np.clip(np.rint((dark - 16.0) * 255 / 219), 0, 255).astype(np.uint8)
    report = trtdebug.diagnose(
        model, saved(tmp_path / "dark.png", dark), app_input=right(expanded), **STRETCH
    )
    assert causes(report) == confirmed(report) == ["color-space"]


def test_an_edge_that_falls_a_pixel_over_is_no_drawing(corpus, tmp_path):
    file, model = corpus / "images/qr_code.png", classifier(tmp_path / "net.onnx", (1, 3, 224, 224))
    exact = stretched(cv2.imread(str(file)), (224, 224), cv2.INTER_NEAREST_EXACT)
    assert trtdebug.diagnose(
        model, file, app_input=planes(normalised(exact)), preprocess="keras-torch"
    ).passed


@pytest.mark.parametrize("seed", range(4))
def test_raw_floats_for_a_uint8_input_are_one_frame(tmp_path, images, seed):
    model = classifier(tmp_path / "net.onnx", (1, 64, 64, 3), "uint8")
    (stretched(photo(seed)) / np.float32(255)).tofile(tmp_path / "x.raw")
    report = trtdebug.diagnose(model, images[seed], app_input=tmp_path / "x.raw", preprocess="raw")
    assert causes(report) == ["dtype", "normalization"] and "frames" not in report.about


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_grainy_picture_in_another_type(model, tmp_path, dtype):
    grain = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    tensor = filled(right(grain).astype(dtype))
    report = trtdebug.diagnose(model, saved(tmp_path / "grain.png", grain), app_input=tensor, **STRETCH)
    assert causes(report) == ["dtype"] and details(report, "dtype")["dtype"] == dtype


def diagnosed_in_gray(folder, picture, fitted):
    model = classifier(folder / "net.onnx", (1, 1, 128, 128))
    tensor = np.float32(fitted(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)) / 255)[None, None]
    file = saved(folder / "picture.png", picture)
    return trtdebug.diagnose(model, file, app_input=tensor, preprocess="unit", filter="linear")


def towers_under_a_sky(seed):
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[0:1:240j, 0:1:360j]
    picture = np.dstack([20 + 60 * y + 10 * x, 35 + 70 * y**1.3, 60 + 70 * y**0.8 - 15 * x])
    for left in rng.integers(20, 340, 7):
        picture[rng.integers(70, 120) :, left : left + 4] = rng.integers(0, 256, 3)
    picture[210:] = photo(seed, (30, 360))
    return np.uint8(picture)


@pytest.mark.parametrize("seed", [0, 7, 8, 13, 17, 25, 30, 35, 64, 100, 183])
def test_a_smooth_sky_at_the_wrong_zoom_confirms_no_other_cause(tmp_path, seed):
    picture = towers_under_a_sky(seed)
    report = diagnosed_in_gray(tmp_path, picture, lambda gray: stretched(gray[45:195, 105:255], (128, 128)))
    assert not report.passed and set(confirmed(report)) <= {"crop"}


def test_a_short_copy_that_holds_only_sky_is_still_found(tmp_path):
    def cut_short(gray):
        values = stretched(gray, (128, 128))
        values[32:] = np.random.default_rng(0).integers(0, 256, (96, 128))
        return values

    assert confirmed(diagnosed_in_gray(tmp_path, towers_under_a_sky(0), cut_short)) == ["truncated"]


@pytest.mark.parametrize("turns", [1, 3])
def test_a_zoomed_and_turned_colour_wheel_has_the_right_gray_weights(tmp_path, turns):
    y, x = np.mgrid[-1:1:200j, -1:1:200j]
    wheel = np.uint8(128 + 120 * np.dstack([np.sin(4 * x), np.sin(4 * y), np.cos(9 * np.hypot(x, y))]))
    report = diagnosed_in_gray(
        tmp_path, wheel, lambda gray: np.rot90(stretched(gray[25:175, 25:175], (128, 128)), turns)
    )
    assert causes(report) == ["crop", "rotation"]


def test_a_short_copy_of_a_picture_that_ends_in_black_keeps_its_length(model, tmp_path):
    picture = photo(size=(64, 64))
    picture[48:] = 0
    picture[50:62:4, 4::8] = 255
    tensor = planes(np.float32(picture / 255))
    tensor.reshape(-1)[tensor.size // 4 :] = 0
    report = trtdebug.diagnose(model, saved(tmp_path / "x.png", picture), app_input=tensor, preprocess="unit")
    assert causes(report) == ["truncated"] and details(report, "truncated")["fraction"] == 0.25


@pytest.mark.parametrize("junk", [0, 1])
@pytest.mark.parametrize("height", [60, 100])
def test_a_copy_that_stops_in_a_band_is_no_letterbox(model, tmp_path, height, junk):
    wide = photo(size=(height, 210))
    tensor = planes(normalised(boxed(wide)))
    tail = tensor.reshape(-1)[tensor.size // 4 :]
    tail[:] = junk * np.random.default_rng(0).normal(size=tail.size)
    file = saved(tmp_path / "wide.png", wide)
    report = trtdebug.diagnose(model, file, app_input=tensor, fit="letterbox", pad=114, **STRETCH)
    assert causes(report) == ["truncated"] and details(report, "truncated")["fraction"] == 0.25
