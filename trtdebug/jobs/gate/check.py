"""One `[[check]]`, from its files to its report."""

from __future__ import annotations

import itertools
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

from trtdebug.causes.export import hidden_training_finding
from trtdebug.errors import InputError
from trtdebug.jobs.candidate import Candidate, CandidatePlan
from trtdebug.jobs.case import open_case
from trtdebug.jobs.compare import open_candidate, show_trial
from trtdebug.jobs.gate import precedent
from trtdebug.jobs.gate.config import Check
from trtdebug.jobs.gate.recording import Recording
from trtdebug.jobs.gate.shard import Shard, spread_first
from trtdebug.jobs.gate.stream import Stream
from trtdebug.jobs.gate.tally import Tally
from trtdebug.jobs.gate.workers import Workers
from trtdebug.jobs.reference import Reference
from trtdebug.jobs.samples import Sample
from trtdebug.jobs.trial import Trial
from trtdebug.judge.decisions import agreement_text
from trtdebug.judge.oracle import Expectation, Oracle
from trtdebug.judge.task import Hints
from trtdebug.judge.tensor import Tolerance
from trtdebug.model.spec import Tensors
from trtdebug.preprocess.labels import load_labels
from trtdebug.progress import task
from trtdebug.report import Finding, Report, TensorResult
from trtdebug.runners.threads import usable_cores
from trtdebug.text import count

# More threads than this only queue for Python's lock.
_MOST_WORKERS = 32
# A decoding process takes 30 MiB, and as long to start as this many small images take to decode.
_SAMPLES_WORTH_PROCESSES = 100
_WORKERS_PER_DECODER = 4


class Gate:
    """`indices` are the samples that fall to this shard."""

    def __init__(self, check: Check, shard: Shard, jobs: int | None) -> None:
        self.check = check
        judging = {"against": check.against, "atol": check.atol, "rtol": check.rtol}
        self.case = case = open_case(check.model, check.inputs or None, check.options, **judging)
        if case.engine_options.backend == "auto" or not (case.engine_options.backend or check.against):
            case.engine_options = replace(case.engine_options, backend="tensorrt")
        self.indices = shard.indices(len(case.samples))
        cores = jobs or min(usable_cores(), _MOST_WORKERS)
        # One call to each core gets more done than one wide call. A user's own code may not bear threads.
        self._workers = 1 if check.reference else max(min(cores, len(self.indices)), 1)
        many = len(self.indices) >= _SAMPLES_WORTH_PROCESSES
        self._decoders = self._workers // _WORKERS_PER_DECODER if many else 0
        hints = Hints(check.task, load_labels(check.labels, case.model.path, case.model.metadata))
        self._threads = min(max(cores // self._workers, 1), 8)
        self._truth = Reference(
            case, check.reference, Tolerance(check.atol, check.rtol), hints, self._threads
        )
        self._recording = Recording(check.recording, case, self._truth.oracle) if check.recording else None
        self._report = Report("validate", f"{case.model.path.name}, on {case.samples.title}")

    def record(self) -> Report:
        assert self._recording is not None
        oracle, samples, stated = self._truth.oracle, self.case.samples, self.case.engine_options.precision
        # The budgets are recorded even if this check has limits of its own for now.
        recording = Recording(
            self._recording.folder, self.case, Oracle(oracle.model, None, self._threads, oracle.hints)
        )
        # A file's precision shows only on the machine that loads it.
        recording.create([stated] if stated else ["fp32", "tf32", "fp16"] if self.check.against else ["tf32"])
        done = itertools.count(1)

        def write(index: int) -> None:
            recording.write(samples[index])
            update(next(done), "")

        title = f"recording {self.check.name}"
        with task(title, len(self.indices)) as update, Workers(self._workers) as workers:
            workers.each(write, self.indices)
        report = self._report
        report.backend = "onnxruntime"
        report.summary += (
            f": recorded in {recording.folder}, with budgets for {', '.join(recording.precisions)}"
        )
        report.about["samples"] = f"{len(self.indices)} recorded"
        report.data["samples"] = {"count": len(self.indices), "failed": 0}
        self.case.describe(report)
        return report

    def judge(self) -> Report:
        case, report = self.case, self._report
        plan = CandidatePlan(case, self.check.against)
        builds = plan.backend is not None and plan.backend.kind == "tensorrt"
        if self.check.max_latency_ms is not None and not (builds or plan.file):
            raise InputError("max_latency_ms needs a real engine, and this check runs none")
        if self._recording is not None:
            self._recording.open()
            self._recording.read(case.samples[self.indices[0]])  # to be refused before a build, not after it
        order = spread_first(self.indices, precedent.SAMPLES)
        with ExitStack() as stack, Workers(self._workers) as workers:
            read = stack.enter_context(case.samples.reading(order, self._decoders))
            stream = Stream(workers, read, order, self._expect)
            if case.engine_options.precision and not (self._recording or self._truth.oracle.tolerance.given):
                workers.submit(self._truth.oracle.emulation, case.engine_options.precision)
            candidate = open_candidate(plan, stack, report)
            if candidate is not None:
                self._run(stream, candidate)
        case.describe(report)
        report.note(*self._truth.notes)
        return report

    def _expect(self, index: int, sample: Sample) -> tuple[Expectation, Tensors | None]:
        if self._recording is not None:
            return self._recording.read(sample), None
        return self._truth.expect(index, sample.tensors, None)

    def _run(self, stream: Stream, candidate: Candidate) -> None:
        case, report, truth = self.case, self._report, self._truth.title
        if self._recording is not None:
            truth = f"the recording in {self._recording.folder.name}/"
            budget = self._recording.budget_for(candidate.precision)
            if budget != candidate.precision:
                report.note(
                    f"the engine runs in {candidate.precision}, and is held to recorded {budget} budgets"
                )
        report.summary = (
            f"{case.model.path.name}, {candidate.title}, against {truth}, on {case.samples.title}"
        )
        start = time.perf_counter()
        tally = stream.run(candidate, f"validating {self.check.name}", self.check.runs, self._review)
        tally.describe(report)
        report.data["samples"]["seconds"] = time.perf_counter() - start
        times = candidate.engine.latencies(most_seconds=0.25) if candidate.engine else []
        assert tally.shown is not None
        trial = tally.shown.trial
        if trial.failed or self.check.layers:
            self._explain(candidate, trial)
        elif self._recording is None:
            report.findings += filter(None, [hidden_training_finding(case.model, trial.expectation)])
        if times:
            self._limit_latency(1000 * median(times))
        self._limit_agreement(tally)
        show_trial(trial, report)
        candidate.describe(report)

    def _review(self, trial: Trial, given: Tensors | None) -> list[TensorResult]:
        """The results as they stand against the source framework, if there is one."""
        report = self._report
        if trial.repeats is not None:
            report.about["runs"] = trial.stability
        if given is not None:
            return self._truth.check_export(trial.expectation, given, trial.actual, trial.results, report)
        return trial.results

    def _explain(self, candidate: Candidate, trial: Trial) -> None:
        """The commands that it prints name the one sample, where that is a file."""
        from trtdebug.jobs.explain.search import explain  # most of the product, which a pass never needs

        if self._recording is not None:  # causes are found by running the model
            trial = replace(trial, expectation=self._truth.oracle.expect(trial.expectation.feeds))
        images = self.case.samples[trial.index].images
        alone = len(images) == 1 and len(self.case.model.inputs) == 1 and candidate.precision != "int8"
        case = replace(self.case, inputs=images) if alone and candidate.backend else self.case
        explain(case, candidate, trial, self._report, self.check.layers)

    def _limit_latency(self, latency: float) -> None:
        report, limit = self._report, self.check.max_latency_ms
        report.data["latency_ms"] = {"median": latency}
        report.about["latency"] = f"{latency:.3g} ms, the median without copies"
        if limit is not None and latency > limit:
            evidence = f"one run takes {latency:.3g} ms, and max_latency_ms is {limit:g}"
            fix = "check the engine's precision, the GPU's clocks and its other users, or raise the limit"
            details = {"limit": "max_latency_ms", "value": latency}
            report.findings.append(Finding("unexplained", "suspected", "latency", evidence, fix, details))

    def _limit_agreement(self, tally: Tally) -> None:
        report, limit = self._report, self.check.min_agreement
        if limit is None or tally.results.failed:  # then a low agreement is a consequence
            return
        if not tally.agreements.means:
            raise InputError(
                f"min_agreement has nothing to measure: {Path(self.check.model).name} gives no classes, "
                "confident boxes, masks or embeddings for these inputs",
                "state the task, or give other inputs",
            )
        measure, value = next(iter(tally.agreements.means.items()))
        if value < limit:
            evidence = (
                f"{agreement_text({measure: value})} over {count(tally.count, 'sample')}, and "
                f"min_agreement is {limit:g}; each is within what rounding explains"
            )
            fix = "build in a finer precision, or lower the limit"
            details = {"limit": "min_agreement", "value": value}
            report.findings.append(Finding("precision", "suspected", "agreement", evidence, fix, details))
