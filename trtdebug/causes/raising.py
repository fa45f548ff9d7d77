"""The fewest nodes that must stay in FP32 for a model to pass, found on the CPU."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable, Collection, Mapping, Sequence

from trtdebug.judge.oracle import Expectation
from trtdebug.model.model import Model
from trtdebug.model.spec import Tensors
from trtdebug.progress import task
from trtdebug.runners.emulated import Emulated

# After this many trials the search keeps what it has, which passes but may not be the fewest.
_MOST_TRIALS = 120
# An engine's error scatters around the forecast's, so a forecast must pass with room to spare.
_MOST_BUDGET_USED = 0.75


@dataclass
class Forecast:
    """Emulates `model` in `precision` with some nodes kept in FP32, and judges it on each expectation."""

    model: Model
    precision: str
    expectations: Sequence[Expectation]
    scales: Mapping[str, float] | None = None
    _verdicts: dict[frozenset[str], bool] = field(default_factory=dict)

    def outputs(self, keep: Collection[str] = ()) -> Tensors:
        """For the first of `expectations`."""
        return self.runner(keep).run(self.expectations[0].feeds)

    def passes(self, keep: Collection[str] = ()) -> bool:
        key = frozenset(keep)
        if key not in self._verdicts:
            runner = self.runner(keep)
            self._verdicts[key] = all(self._passes(runner, expectation) for expectation in self.expectations)
        return self._verdicts[key]

    def runner(self, keep: Collection[str] = ()) -> Emulated:
        return Emulated(self.model, self.precision, keep=keep, scales=self.scales)

    def _passes(self, runner: Emulated, expectation: Expectation) -> bool:
        results = expectation.judge(runner.run(expectation.feeds), self.precision)
        return all(result.ok and result.error <= _MOST_BUDGET_USED * result.budget for result in results)


def fewest_raised(ranked: Sequence[str], passes: Callable[[Sequence[str]], bool]) -> list[str] | None:
    """Nodes to keep in FP32 so that the model `passes`, of which none can be dropped.

    Those early in `ranked` are preferred. None if it fails even with all of them kept.
    """
    with task("searching for the nodes to keep in FP32") as update:
        enough = _passing_prefix(ranked, passes)
        if not enough:
            return enough
        return _Bisection(passes, update).needed([], enough)


def _passing_prefix(ranked: Sequence[str], passes: Callable[[Sequence[str]], bool]) -> list[str] | None:
    """Tries the first 0, 4, 8, 16, ... nodes."""
    length = 0
    while not passes(ranked[:length]):
        if length >= len(ranked):
            return None
        length = max(4, 2 * length)
    return list(ranked[:length])


@dataclass
class _Bisection:
    """Shrinks a passing set of nodes by halves, as the QuickXplain algorithm does."""

    passes: Callable[[Sequence[str]], bool]
    show_progress: Callable[[int, str], None]
    trials: int = 0

    def needed(self, kept: list[str], doubtful: list[str]) -> list[str]:
        """Those of `doubtful` that are needed beside `kept`, which fails alone and passes with them all."""
        if len(doubtful) == 1 or self.trials > _MOST_TRIALS:
            return doubtful
        middle = len(doubtful) // 2
        early, late = doubtful[:middle], doubtful[middle:]
        if self._is_enough(kept + early):
            return self.needed(kept, early)
        late = self.needed(kept + early, late)
        if self._is_enough(kept + late):
            return late
        return self.needed(kept + late, early) + late

    def _is_enough(self, nodes: list[str]) -> bool:
        self.trials += 1
        self.show_progress(self.trials, f"{self.trials} trials")
        return self.trials <= _MOST_TRIALS and self.passes(nodes)
