"""The outputs that the application got, against those of its own input or of the right one."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Callable, Mapping

import numpy as np

from trtdebug.causes.application.inputs import RightInput
from trtdebug.causes.application.outputs import (
    Frames,
    faults_in_pictures,
    judged,
    one_for_each_cause,
    output_faults,
)
from trtdebug.causes.application.picture.faults import tensor_scene
from trtdebug.causes.application.reading import Dump
from trtdebug.causes.application.replayed import Replayed, replayed
from trtdebug.causes.application.response import range_finding_in
from trtdebug.causes.application.tensor.likeness import is_dead, is_telling
from trtdebug.causes.postprocess import in_photo, only_moved, postprocess_finding
from trtdebug.jobs.diagnosis.exam import Exam, as_tensor, excuse
from trtdebug.judge.oracle import Expectation
from trtdebug.judge.tensor import MISSING, ROUNDING, SHAPE
from trtdebug.model.spec import Tensors
from trtdebug.report import Finding, TensorResult
from trtdebug.text import count, listing

_OUTPUT_CAUSES = [
    "layout",
    "dtype",
    "truncated",
    "shift",
    "activation",
    "binding-order",
    "batch",
    "stale-buffer",
]
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")


class OutputCheck:
    """`on_device` says that both sides were read from the engine's own buffers.

    `others` gives the right outputs of the frames that a stale buffer may hold.
    """

    def __init__(
        self, exam: Exam, dumps: Mapping[str, Dump], on_device: bool, others: Callable[[], Frames]
    ) -> None:
        self.exam, self.on_device, self.others = exam, on_device, others
        self.dumped = bool(exam.sent)
        self.feeds = {**exam.feeds, **exam.sent}
        self.dumps = exam.real_slots(dumps, exam.expected)

    def run(self, whole: Mapping[str, Dump] | None) -> None:
        """`whole` holds the same raw files in one piece, in case their frames are really one."""
        exam = self.exam
        own = exam.effects.outputs(exam.sent) if self.dumped else exam.expected
        if own is None or (exam.findings and not all(np.isfinite(values).all() for values in own.values())):
            exam.notes.append(
                "the model gives no number for the application's input, so its output was not judged"
            )
            return None
        failed = self._judge(own, self.feeds)
        if (
            failed
            and exam.findings
            and self.dumped
            and not self.on_device
            and not self._judge(exam.expected, exam.feeds)
        ):
            return self._dump_was_early()
        failed = self._judge(own, self.feeds) if failed and self.dumped else failed
        exam.results += self.results
        self._tell_side(bool(failed))
        if not failed:
            return self._passed()
        self.dumps.update(
            {name: dump for name, dump in (whole or {}).items() if any(r.name == name for r in failed)}
        )
        exam.findings += self._causes(own, failed)
        return None

    def _judge(self, outputs: Tensors, feeds: Tensors) -> list[TensorResult]:
        exam, oracle = self.exam, self.exam.subject.oracle
        types = {spec.name: spec.dtype for spec in exam.subject.case.model.outputs}
        for name, dump in self.dumps.items():
            bound = dump if dump.typed else replace(dump, values=dump.as_bound(types[name]), typed=True)
            exam.received[name] = bound.like(outputs[name])
        expectation = Expectation(outputs, feeds, oracle.tolerance, oracle, oracle.hints, oracle.selected)
        self.results = judged(expectation, exam.received, exam.precision)
        for result in self.results:
            result.details["role"] = "output"
        return [result for result in self.results if not result.ok]

    def _dump_was_early(self) -> None:
        exam = self.exam
        causes = listing([finding.cause for finding in exam.findings])
        exam.notes.append(
            f"the input dump shows {causes}, but the output is the right one: "
            "the dump is not what the engine got"
        )
        exam.findings, exam.results, exam.sent = [], self.results, {}

    def _tell_side(self, failed: bool) -> None:
        exam = self.exam
        if not self.dumped or not (failed or exam.findings):
            return
        later = (
            "in the deployed engine"
            if self.on_device
            else "in the upload, the read-back or the deployed engine"
        )
        if not failed:
            exam.about["side"] = (
                "before the dump: the output is what the model gives for the application's input"
            )
        elif exam.findings:
            exam.about["side"] = (
                f"on both sides: the input is wrong, and so is the output for that input, {later}"
            )
        else:
            exam.about["side"] = (
                f"after the dump: the input is right and the output is not, so the fault is {later}"
            )

    def _passed(self) -> None:
        exam = self.exam
        if not any(
            is_telling(values, max(r.error for r in self.results)) for values in exam.received.values()
        ):
            exam.notes.append(
                "the output has so few distinct values that a match proves little; give --app-input too"
            )
        if not self.dumped:
            for name in exam.feeds:
                exam.note_what_is_hidden(name)

    def _causes(self, own: Tensors, failed: list[TensorResult]) -> list[Finding]:
        unsaved = [result.name for result in failed if result.details.get("kind") == MISSING]
        failed = [result for result in failed if result.name not in unsaved]
        fix = "save every output, or judge only those that were saved by naming each with --output"
        findings = (
            [Finding("unexplained", "suspected", unsaved[0], f"output {listing(unsaved)} was not saved", fix)]
            if unsaved
            else []
        )
        if not failed:
            return findings
        boxes = self._postprocess(own)
        if boxes and in_photo(boxes):
            self._accept("the boxes are the right ones, mapped back to the original image")
            return findings
        # Without an input dump, boxes that only moved may as well come from a picture that moved.
        if boxes and boxes.certainty == "confirmed" and (self.dumped or not only_moved(boxes)):
            return [*findings, boxes]
        others = self._tensor_causes(own, failed)
        unexplained = any(finding.cause == "unexplained" for finding in others)
        return findings + ([boxes] if boxes and unexplained else others)

    def _postprocess(self, own: Tensors) -> Finding | None:
        exam = self.exam
        expectation = Expectation(own, self.feeds, exam.subject.oracle.tolerance, exam.subject.oracle)
        placement = exam.subject.samples.placement(exam.index)
        return postprocess_finding(expectation, exam.received, exam.precision, placement)

    def _tensor_causes(self, own: Tensors, failed: list[TensorResult]) -> list[Finding]:
        exam = self.exam
        bound = {spec.name: spec.dtype for spec in exam.subject.case.model.outputs}
        faults = output_faults(
            {name: values.astype(bound[name], copy=False) for name, values in own.items()},
            self.dumps,
            failed,
            self.others(),
        )
        plain = one_for_each_cause(faults)
        proved = any(finding.certainty == "confirmed" for finding in plain)
        proved |= all(is_dead(self.dumps[result.name].values) for result in failed)
        if proved and all(result.name in faults for result in failed):
            return plain
        if all(result.details.get("kind") == ROUNDING for result in failed):
            evidence = f"{exam.precision} rounding can move it this far: {failed[0].problem}"
            fix = exam.subject.case.command("compare", precision=exam.precision)
            return [Finding("precision", "suspected", failed[0].name, evidence, f"judge the engine:  {fix}")]
        whole = all(
            dump.as_bound(own[name].dtype).size == own[name].size for name, dump in self.dumps.items()
        )
        found = self._replay(own) if whole and not self.on_device else None
        if plain and not (found and found.reproduced):
            return plain
        if found and (found.reproduced or found.input_faults or found.output_faults):
            pictured = {} if found.reproduced else faults_in_pictures(own, self.dumps, failed)
            if not any(fault.sure for faults in pictured.values() for fault in faults):
                return self._replayed_findings(found, failed)
        if found and not self.dumped and self._within_doubt(found):
            return []
        return one_for_each_cause(faults_in_pictures(own, self.dumps, failed)) or [
            self._unexplained(failed, found)
        ]

    def _replay(self, own: Tensors) -> Replayed | None:
        exam = self.exam
        actual = {name: as_tensor(dump, own[name]) for name, dump in self.dumps.items()}
        if not all(np.isfinite(values).all() for values in actual.values()):
            return None
        inputs = dict(exam.inputs)
        for name, tensor in exam.sent.items():
            inputs[name] = RightInput(
                tensor, lru_cache(4)(lambda slot, x=tensor: tensor_scene(x, slot) if x.ndim > 2 else None)
            )
        return replayed(exam.subject.oracle, inputs, actual, own, exam.precision)

    def _replayed_findings(self, found: Replayed, failed: list[TensorResult]) -> list[Finding]:
        exam = self.exam
        source = "the input that gives this output"
        blamed = found.input_faults if self.dumped else exam.blame(found.input_faults, found.name, source)
        if self.dumped:
            for fault in blamed:
                fault.evidence = f"after the dump, {fault.evidence}"
                fault.fix += "; a transposed view looks right in a dump and is uploaded in its old order" * (
                    fault.cause == "layout"
                )
        else:
            exam.sent = {found.name: found.feeds[found.name]}
            stacked = len(found.input_faults) > 1
            exam.effects.add(
                blamed, found.name, exam.effects.outputs(found.feeds), exam.inputs[found.name].slots, stacked
            )
            exam.note_what_is_hidden(found.name)
        findings = [fault.finding(found.name) for fault in blamed]
        findings += one_for_each_cause(found.output_faults)
        if not self.dumped and not any(finding.cause in ("normalization", "dtype") for finding in findings):
            findings += filter(None, [range_finding_in(exam.subject.oracle, found.feeds, source)])
        if findings:
            return findings
        if found.reproduced:
            self._accept("the output is that of a recipe that nobody ruled out")
            return []
        return [] if self._within_doubt(found) else [self._unexplained(failed, found)]

    def _within_doubt(self, found: Replayed) -> bool:
        """Whether all that is left is as small as what a guessed filter, or another JPEG decoder, does."""
        exam, scene = self.exam, self.exam.inputs[found.name].scene(0)
        if scene is None or scene.inferred or self.dumped:
            return False
        if not scene.recipe.states("filter") and found.blameless <= found.filter_noise:
            self._accept(
                "the output is as near as another resize filter leaves it, "
                "and the recipe only guesses the filter"
            )
        elif found.blameless <= found.level_noise and any(
            path.suffix.lower() in _JPEG_SUFFIXES for path in exam.subject.sample(exam.index).images
        ):
            self._accept(
                "the output is as near as another JPEG decoder leaves it; give --app-input to be sure"
            )
        else:
            return False
        return True

    def _accept(self, why: str) -> None:
        self.exam.notes.append(why)
        for result in self.results:
            if result.details.get("kind") != MISSING:
                excuse(result, "see the note")

    def _unexplained(self, failed: list[TensorResult], found: Replayed | None) -> Finding:
        exam, worst = self.exam, max(failed, key=lambda result: result.error)
        ruled_out = list(dict.fromkeys([*_OUTPUT_CAUSES, *(found.tried if found else ())]))
        evidence = (
            f"it is off by {worst.error:.2g}, and {exam.precision} rounding explains {worst.budget:.2g}"
        )
        evidence = (
            evidence
            if np.isfinite(worst.error)
            else f"it {'' if worst.details.get('kind') == SHAPE else 'has '}{worst.problem}"
        )
        evidence += f"\nruled out in the output: {', '.join(_OUTPUT_CAUSES)}"
        if found:
            evidence += (
                f"\nruled out in the input, by {count(found.runs, 'replay')} of their usual forms: "
                f"{', '.join(found.tried)}"
            )
        engine = exam.subject.case.command("compare", against="ENGINE")
        fix = f"check the deployed engine:  {engine}"
        if not self.dumped:
            fix = (
                "save the input too (`trtdebug capture`, or --app-input): "
                "that shows faults with free parameters, or clears the application"
            )
            fix += "; and state the recipe, which is a guess" if exam.subject.samples.guessed else ""
            fix += (
                "; --shape gives the application's input size"
                if worst.details.get("kind") == SHAPE
                and not all(s.static for s in exam.subject.case.model.inputs)
                else ""
            )
        fix += (
            "; for an INT8 engine give --precision int8"
            if exam.precision != "int8" and worst.error < 0.1
            else ""
        )
        return Finding("unexplained", "suspected", worst.name, evidence, fix, {"ruled_out": ruled_out})
