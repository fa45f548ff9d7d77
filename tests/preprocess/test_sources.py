"""The expected recipes agree with timm 1.0.32, transformers 5.27 and ultralytics 8.4, run on real images."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.preprocess.helpers import noise, target
from trtdebug.errors import InputError
from trtdebug.preprocess.apply import prepare
from trtdebug.preprocess.presets import PRESETS, usual_recipes
from trtdebug.preprocess.recipe import CHECKS, MeanImage, Recipe
from trtdebug.preprocess.sources.beside import from_metadata
from trtdebug.preprocess.sources.load import load_recipe
from trtdebug.preprocess.sources.own import recipe_document, save_recipe

HALVES = "RGB, (pixel / 255 - 0.5) / 0.5"
IMAGENET = "RGB, (pixel / 255 - 0.485,0.456,0.406) / 0.229,0.224,0.225"


def load(folder, document, size=None):
    (folder / "file.json").write_text(json.dumps(document))
    return load_recipe(folder / "file.json", size)


@pytest.mark.parametrize(
    "name, more, text",
    [
        ("ViT", {}, f"stretch to 224x224, pil-bilinear, {HALVES}"),
        ("Siglip", {"size": 384}, f"stretch to 384x384, pil-bicubic, {HALVES}"),
        ("DeiT", {}, f"stretch to 256x256, center crop 224x224, pil-bicubic, {HALVES}"),
        (
            "Bit",
            {"size": 256, "do_normalize": False},
            "short side 256, center crop 224x224, pil-bicubic, RGB, pixel / 255",
        ),
        (
            "ConvNext",
            {"size": 224, "crop_pct": 0.95},
            f"short side 235, center crop 224x224, pil-bicubic, {HALVES}",
        ),
        ("ConvNext", {}, f"stretch to 384x384, pil-bicubic, {HALVES}"),
        ("MobileNetV2", {}, f"short side 256, center crop 224x224, pil-bilinear, {HALVES}"),
        ("MobileViT", {"size": 288}, "short side 288, center crop 256x256, pil-bicubic, BGR, pixel / 255"),
        ("Detr", {}, f"short side 800, long at most 1333, pil-bilinear, {IMAGENET}"),
        ("RTDetr", {}, "stretch to 640x640, pil-bilinear, RGB, pixel / 255"),
        (
            "Sam",
            {},
            f"letterbox to 1024x1024 (corner, pad zeros after normalising), pil-bilinear, {IMAGENET}",
        ),
    ],
)
def test_hugging_face_classes(tmp_path, name, more, text):
    recipe = load(tmp_path, {"image_processor_type": f"{name}ImageProcessor", **more}).recipe
    assert (str(recipe), recipe.guesses, recipe.crop_rounding) == (text, [], "floor")


def test_the_model_type_picks_the_class_where_the_file_names_none(tmp_path):
    document = {"do_resize": True, "size": 224}
    assert load(tmp_path, document).recipe.guesses == ["fit", "filter", "values"]
    (tmp_path / "config.json").write_text('{"model_type": "resnet"}')
    recipe = load(tmp_path, document).recipe
    assert (recipe.resize, recipe.guesses) == ((256, 256), [])


def test_detr_does_not_state_how_to_reach_a_fixed_size(tmp_path):
    source = load(tmp_path, {"image_processor_type": "DetrImageProcessor"}, (640, 640))
    assert source.recipe.guesses == ["fit"]


@pytest.mark.parametrize(
    "mode, size, geometry",
    [
        ("center", None, "short side 235, center crop 224x224"),
        ("center", (288, 288), "short side 288, center crop 288x288"),
        ("center", (320, 320), "short side 336, center crop 320x320"),
        ("squash", None, "stretch to 235x235, center crop 224x224"),
        ("border", None, "letterbox to 235x235 (center, pad 124,116,104), crop 224x224"),
    ],
)
def test_timm(tmp_path, mode, size, geometry):
    config = {
        "input_size": [3, 224, 224],
        "test_input_size": [3, 288, 288],
        "crop_pct": 0.95,
        "test_crop_pct": 1,
    }
    recipe = load(tmp_path, {"pretrained_cfg": {**config, "crop_mode": mode}}, size).recipe
    assert str(recipe) == f"{geometry}, pil-bicubic, {IMAGENET}"


@pytest.mark.parametrize(
    "more, geometry",
    [
        ({"task": "detect"}, "letterbox to 320x320 (center, pad 114), linear"),
        ({"task": "classify"}, "short side 320, center crop 320x320, pil-bilinear"),
        ({"task": "detect", "description": "Ultralytics rtdetr-l model"}, "stretch to 320x320, linear"),
    ],
)
def test_ultralytics(more, geometry):
    source = from_metadata({"author": "Ultralytics", "imgsz": "[320, 320]", **more}, Path("a.onnx"), None)
    assert str(source.recipe) == f"{geometry}, RGB, pixel / 255"


def test_ultralytics_metadata_file(tmp_path):
    (tmp_path / "metadata.yaml").write_text("author: Ultralytics\ntask: pose\nimgsz:\n- 384\n- 640\n")
    assert load_recipe(tmp_path / "metadata.yaml").recipe == replace(PRESETS["yolo"], size=(384, 640))


def caffe(folder, size, **transform):
    return from_metadata({"caffe.transform": json.dumps(transform)}, folder / "a.prototxt", size)


def test_caffe_subtracts_from_bgr_and_then_scales(tmp_path):
    recipe = caffe(tmp_path, None, scale=0.017, mean_value=[104, 117, 123]).recipe
    expected = (noise()[..., ::-1] - np.float32([104, 117, 123])) * np.float32(0.017)
    assert np.array_equal(prepare(recipe, noise(), (45, 70)), expected)
    assert recipe.guesses == ["fit", "filter"]


def test_caffes_mean_file(corpus, tmp_path):
    mean = caffe(corpus / "caffe", (28, 28), mean_file="data/mnist_mean.binaryproto").recipe.mean_image
    assert mean.shape == (28, 28, 1) and mean.values.mean() == pytest.approx(0.1307 * 255, abs=0.1)
    assert not caffe(tmp_path, (28, 28), mean_file="gone.binaryproto").recipe.states("values")


@pytest.mark.parametrize(
    "recipe",
    [*usual_recipes(), Recipe(pad=None, mean_image=MeanImage.of(noise(4, 5)), short_side=9)],
    ids=str,
)
def test_our_own_file_keeps_everything(tmp_path, recipe):
    save_recipe(recipe, tmp_path / "a.json")
    loaded = load_recipe(tmp_path / "a.json").recipe
    assert (loaded, loaded.name, loaded.guessed) == (recipe, recipe.name, recipe.guessed)


def test_a_recipe_that_release_0_1_wrote_opens_whole():
    path = Path(__file__).with_name("version_1.recipe.json")
    recipe = load_recipe(path).recipe
    assert json.loads(path.read_text()).items() <= recipe_document(recipe).items()
    assert str(recipe) == (
        "letterbox to 30x40 (corner, pad 7,8,9), crop 32x48, pil-bicubic, BGR, "
        "((pixel - mean image) - 2,4,6) * 0.5 / 4,5,6"
    )
    assert recipe.mean_image.values.tolist() == [[[10, 20, 30]]]


def test_our_own_file_has_a_key_for_every_field():
    assert recipe_document(Recipe()).keys() == {*Recipe.__dataclass_fields__, "trtdebug_recipe"}


def test_steps_left_out_of_a_file_are_guesses(tmp_path):
    recipe = load(tmp_path, {"trtdebug_recipe": 1, "scale": "1/255", "color": "BGR"}).recipe
    assert (recipe.formula, recipe.color, recipe.guesses) == ("pixel / 255", "bgr", ["fit", "filter"])


@pytest.mark.parametrize(
    "document, message",
    [
        ({"trtdebug_recipe": 2}, "version 2"),
        ({"mean": 1}, "no version"),
        ({"trtdebug_recipe": 1, "maen": 1}, "no key 'maen'"),
        ({"trtdebug_recipe": 1, "std": [1, 0, 1]}, "std: cannot be zero"),
        ({"trtdebug_recipe": 1, "scale": 1e30, "std": 1e-30}, "not a finite number"),
        ({"image_mean": [0.5], "image_std": float("nan")}, "image_std: nan"),
        ({"pretrained_cfg": {"crop_pct": -1}}, "crop_pct"),
        ({"model_type": "bert"}, "holds no recipe"),
        ([1], "not a JSON object"),
    ],
)
def test_bad_files(tmp_path, document, message):
    with pytest.raises(InputError, match=f"file.json: .*{message}"):
        load(tmp_path, document)


def test_a_yaml_file_that_unfolds_without_end_is_refused(tmp_path):
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    (tmp_path / "a.yaml").write_text("\n".join(["author: Ultralytics", "a0: &a0 1", *levels, "imgsz: *a12"]))
    with pytest.raises(InputError, match="aliases"):
        load_recipe(tmp_path / "a.yaml")


KEYS = [
    *CHECKS,
    *"mean_image name input_size test_input_size crop_pct crop_mode interpolation imgsz task".split(),
    *"image_mean image_std crop_size do_center_crop do_resize do_pad pad_size max_size".split(),
    *"resample rescale_factor".split(),
    *"height width shortest_edge longest_edge max_height shape float32".split(),
]
values = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 300) | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS[-7:]), inner, max_size=2)
    ),
    max_leaves=4,
)
KINDS = [
    {"trtdebug_recipe": 1},
    {"input_size": [3, 8, 8], "mean": 0.5},
    {"author": "Ultralytics"},
    *({"image_processor_type": name} for name in ("ViT", "CLIP", "Detr", "ConvNext", "Sam")),
]


@settings(max_examples=300)
@given(st.sampled_from(KINDS), st.dictionaries(st.sampled_from(KEYS), values, max_size=2))
def test_any_value_gives_a_recipe_or_an_input_error(tmp_path_factory, kind, more):
    with suppress(InputError):
        recipe = load(tmp_path_factory.getbasetemp(), {**kind, **more}).recipe
        assert str(recipe) and min(target(1, 3, "h", "w").size_for(recipe, (40, 50))) > 0
