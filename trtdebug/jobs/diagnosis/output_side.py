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
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.reading import Dump
from trtdebug.causes.application.replayed import Replayed, replayed
from trtdebug.causes.application.response import range_finding_in
from trtdebug.causes.application.tensor.likeness import is_dead, is_telling
from trtdebug.causes.postprocess import in_photo, only_moved, postprocess_finding
from trtdebug.jobs.diagnosis.exam import Exam, as_tensor, excuse
from trtdebug.jobs.diagnosis.unexplained import unexplained_output
from trtdebug.judge.oracle import Expectation
from trtdebug.judge.tensor import MISSING, ROUNDING
from trtdebug.model.spec import Tensors
from trtdebug.report import Finding, TensorResult
from trtdebug.text import listing

_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")


class OutputCheck:
    """`on_device` says that both sides were read from the engine's own buffers.

    `others` gives the right outputs of the frames that a stale buffer may hold.
    """

    def __init__(
        self, exam: Exam, dumps: Mapping[str, Dump], on_device: bool, others: Callable[[], Frames]
    ) -> None:
        self.exam, self.on_device, self.others = exam, on_device, others
        self.results: list[TensorResult] = []
        self.dumped = bool(exam.sent)
        self.types = {spec.name: spec.dtype for spec in exam.subject.case.model.outputs}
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
            return
        exam.checked.append("output")
        results = self._judge(own, self.feeds)
        failed = [result for result in results if not result.ok]
        if failed and self._dump_was_early():
            return
        self.results = results
        exam.results += results
        self._tell_side(bool(failed))
        if not failed:
            self._note_limits()
            return
        if whole:
            self.dumps.update({result.name: whole[result.name] for result in failed if result.name in whole})
        exam.findings += self._causes(own, failed)

    def _judge(self, outputs: Tensors, feeds: Tensors) -> list[TensorResult]:
        exam, oracle = self.exam, self.exam.subject.oracle
        exam.received = self._shaped(outputs)
        expectation = Expectation(outputs, feeds, oracle.tolerance, oracle, oracle.hints, oracle.selected)
        results = judged(expectation, exam.received, exam.precision)
        for result in results:
            result.details["role"] = "output"
        return results

    def _shaped(self, outputs: Tensors) -> Tensors:
        shaped = {}
        for name, dump in self.dumps.items():
            typed = dump if dump.typed else replace(dump, values=dump.as_bound(self.types[name]), typed=True)
            shaped[name] = typed.like(outputs[name])
        return shaped

    def _dump_was_early(self) -> bool:
        """If the input dump is wrong and the output is right, takes back the findings in the input."""
        exam, received = self.exam, self.exam.received
        if not (exam.findings and self.dumped) or self.on_device:
            return False
        results = self._judge(exam.expected, exam.feeds)
        if not all(result.ok for result in results):
            exam.received = received
            return False
        causes = listing([finding.cause for finding in exam.findings])
        exam.notes.append(
            f"the input dump shows {causes}, but the output is the right one: "
            "the dump is not what the engine got"
        )
        exam.findings, exam.results, exam.sent = [], results, {}
        return True

    def _tell_side(self, failed: bool) -> None:
        exam = self.exam
        if not self.dumped or not (failed or exam.findings):
            return
        later = (
            "the deployed engine" if self.on_device else "the upload, the read-back or the deployed engine"
        )
        if not failed:
            side = "before the dump: the output is what the model gives for the application's input"
        elif exam.findings:
            side = f"on both sides: the input is wrong, and so is the output for that input, in {later}"
        else:
            side = f"after the dump: the input is right and the output is not, so the fault is in {later}"
        exam.about["side"] = side

    def _note_limits(self) -> None:
        """What an output that passes cannot show."""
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
        findings = []
        if unsaved:
            evidence = f"output {listing(unsaved)} was not saved"
            fix = "save every output, or judge only those that were saved by naming each with --output"
            findings.append(Finding("unexplained", "suspected", unsaved[0], evidence, fix))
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
        bound = {name: values.astype(self.types[name], copy=False) for name, values in own.items()}
        faults = output_faults(bound, self.dumps, failed, self.others())
        plain = one_for_each_cause(faults)
        proved = any(finding.certainty == "confirmed" for finding in plain)
        proved |= all(is_dead(self.dumps[result.name].values) for result in failed)
        if proved and all(result.name in faults for result in failed):
            return plain
        if all(result.details.get("kind") == ROUNDING for result in failed):
            evidence = f"{exam.precision} rounding can move it this far: {failed[0].problem}"
            fix = exam.subject.case.command("compare", precision=exam.precision)
            return [Finding("precision", "suspected", failed[0].name, evidence, f"judge the engine:  {fix}")]
        found = self._replay(own)
        if found and found.reproduced:
            return self._replayed_findings(found, failed)
        # Junk in the input can saturate some outputs, which then look as if they were never written.
        saturated = any(is_dead(self.dumps[result.name].values) for result in failed)
        doubtful = (
            found and (found.input_faults or saturated) and all(f.certainty == "suspected" for f in plain)
        )
        return plain if plain and not doubtful else self._inexact_causes(own, failed, found)

    def _inexact_causes(
        self, own: Tensors, failed: list[TensorResult], found: Replayed | None
    ) -> list[Finding]:
        """Nothing reproduces the output, so what is left is what came near, or what a picture shows."""
        pictured = faults_in_pictures(own, self.dumps, failed)
        proved = any(fault.sure for faults in pictured.values() for fault in faults)
        if found and (found.input_faults or found.output_faults) and not proved:
            return self._replayed_findings(found, failed)
        if found and self._within_doubt(found):
            return []
        return one_for_each_cause(pictured) or [self._unexplained(failed, found)]

    def _replay(self, own: Tensors) -> Replayed | None:
        exam = self.exam
        if self.on_device or not all(self._is_replayable(name, own[name]) for name in self.dumps):
            return None
        actual = {name: as_tensor(dump, own[name]) for name, dump in self.dumps.items()}
        finite = all(np.isfinite(values).all() for values in actual.values())
        if not (finite and any(values.size for values in actual.values())):
            return None
        inputs = {**exam.inputs, **{name: _without_photo(tensor) for name, tensor in exam.sent.items()}}
        return replayed(exam.subject.oracle, inputs, actual, own, exam.precision)

    def _is_replayable(self, name: str, right: np.ndarray) -> bool:
        """A raw file may be short, from a narrower type or a short copy. A short list just has fewer rows."""
        dump = self.dumps[name]
        size = dump.as_bound(right.dtype).size
        may_be_short = not dump.typed and name not in self.exam.subject.oracle.selected
        return size == right.size or (may_be_short and 0 < size < right.size)

    def _replayed_findings(self, found: Replayed, failed: list[TensorResult]) -> list[Finding]:
        exam = self.exam
        source = "the input that gives this output"
        blamed = found.input_faults if self.dumped else exam.blame(found.input_faults, found.name, source)
        if self.dumped:
            for fault in blamed:
                fault.evidence = f"after the dump, {fault.evidence}"
                if fault.cause == "layout":
                    fault.fix += "; a transposed view looks right in a dump and is uploaded in its old order"
        else:
            exam.sent = {found.name: found.feeds[found.name]}
            together, slots = exam.effects.outputs(found.feeds), exam.inputs[found.name].slots
            exam.effects.add(blamed, found.name, together, slots, stacked=len(found.input_faults) > 1)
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
        """Whether all that is left is as small as what a guessed filter, or another library, does."""
        exam, scene = self.exam, self.exam.inputs[found.name].scene(0)
        if scene is None or scene.inferred or self.dumped:
            return False
        images = exam.subject.sample(exam.index).images
        jpeg = any(path.suffix.lower() in _JPEG_SUFFIXES for path in images)
        made_gray = scene.recipe.color == "gray" and not scene.gray
        if not scene.recipe.states("filter") and found.blameless <= found.filter_noise:
            self._accept(
                "the output is as near as another resize filter leaves it, "
                "and the recipe only guesses the filter"
            )
        elif (jpeg or made_gray) and found.blameless <= found.level_noise:
            step = "JPEG decoder" if jpeg else "rounding of gray"
            self._accept(f"the output is as near as another {step} leaves it; give --app-input to be sure")
        else:
            return False
        return True

    def _accept(self, why: str) -> None:
        self.exam.notes.append(why)
        for result in self.results:
            if result.details.get("kind") != MISSING:
                excuse(result, "see the note")

    def _unexplained(self, failed: list[TensorResult], found: Replayed | None) -> Finding:
        return unexplained_output(self.exam, max(failed, key=lambda result: result.error), found, self.dumped)


def _without_photo(tensor: np.ndarray) -> RightInput:
    def scene(slot: int) -> Scene | None:
        return tensor_scene(tensor, slot) if tensor.ndim > 2 else None

    return RightInput(tensor, lru_cache(4)(scene))
