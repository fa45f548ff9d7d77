"""What is known of one trial that needs explaining."""

from __future__ import annotations

from dataclasses import dataclass

from trtdebug.jobs.candidate import Candidate
from trtdebug.jobs.case import Case
from trtdebug.jobs.trial import Trial
from trtdebug.model.model import Model
from trtdebug.report import Report, TensorResult


@dataclass
class Failure:
    """Under `--layers` the trial may also be one that passed. Then it has no `worst`."""

    case: Case
    candidate: Candidate
    trial: Trial
    report: Report

    @property
    def model(self) -> Model:
        """The model behind the candidate, which `--against` can make another than the case's."""
        return self.candidate.backend.model if self.candidate.backend else self.case.model

    @property
    def worst(self) -> TensorResult:
        return max(self.trial.failed, key=lambda result: result.error)

    @property
    def precision_is_assumed(self) -> bool:
        """Whether the candidate is a file that does not tell its precision, and the user did not either."""
        engine = self.candidate.engine
        known = self.candidate.backend is not None or (engine is not None and engine.precision_known)
        return not known and not self.case.engine_options.precision

    def of_kind(self, *kinds: str) -> list[TensorResult]:
        """The outputs that failed in one of these ways, which judge/tensor.py names."""
        return [result for result in self.trial.failed if result.details.get("kind") in kinds]
