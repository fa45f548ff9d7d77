"""The reference's outputs and budgets, saved so that another machine need not work them out.

A recording is a folder with one .npz for each sample, named by the hash of its input tensors. So shards can
write and read it in any division, and an input that has changed finds nothing.

Each .npz holds `facts` (JSON), the outputs as output/PLACE, and the draws of emulated rounding as
PRECISION/GROUP/NUMBER/PLACE. PLACE is the output's position in the list of names in `facts`.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from trtdebug.causes.export import hidden_training_finding
from trtdebug.errors import InputError
from trtdebug.files import PathLike, atomic, read_text, write_file
from trtdebug.jobs.case import Case
from trtdebug.jobs.feed.sample import content_hash
from trtdebug.jobs.samples import Sample
from trtdebug.judge.decisions import lists_in
from trtdebug.judge.draws import GROUPS, Draws
from trtdebug.judge.oracle import Expectation, Oracle
from trtdebug.judge.task import Hints
from trtdebug.model.precision import PRECISIONS
from trtdebug.model.spec import Tensors

VERSION_KEY, VERSION = "trtdebug_recording", 1
MANIFEST = "recording.json"
AGAIN = "record it again, with: trtdebug validate --record"

# What a cut, edited or foreign file raises on being read.
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, zipfile.BadZipFile, zlib.error)


class Recording:
    """Call `create` and then `write`, or `open` and then `read`. `precisions` are those with budgets."""

    def __init__(self, folder: PathLike, case: Case, oracle: Oracle) -> None:
        self.folder, self._case, self._oracle = Path(folder), case, oracle
        self._model = _model_hash(case)
        self._task = (oracle.hints or Hints()).task
        self._recipe = str(case.samples.recipe or "tensors as given")
        self._recorded_recipe = self._recipe
        self.precisions: list[str] = []

    def create(self, precisions: Sequence[str]) -> None:
        manifest = self.folder / MANIFEST
        files = self.folder.iterdir() if self.folder.is_dir() else ()
        if any(not file.name.startswith(".") for file in files) and not manifest.exists():
            raise InputError(f"{self.folder}: holds other files", "give the recording a folder of its own")
        self.precisions = list(precisions)
        facts = {VERSION_KEY: VERSION, "model": self._model, "recipe": self._recipe, "precisions": precisions}
        write_file(manifest, json.dumps(facts, indent=2) + "\n")

    def open(self) -> None:
        manifest = self.folder / MANIFEST
        if not manifest.exists():
            raise InputError(f"{self.folder}: holds no recording", "make it with: trtdebug validate --record")
        try:
            facts = json.loads(read_text(manifest))
            self._check_origin(facts)
            self._recorded_recipe = str(facts["recipe"])
            self.precisions = sorted(facts["precisions"], key=PRECISIONS.index)
        except _DAMAGE as error:
            raise InputError(f"{manifest}: is damaged ({error!r})", AGAIN) from error

    def budget_for(self, precision: str) -> str:
        """The recorded precision that stands for `precision`: itself, or else the next coarser."""
        coarser = [p for p in self.precisions if PRECISIONS.index(p) >= PRECISIONS.index(precision)]
        if not coarser:
            raise InputError(
                f"{self.folder}: holds budgets for {' and '.join(self.precisions)}, not for {precision}",
                f'set precision = "{precision}" and {AGAIN}',
            )
        return coarser[0]

    def write(self, sample: Sample) -> None:
        expectation = self._oracle.expect(sample.tensors)
        # Such a model widens its own budget, and whoever reads the recording does not run it to find out.
        if finding := hidden_training_finding(self._case.model, expectation):
            problem = f"cannot be recorded, because of node {finding.where}: {finding.evidence}"
            raise InputError(f"{self._case.model.path}: {problem}", finding.fix, finding.cause)
        draws = {precision: expectation.all_draws(precision) for precision in self.precisions}
        facts = {
            VERSION_KEY: VERSION,
            "model": self._model,
            "task": self._task,
            "outputs": list(expectation.outputs),
            "noise": {precision: taken.noise for precision, taken in draws.items()},
        }
        arrays = _pack(expectation.outputs, draws)
        arrays["facts"] = np.frombuffer(json.dumps(facts).encode(), np.uint8)
        with atomic(self._file(sample.tensors)) as scratch:
            np.savez_compressed(scratch, **arrays)  # type: ignore[arg-type, unused-ignore]

    def read(self, sample: Sample) -> Expectation:
        file, oracle = self._file(sample.tensors), self._oracle
        if not file.exists():
            raise self._absent(sample)
        try:
            with file.open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
                arrays = dict(archive)
            facts = json.loads(arrays.pop("facts").tobytes())
            self._check_origin(facts)
            outputs, draws = _unpack(arrays, facts)
            covered = PRECISIONS[: PRECISIONS.index(self.precisions[-1]) + 1]
            recorded = {precision: draws[self.budget_for(precision)] for precision in covered}
        except _DAMAGE as error:
            raise InputError(
                f"{file}: is damaged, or from an earlier recording ({error!r})", AGAIN
            ) from error
        self._check_task(facts.get("task", self._task), outputs)
        return Expectation(
            outputs,
            sample.tensors,
            oracle.tolerance,
            oracle=None,
            hints=oracle.hints,
            selected=oracle.selected,
            recorded=recorded,
        )

    def _check_task(self, recorded: str | None, outputs: Tensors) -> None:
        """The task decides which outputs are lists of detections, whose budgets are recorded differently."""
        if recorded == self._task:
            return
        then, now = (
            [layout.names for layout in lists_in(outputs, self._oracle.selected, Hints(task))]
            for task in (recorded, self._task)
        )
        if then != now:
            raise InputError(
                f"{self.folder}: was recorded for task {recorded}; now it is {self._task}", AGAIN
            )

    def _check_origin(self, facts: Mapping[str, Any]) -> None:
        if facts[VERSION_KEY] > VERSION:
            raise InputError(
                f"{self.folder}: is a recording of version {facts[VERSION_KEY]}, and this release "
                f"reads {VERSION}",
                "update trtdebug",
            )
        if facts["model"] != self._model:
            raise InputError(
                f"{self.folder}: was recorded from another model than {self._case.model.path}", AGAIN
            )

    def _absent(self, sample: Sample) -> InputError:
        if self._recorded_recipe != self._recipe:
            return InputError(
                f"{self.folder}: was recorded with another recipe: {self._recorded_recipe}; "
                f"now it is {self._recipe}",
                AGAIN,
            )
        fix = AGAIN
        if sample.images:
            fix += (
                "; if this machine only decodes images differently, use tensors from `trtdebug dump` on both"
            )
        return InputError(
            f"{self.folder}: was recorded from other inputs: {sample.name} is new or has changed", fix
        )

    def _file(self, feeds: Tensors) -> Path:
        return self.folder / f"{content_hash(feeds)[:32]}.npz"


def _model_hash(case: Case) -> str:
    """Of the files themselves, for what is loaded from them may differ between releases of ONNX."""
    cuts = case.model_options
    content = hashlib.sha256(json.dumps([list(cuts.input), list(cuts.output)]).encode())
    for file in case.model.files:
        with file.open("rb") as stream:
            while chunk := stream.read(1 << 20):
                content.update(chunk)
    return content.hexdigest()


def _pack(outputs: Tensors, draws: Mapping[str, Draws]) -> Tensors:
    places = {name: place for place, name in enumerate(outputs)}
    runs = {"output": outputs}
    for precision, group in itertools.product(draws, GROUPS):
        for number, draw in enumerate(getattr(draws[precision], group)):
            runs[f"{precision}/{group}/{number}"] = draw
    return {
        f"{run}/{places[name]}": values for run, tensors in runs.items() for name, values in tensors.items()
    }


def _unpack(arrays: Tensors, facts: Mapping[str, Any]) -> tuple[Tensors, dict[str, Draws]]:
    """The outputs, and the draws for each precision."""
    names = facts["outputs"]
    outputs = {name: arrays.pop(f"output/{place}") for place, name in enumerate(names)}
    runs: dict[tuple[str, str, str], Tensors] = {}
    for key, values in arrays.items():
        precision, group, number, place = key.split("/")
        runs.setdefault((precision, group, number), {})[names[int(place)]] = values
    draws = {}
    for precision, noise in facts["noise"].items():
        groups = {group: [runs[key] for key in runs if key[:2] == (precision, group)] for group in GROUPS}
        draws[precision] = Draws(**groups, noise=dict(noise))
    return outputs, draws
