"""Where an INT8 build gets its scales."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from trtdebug.errors import InputError
from trtdebug.files import refuse_overwrite
from trtdebug.jobs.case import Case
from trtdebug.jobs.samples import Samples, open_samples
from trtdebug.model.int8 import TOP
from trtdebug.model.model import Model
from trtdebug.progress import track
from trtdebug.report import Report
from trtdebug.runners.ranges import tensor_ranges
from trtdebug.tensors.calibration import is_calibration_cache, read_calibration, write_calibration


@dataclass
class Calibration:
    """The INT8 scales by tensor name, and where they came from.

    `from_inputs` says that they were measured on the very samples being judged, and so cannot be at fault.
    """

    scales: dict[str, float]
    origin: str
    from_inputs: bool = False
    notes: list[str] = field(default_factory=list)

    def describe(self, report: Report) -> None:
        report.about["scales"] = f"INT8 scales from {self.origin}"
        report.note(*self.notes)


def calibrate(case: Case, model: Model) -> Calibration:
    """From --calibrate, else from the cache file if it exists, else from the samples. New scales are saved.

    They are min-max scales measured on the CPU, so that every TensorRT and the emulation get the same ones.
    """
    options = case.engine_options
    file = Path(options.calibration_cache) if options.calibration_cache else None
    if file and not options.calibrate and (file.exists() or case.samples.random):
        return Calibration(read_calibration(file).scales, str(file))
    samples = _calibration_samples(case, model)
    feeds = (sample.tensors for sample in track(f"calibrating on {samples.title}", samples))
    ranges = tensor_ranges(model, feeds)
    scales = {name: largest / TOP for name, largest in ranges.items() if 0 < largest < math.inf}
    if file:
        refuse_overwrite(file, [*case.files, *samples.files])
        if file.is_file() and not is_calibration_cache(file):
            raise InputError(f"{file}: exists and is not a calibration cache", "choose another path")
        write_calibration(file, scales)
    calibration = Calibration(scales, samples.title, from_inputs=not options.calibrate)
    if samples.guessed:
        calibration.notes.append(
            f"the INT8 scales were measured with a guessed recipe ({samples.recipe}), and suit no other: "
            "state yours with --preprocess"
        )
    return calibration


def _calibration_samples(case: Case, model: Model) -> Samples:
    """Those that --calibrate names, made by the recipe of the case's own samples; or else those."""
    if not case.engine_options.calibrate:
        return case.samples
    recipe = case.samples.recipe or case.feed_options.preprocess
    feed_options = replace(case.feed_options, preprocess=recipe)
    return open_samples(case.engine_options.calibrate, model.inputs, feed_options, model)
