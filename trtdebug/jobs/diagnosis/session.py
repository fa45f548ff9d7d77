"""Opens what an application saved, and examines it frame by frame until one has a fault."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Sequence

from trtdebug.causes.application.outputs import Frames
from trtdebug.errors import InputError
from trtdebug.jobs.case import as_list
from trtdebug.jobs.diagnosis.exam import Exam, as_tensor
from trtdebug.jobs.diagnosis.input_side import check_inputs
from trtdebug.jobs.diagnosis.output_side import OutputCheck
from trtdebug.jobs.diagnosis.pairing import pair_frames
from trtdebug.jobs.diagnosis.recording import Recording
from trtdebug.jobs.diagnosis.shapes import application_shapes
from trtdebug.jobs.diagnosis.subject import Subject
from trtdebug.jobs.samples import open_samples
from trtdebug.progress import track
from trtdebug.report import Finding, Report
from trtdebug.tensors.captures import Execution
from trtdebug.text import shape_text

_WIDENING = ("dtype", "row-pitch")  # these make one raw frame as long as several


class Session:
    """The subject and the recordings, each fitted to the other. `runs` are the executions of a capture."""

    def __init__(self, subject: Subject, sent: Any, received: Any, runs: Sequence[Execution]) -> None:
        self.subject, self.runs = subject, runs
        self.notes: list[str] = []
        self._open(sent, received)
        changes = application_shapes(subject, self.inputs, self.outputs)
        if changes:
            self._reshape(changes)
            self._open(sent, received)
        if self.subject.samples.random and not self.inputs:
            raise InputError("no INPUT was given", "give the image that the application ran")

    @property
    def recordings(self) -> list[Recording]:
        return [recording for recording in (self.inputs, self.outputs) if recording]

    def examine(self, labels: Sequence[str], precision: str, frame: int | None, report: Report) -> Exam:
        """The first sample that has a fault, or else the first."""
        subject = self.subject
        if not self.recordings:
            return Exam(subject, 0, labels, precision)
        leading = self.recordings[0]
        right = (lambda index: subject.sample(index).tensors) if self.inputs else subject.expected
        pairs, shown, done = pair_frames(subject, leading, right, frame), None, 0
        for sample, place in track("diagnosing", pairs):
            exam, done = Exam(subject, sample, labels, precision), done + 1
            self._examine(exam, place)
            if shown is None or exam.findings:
                shown, report.data["frame"] = exam, place
            if exam.findings:
                break
        assert shown is not None
        one_wide_frame = leading.in_one_piece() and any(f.cause in _WIDENING for f in shown.findings)
        if len(leading) > 1 and not one_wide_frame:
            report.about["frames"] = f"{done} of {len(leading)} checked; shown: {report.data['frame']}"
            if len(pairs) < len(leading) and frame is None:
                report.about["frames"] += ", as the one most like INPUT; --frame picks another"
        report.note(*self.notes, *(note for recording in self.recordings for note in recording.notes))
        if subject.samples.random:
            report.note("with no INPUT, only the range of the application's input can be checked")
        return shown

    def _open(self, sent: Any, received: Any) -> None:
        specs = self.subject.input_specs()
        self.inputs = Recording(sent, specs, "input") if as_list(sent) else None
        self.outputs = None
        if as_list(received):
            self.outputs = Recording(received, self.subject.output_specs(), "output", specs)

    def _reshape(self, changes: dict[str, Any]) -> None:
        old, case = self.subject, self.subject.case
        options = replace(case.feed_options, **changes)
        samples = open_samples(case.inputs, case.model.inputs, options, case.model)
        self.subject = Subject(replace(case, samples=samples), old.planar, old.oracle.tolerance, old.oracle)
        for name, shape in changes.get("shape", {}).items():
            self.notes.append(f"{name} has the application's shape, {shape_text(shape)}")

    def _examine(self, exam: Exam, place: int) -> None:
        samples = len(self.subject.samples)
        alone = samples == 1 and not place
        if self.inputs:
            check_inputs(exam, self.inputs.frame(place), self.inputs.in_one_piece() if alone else None)
        run = self.runs[place] if self.runs else None
        if run is not None and run.status != "ok":
            evidence = f"{run.remarks[0]}, so the output buffers kept what they held"
            fix = "check the result of every execution, and see what TensorRT logged"
            exam.findings.append(Finding("stale-buffer", "confirmed", run.name, evidence, fix))
        elif self.outputs:
            frames = len(self.outputs)
            # One output may stand for several input frames of one image.
            if place >= frames and (frames > 1 or samples > 1):
                problem = f"{self.outputs.title}: holds fewer frames than the input dump"
                raise InputError(problem, "give both from one run")
            dumps = self.outputs.frame(min(place, frames - 1))
            check = OutputCheck(exam, dumps, bool(self.runs), partial(self._other_frames, exam, place))
            check.run(self.outputs.in_one_piece() if alone else None)

    def _other_frames(self, exam: Exam, place: int) -> Frames:
        """The right outputs of the frames that a stale buffer may hold."""
        if not self.inputs:
            return {name: self.subject.expected(index) for name, index in exam.neighbours.items()}
        frames, last = {}, len(self.inputs) - 1
        for other in dict.fromkeys((place - 1, place - 2, place + 1, last)):
            if 0 <= other <= last and other != place:
                dumps = self.inputs.frame(other)
                feeds = {name: as_tensor(dump, exam.feeds[name]) for name, dump in dumps.items()}
                frames[f"frame {other}"] = exam.effects.outputs(feeds) or {}
        return frames
