import json
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from tests.preprocess.helpers import target
from trtdebug.errors import InputError
from trtdebug.model.model import empty_model
from trtdebug.preprocess.choose import choose_recipe
from trtdebug.preprocess.presets import PRESETS
from trtdebug.preprocess.recipe import Recipe
from trtdebug.preprocess.sources.own import save_recipe

TIMM = {"input_size": [3, 32, 32], "mean": [0.1, 0.2, 0.3], "std": [0.5] * 3, "crop_pct": 0.8}
VIT = {"image_processor_type": "ViTImageProcessor", "size": 32}


def found(folder, name="net.onnx", metadata=None, flags=None):
    (folder / name).touch()
    return choose_recipe(None, flags or {}, target(), beside=folder / name, metadata=metadata)


def test_value_flags_alone_start_from_raw_pixels():
    source = choose_recipe(None, {"scale": (0.5,)}, target(1, 3, 224, 224))
    assert source.recipe == Recipe(scale=(0.5,), size=(224, 224))
    assert source.recipe.guesses == ["fit", "filter", "color"] and source.origin == "flags"


def test_value_flags_keep_only_the_geometry_of_a_found_recipe(tmp_path):
    recipe = found(tmp_path, metadata={"pretrained_cfg": json.dumps(TIMM)}, flags={"scale": (0.5,)}).recipe
    assert (recipe.formula, recipe.resize, recipe.guesses) == ("pixel * 0.5", (40, 40), [])


def test_a_flag_changes_one_step_of_a_preset():
    recipe = choose_recipe("ImageNet", {"std": (1.0,)}, target(1, 3, 224, 224)).recipe
    assert recipe.formula == "pixel / 255 - 0.485,0.456,0.406"
    assert str(recipe).startswith("short side 256, center crop 224x224, pil-bilinear, RGB")


@pytest.mark.parametrize(
    "flags, geometry, guesses",
    [
        ({"fit": "stretch"}, "stretch to 112x112,", []),
        ({"fit": "crop"}, "short side 128, center crop 112x112,", []),
        ({"resize": (120, 120)}, "short side 120, center crop 112x112,", []),
        ({"fit": "letterbox"}, "letterbox to 112x112 (center, pad 114),", ["pad"]),
        ({"fit": "letterbox", "pad": (0,), "anchor": "corner"}, "letterbox to 112x112 (corner, pad 0),", []),
    ],
)
def test_geometry_flags(flags, geometry, guesses):
    recipe = choose_recipe("imagenet", flags, target(1, 3, 112, 112)).recipe
    assert str(recipe).startswith(geometry) and recipe.guesses == guesses


def test_a_mistyped_preset():
    with pytest.raises(InputError, match="neither a preset nor a file") as caught:
        choose_recipe("imagnet", {}, target())
    assert "imagenet" in caught.value.fix


def test_a_gray_input_averages_a_preset_and_refuses_three_flags():
    recipe = choose_recipe("imagenet", {}, target(1, 1, 32, 32)).recipe
    assert (recipe.color, recipe.mean, recipe.guesses) == ("gray", pytest.approx((0.449,)), ["values"])
    for flags in ({"mean": (1, 2, 3)}, {"color": "bgr"}):
        with pytest.raises(InputError, match="three channels"):
            choose_recipe(None, flags, target(1, 1, 32, 32))


def test_an_integer_input_is_not_given_normalised_values():
    source = choose_recipe("yolo", {}, target(dtype="uint8"))
    assert source.recipe.formula == "pixels 0..255" and "not normalised" in source.notes[0]
    assert choose_recipe(None, {"mean": (128,)}, target(dtype="int8")).recipe.mean == (128,)


@pytest.mark.parametrize("dtype, scale", [("uint8", 1 / 255), ("uint8", 2), ("float16", 1000)])
def test_values_that_the_input_cannot_hold_are_refused(dtype, scale):
    with pytest.raises(InputError, match="cannot hold"):
        choose_recipe(None, {"scale": (scale,)}, target(dtype=dtype))


@pytest.mark.parametrize(
    "image, format, name",
    [
        (target(1, 3, 224, 224), "onnx", "imagenet"),
        (target(1, 224, 224, 3), "onnx", "keras-tf"),
        (target(1, 3, 640, 640, name="images"), "onnx", "yolo"),
        (target(1, 3, 224, 224), "caffe", "keras-caffe"),
        (target(1, 3, 224, 224, dtype="uint8"), "onnx", "raw"),
    ],
)
def test_guesses(image, format, name):
    source = choose_recipe(None, {}, image, empty_model(Path("net"), format))
    assert (source.recipe.name, source.origin) == (name, "a guess")
    assert not any(map(source.recipe.states, ("fit", "filter", "color", "values")))
    assert source.recipe.color == ("bgr" if format == "caffe" else "rgb")


def test_a_model_that_rescales_by_itself_is_guessed_raw():
    model = empty_model(Path("net"))
    model.add_constant("k", np.float32([1 / 255]))
    model.graph.node.extend(
        [helper.make_node("Transpose", ["x"], ["t"]), helper.make_node("Mul", ["t", "k"], ["y"])]
    )
    assert choose_recipe(None, {}, target(1, 224, 224, 3), model).recipe.name == "raw"


@pytest.mark.parametrize("name", ["net.onnx", "NET.onnx", "net_fp16.onnx", "net.onnx_b1_gpu0_fp16.engine"])
def test_the_models_own_recipe_comes_first(tmp_path, name):
    save_recipe(PRESETS["clip"], tmp_path / "net.recipe.json")
    assert found(tmp_path, name, {"pretrained_cfg": json.dumps(TIMM)}).recipe.name == "clip"
    assert found(tmp_path, "net2.onnx").origin == "a guess"


def test_two_recipes_for_one_model_are_an_error(tmp_path):
    save_recipe(Recipe(), tmp_path / "net.recipe.json")
    (tmp_path / "net.recipe.txt").write_text("[property]")
    with pytest.raises(InputError, match="several recipes"):
        found(tmp_path)


@pytest.mark.parametrize("model", ["net.onnx", "onnx/model_fp16.onnx"])
def test_a_hub_config_is_found(tmp_path, model):
    (tmp_path / "onnx").mkdir()
    for copy in ("fixed.onnx", "x.engine", "net.sim.onnx"):
        (tmp_path / copy).touch()
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(VIT))
    assert found(tmp_path, model).files == (tmp_path / "preprocessor_config.json",)


@pytest.mark.parametrize("size, other, why", [(224, "notes.md", "for 224x224"), (32, "b.onnx", "b.onnx")])
def test_another_models_config_is_passed_over(tmp_path, size, other, why):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({**VIT, "size": size}))
    (tmp_path / other).touch()
    source = found(tmp_path)
    assert source.origin == "a guess" and why in source.notes[0]


def test_a_timm_config_goes_to_the_model_that_it_names(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": TIMM}))
    (tmp_path / "resnet180.onnx").touch()
    assert found(tmp_path, "resnet18.onnx").recipe.mean == (0.1, 0.2, 0.3)
    assert found(tmp_path, "resnet180.onnx").origin == "a guess"


def test_an_nvinfer_config_that_names_the_model_is_used_but_not_trusted(tmp_path):
    (tmp_path / "pgie.txt").write_text("[property]\nonnx-file=models/net.onnx\nmodel-color-format=1\n")
    recipe = found(tmp_path).recipe
    assert recipe.color == "bgr" and not recipe.states("color")
    assert found(tmp_path, "other.onnx").origin == "a guess"
