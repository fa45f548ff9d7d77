"""Checks that need no dump: an nvinfer config against the recipe, and the usual recipes against the model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtdebug.causes.application.config import config_faults, config_tensor
from trtdebug.causes.application.effect import LONGEST_LABEL
from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.picture.tone import Tone, tone_of
from trtdebug.causes.application.recipe_ranking import rank_recipes
from trtdebug.causes.application.response import range_finding_in
from trtdebug.errors import InputError
from trtdebug.jobs.diagnosis.exam import Exam
from trtdebug.judge.classes import scores_output, top_classes
from trtdebug.preprocess.presets import PRESETS, usual_recipes
from trtdebug.preprocess.recipe import Recipe
from trtdebug.preprocess.sources.deepstream import deepstream_recipe
from trtdebug.preprocess.sources.deepstream_config import DeepStreamConfig
from trtdebug.report import Report, Table

_SHOWN_RECIPES = 4


def _pictured_input(exam: Exam) -> tuple[str, Scene] | None:
    """The first input that was made from an image."""
    scenes = (
        (name, right.scene(0))
        for name, right in exam.inputs.items()
        if name in exam.subject.samples.image_inputs
    )
    return next(((name, scene) for name, scene in scenes if scene and not scene.inferred), None)


def check_config(exam: Exam, config: DeepStreamConfig) -> None:
    pictured = _pictured_input(exam)
    if pictured is None:
        raise InputError("--app-config needs an image as INPUT", "give any frame like those of the pipeline")
    (name, scene), source = pictured, deepstream_recipe(config)
    exam.notes += source.notes
    exam.about["config"] = str(source.recipe)
    if any(path.exists() and path.samefile(config.path) for path in exam.subject.samples.files):
        exam.notes.append(
            f"the recipe comes from {config.path.name} itself: state the model's own with --preprocess"
        )
    else:
        exam.checked.append("config")
    right, slots = exam.feeds[name], exam.inputs[name].slots
    sent = (
        np.tile(config_tensor(scene, config, source.recipe), slots).astype(right.dtype).reshape(right.shape)
    )
    mendable, unavoidable = config_faults(scene, config, source.recipe)
    blamed = exam.blame(_stated(mendable, source.recipe), name, config.path.name)
    unavoidable = _stated(_stated(unavoidable, source.recipe), scene.recipe)
    replayable = [fault for fault in (*blamed, *unavoidable) if fault.alone]
    exam.effects.add(replayable, name, None, slots, stacked=True)
    for fault in unavoidable:
        exam.notes.append(f"no key mends this {fault.cause}: {fault.evidence}".replace("\n", "; "))
    _add_findings(exam, name, blamed)
    if not any(finding.cause == "normalization" for finding in exam.findings):
        wrong = range_finding_in(exam.subject.oracle, {**exam.feeds, name: sent}, "what the config makes")
        exam.findings += [wrong] if wrong else []
    exam.sent = exam.sent or {name: sent}


def _stated(faults: list[Fault], recipe: Recipe) -> list[Fault]:
    return [fault for fault in faults if not fault.step or recipe.states(fault.step)]


def _add_findings(exam: Exam, name: str, blamed: list[Fault]) -> None:
    seen = {finding.cause: finding for finding in exam.findings}
    for fault in blamed:
        if fault.cause in seen:  # a dump has shown it, and the config says where to mend it
            seen[fault.cause].fix = fault.fix
            seen[fault.cause].details["code"] = fault.details["code"]
        else:
            exam.findings.append(fault.finding(name))


def add_ranking(exam: Exam, report: Report) -> None:
    """The usual normalisations, on the guess's geometry, by how well the model responds to each."""
    pictured = _pictured_input(exam)
    if pictured is None or pictured[1].dtype.kind != "f":
        return
    name, scene = pictured
    tensors = _usual_tensors(scene, exam.feeds[name])
    rows, report.data["recipes"] = [], []
    for entry in rank_recipes(exam.subject.oracle, exam.feeds, name, tensors):
        recipe, scores = entry.recipe, scores_output(entry.outputs, exam.labels)
        top = top_classes(entry.outputs[scores], exam.labels, most=1) if scores else []
        answer = entry.remark or (top[0].label[:LONGEST_LABEL] or f"class {top[0].index}" if top else "")
        text = f"{recipe.color.upper()}, {recipe.formula}"
        rows.append([recipe.name, f"{entry.score:.2f}", answer, text])
        report.data["recipes"].append(
            {
                "name": recipe.name,
                "preset": recipe.name in PRESETS,
                "score": entry.score,
                "text": text,
                "remark": entry.remark,
            }
        )
    title = "the usual recipes, by the model's response (a hint, not a proof)"
    report.tables.append(Table(title, ["recipe", "score", "", ""], rows[:_SHOWN_RECIPES]))


def _usual_tensors(scene: Scene, like: np.ndarray) -> dict[Recipe, np.ndarray]:
    """Of the recipes that give the same values, only the first."""
    plain = replace(scene, recipe=replace(scene.recipe, mean_image=None))
    recipes: dict[Tone, Recipe] = {}
    for recipe in usual_recipes(scene.channels):
        recipes.setdefault(tone_of(recipe, scene.channels), recipe)
    return {
        recipe: np.resize(plain.flattened(plain.render(tone=tone)), like.shape).astype(like.dtype)
        for tone, recipe in recipes.items()
    }
