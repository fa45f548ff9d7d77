"""Several faults at once, from the output alone."""

import cv2
import numpy as np
import pytest

import trtdebug
from tests.causes.application.helpers import (
    STRETCH,
    boxed,
    causes,
    classifier,
    confirmed,
    details,
    normalised,
    photo,
    planes,
    right,
    run,
    saved,
    stretched,
)
from trtdebug.model.load import ModelOptions, load_model
from trtdebug.runners.emulated import Emulated

RGB = photo()
BGR = right(RGB[..., ::-1])
LIMITED = np.rint(RGB * (219 / 255) + 16).astype(np.uint8)


def interleaved(tensor):
    return tensor.transpose(0, 2, 3, 1).reshape(tensor.shape)


def first_part(values, part):
    kept = np.arange(values.size).reshape(values.shape) < values.size // part
    return np.where(kept, values, 0).astype(values.dtype)


def as_halves(values):
    halves = values.astype("f2").reshape(-1)
    return np.pad(halves, (0, halves.size)).view("f4").reshape(values.shape)


IN_THE_INPUT = {
    "layout rotation": interleaved(right(np.rot90(RGB))),
    "channel-order layout": BGR.transpose(0, 1, 3, 2),
    "channel-order color-space": right(LIMITED[..., ::-1]),
    "channel-order dtype": as_halves(BGR),
    "flip truncated": first_part(right(RGB[::-1]), 2),
    "channel-order letterbox normalization": planes(boxed(RGB, pad=0)[..., ::-1] / np.float32(255)),
    "flip layout resize": interleaved(planes(normalised(stretched(RGB[::-1], interpolation=cv2.INTER_AREA)))),
}


@pytest.mark.parametrize("named", IN_THE_INPUT)
def test_a_stack_in_the_input(model, image, named):
    outputs = run(model, np.ascontiguousarray(IN_THE_INPUT[named]))
    report = trtdebug.diagnose(model, image, app_output=outputs, **STRETCH)
    assert confirmed(report) == causes(report) == named.split()


def test_a_stack_under_an_fp16_engine(model, image):
    engine = Emulated(load_model(model, ModelOptions()), "fp16")
    outputs = engine.run({"input": interleaved(right(np.rot90(RGB)))}, 5)
    assert confirmed(trtdebug.diagnose(model, image, app_output=outputs, **STRETCH)) == ["layout", "rotation"]


IN_THE_READ_BACK = {
    "activation": lambda y: {**y, "scores": 1 / (1 + np.exp(-y["scores"]))},
    "truncated": lambda y: {**y, "late": first_part(y["late"], 4)},
    "dtype": lambda y: {**y, "scores": as_halves(y["scores"])},
    "layout": lambda y: {**y, "early": interleaved(y["early"])},
    "binding-order": lambda y: {**y, "early": y["late"], "late": y["early"]},
}


@pytest.mark.parametrize("cause", IN_THE_READ_BACK)
def test_a_wrong_input_under_a_wrong_read_back(tmp_path, image, cause):
    model = classifier(tmp_path / "net.onnx", maps=True)
    report = trtdebug.diagnose(model, image, app_output=IN_THE_READ_BACK[cause](run(model, BGR)), **STRETCH)
    assert confirmed(report) == causes(report) == sorted(["channel-order", cause])
    assert [finding.where == "input" for finding in report.findings] == [True, False]


def test_a_wrong_input_under_a_missing_softmax(tmp_path, model, image):
    ending = classifier(tmp_path / "soft.onnx", softmax=True)
    report = trtdebug.diagnose(ending, image, app_output=run(model, BGR), **STRETCH)
    assert causes(report) == ["activation", "channel-order"]
    assert details(report, "activation")["mode"] == "missing"


def test_a_wrong_input_under_a_raw_file_of_halves(tmp_path, model, image):
    run(model, BGR)["scores"].astype("f2").tofile(tmp_path / "scores.raw")
    report = trtdebug.diagnose(model, image, app_output=tmp_path / "scores.raw", **STRETCH)
    assert causes(report) == ["channel-order", "dtype"]


def test_an_expanded_range_that_clips_a_dark_picture_is_one_fault(tmp_path, model):
    dark = (255 * (RGB / 255) ** 6 * np.random.default_rng(0).random((*RGB.shape[:2], 1))).astype(np.uint8)
    expanded = np.rint((dark - 16.0) * 255 / 219).clip(0, 255).astype(np.uint8)
    image = saved(tmp_path / "dark.png", dark)
    report = trtdebug.diagnose(model, image, app_output=run(model, right(expanded)), **STRETCH)
    assert confirmed(report) == causes(report) == ["color-space"]


def test_a_gray_picture_is_made_before_the_resize(tmp_path, image):
    model = classifier(tmp_path / "gray.onnx", shape=(1, 1, 64, 64))
    gray = stretched(cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)[::-1]) / np.float32(255)
    options = {"preprocess": "unit", "filter": "linear", "precision": "fp32"}
    report = trtdebug.diagnose(model, image, app_output=run(model, gray[None, None]), **options)
    assert confirmed(report) == ["flip"]


def test_junk_of_the_size_that_float64_gives_is_suspected(model, image):
    other_bits = (right(RGB) * np.float32(1.001)).astype("f8").view("f4").reshape(-1)
    outputs = run(model, other_bits[: BGR.size].reshape(BGR.shape))
    report = trtdebug.diagnose(model, image, app_output=outputs, **STRETCH)
    assert (causes(report), confirmed(report)) == (["dtype"], [])


def test_another_picture_is_unexplained_by_the_same_search_each_time(model, image):
    outputs = run(model, right(photo(1)))
    first, second = (trtdebug.diagnose(model, image, app_output=outputs, **STRETCH) for _ in range(2))
    assert causes(first) == ["unexplained"] and first.findings == second.findings
