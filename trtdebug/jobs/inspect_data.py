"""Describes tensor files, preprocessing configs and calibration caches."""

from __future__ import annotations

import math
from pathlib import Path

from trtdebug.errors import InputError
from trtdebug.jobs.statistics import STATISTICS_HEADER, statistics, statistics_cells
from trtdebug.model.int8 import TOP
from trtdebug.preprocess.sources.deepstream_config import is_deepstream_config, read_deepstream_config
from trtdebug.preprocess.sources.load import load_recipe
from trtdebug.preprocess.sources.own import recipe_document
from trtdebug.preprocess.sources.parsing import MAX_CONFIG_CHARACTERS, YAML_SUFFIXES
from trtdebug.report import Finding, Report, Table
from trtdebug.tensors.calibration import is_calibration_cache, read_calibration
from trtdebug.tensors.read import is_tensor_file, read_tensors
from trtdebug.text import count


def inspect_data(path: Path) -> Report:
    if path.is_dir():
        return _inspect_tensors(path)
    if is_calibration_cache(path):
        return _inspect_calibration(path)
    if _is_deepstream_file(path):  # before tensors, since a config full of numbers would pass for text values
        return _inspect_deepstream(path)
    if is_tensor_file(path):
        return _inspect_tensors(path)
    if path.suffix.lower() in (".json", *YAML_SUFFIXES) or ".recipe." in path.name.lower():
        return _inspect_recipe(path)
    raise InputError(f"{path}: is not a model, an engine, a tensor file, a config or a calibration cache")


def _is_deepstream_file(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return is_deepstream_config(file.read(MAX_CONFIG_CHARACTERS))


def _inspect_tensors(path: Path) -> Report:
    frames = read_tensors(path)
    first = frames[0]
    formats = sorted({first.facts(name).format for name in first})
    contents = f"{count(len(first), 'tensor')} in {count(len(frames), 'frame')}"
    report = Report("inspect", f"{path.name}: {contents}, as {' and '.join(formats)}")
    facts = [{"name": name, "role": first.facts(name).role, **statistics(first[name])} for name in first]
    report.data.update(kind="tensors", frames=len(frames), contents=facts)
    rows = [[tensor["name"], tensor["role"] or "", *statistics_cells(tensor)] for tensor in facts]
    report.tables.append(Table("", ["tensor", "", *STATISTICS_HEADER], rows))
    report.note(*first.notes)
    if len(frames) > 1:
        report.note("the figures are those of the first frame")
    if "raw" in formats:
        report.note("a raw file has no shape or type: commands that take a MODEL work them out from it")
    return report


def _inspect_recipe(path: Path) -> Report:
    source = load_recipe(path)
    report = Report("inspect", f"{path.name}: a preprocessing recipe")
    report.about["recipe"] = str(source.recipe)
    report.data.update(kind="config", recipe={**recipe_document(source.recipe), "text": str(source.recipe)})
    report.note(*source.notes)
    return report


def _inspect_deepstream(path: Path) -> Report:
    report, config = _inspect_recipe(path), read_deepstream_config(path)
    report.summary = f"{path.name}: an {config.plugin} config"
    if config.plugin == "nvinfer":
        facts = {"model": config.model_file, "engine": config.engine_file, "precision": config.precision}
        report.data.update(facts)
        report.about.update({label: str(value) for label, value in facts.items() if value})
    return report


def _inspect_calibration(path: Path) -> Report:
    cache = read_calibration(path)
    ranges = {name: TOP * scale for name, scale in cache.scales.items()}
    contents = f"{count(len(ranges), 'tensor')}, {cache.algorithm}, version {cache.version}"
    report = Report("inspect", f"{path.name}: an INT8 calibration cache of {contents}")
    report.data.update(kind="calibration", algorithm=cache.algorithm, version=cache.version, ranges=ranges)
    rows = [[name, f"{size:.4g}"] for name, size in ranges.items()]
    report.tables.append(Table("", ["tensor", "range"], rows))
    report.note(
        "the input's range must be about that of your preprocessed data; "
        "`compare --calibration-cache` checks it"
    )
    broken = [name for name, scale in cache.scales.items() if not 0 <= scale < math.inf]
    if broken:  # the later ones follow from the first
        evidence = f"its scale is {cache.scales[broken[0]]}"
        fix = "calibrate again, on data that keeps the model finite"
        report.findings.append(Finding("calibration", "confirmed", broken[0], evidence, fix))
    return report
