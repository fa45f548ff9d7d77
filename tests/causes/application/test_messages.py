"""What a report says where nothing, or nobody, is blamed."""

import cv2
import pytest

import trtdebug
from tests.causes.application.helpers import STRETCH, normalised, photo, planes, right, run, stretched
from trtdebug.causes.application import fixes
from trtdebug.preprocess.recipe import Recipe
from trtdebug.render.document import report_document

NEAREST = planes(normalised(stretched(photo(), interpolation=cv2.INTER_NEAREST)))


def test_ranking_recipes_is_no_pass(model, image):
    report = trtdebug.diagnose(model, image)
    assert report.headline == "OK" and report.summary.startswith("no application was checked")
    assert report_document(report)["checked"] == [] and "does not show" in report.notes[0]


def test_the_report_lists_what_was_checked(model, image):
    sent = right(photo())
    report = trtdebug.diagnose(model, image, app_input=sent, app_output=run(model, sent), **STRETCH)
    assert (report.headline, report.data["checked"]) == ("PASS", ["input", "output"])


def test_a_dump_with_no_image_to_hold_it_against_is_no_pass(model):
    report = trtdebug.diagnose(model, app_input=right(photo()))
    assert (report.headline, report.data["checked"]) == ("OK", [])


def test_a_config_that_is_its_own_recipe_is_no_pass(model, image, tmp_path):
    config = tmp_path / "infer.txt"
    config.write_text("[property]\nnet-scale-factor=0.0039215686\n")
    assert trtdebug.diagnose(model, image, app_config=config, preprocess=config).headline == "OK"
    assert trtdebug.diagnose(model, image, app_config=config, preprocess="unit").data["checked"] == ["config"]


def test_a_guessed_filter_shows_in_place_of_a_budget(model, image):
    report = trtdebug.diagnose(model, image, app_input=NEAREST, preprocess="keras-torch")
    assert report.headline == "PASS" and "guessed" in report.tensors[0].details["excused"]


def test_notes_name_their_source(model, image, tmp_path):
    config = tmp_path / "infer.txt"
    config.write_text("[property]\nnet-scale-factor=0.0039215686\nscaling-filter=0\n")
    report = trtdebug.diagnose(model, image, app_input=NEAREST, app_config=config, preprocess="unit")
    sources = {note.partition(" is not blamed")[0] for note in report.notes if "not blamed" in note}
    assert sources == {"infer.txt", "the dump of input"}


@pytest.mark.parametrize(
    ("mean", "formula"),
    [((-2.0,), "pixel + 2"), ((2.0,), "pixel - 2"), ((-1.0, 2.0, 3.0), "pixel - (-1,2,3)")],
)
def test_a_negative_mean_has_one_sign(mean, formula):
    assert Recipe(mean=mean).formula == formula
    assert "- -" not in fixes.values(Recipe(mean=mean), 3)["python"]
