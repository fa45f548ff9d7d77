"""Chooses the stacks of mistakes to replay next, from the outputs of those that were replayed so far.

There are thousands of pairs and tens of thousands of triples, and time for a few hundred runs. So a Gaussian
process predicts the output of each stack that has not run. Two stacks count as alike if, family by family,
their mistakes give alike outputs when each is made alone. The next to run are those under whose prediction,
with its uncertainty and the stack's rarity, the application's output is the most probable.
"""

from __future__ import annotations

import itertools
from typing import Iterable, Iterator, Sequence, Tuple

import numpy as np

from trtdebug.causes.application.mistake import Mistake, Stack

# A stack, as the sorted places of its mistakes in the guide's list.
_Choice = Tuple[int, ...]

_DEEPEST = 5  # layout, colour, values, fit and filter
_EXTENDED = 8  # how many of the best predictions have their neighbours considered too
_KEPT = 100  # how many of the best candidates stay candidates in later rounds

# These were settled on planted pairs and triples, and the search is not sensitive to any of them.
_REACH = 1.0  # the distance between outputs, in typical distances, over which likeness falls by e
_UNLIKE = 0.02  # mistakes that are alike alone may still differ in a stack
_NOISE = 1e-3
_DIMENSIONS = 12  # the independent directions in which outputs vary: the weight of evidence against rarity
_TAIL = 3  # a prediction's error has a heavy tail


class Guide:
    """Ranks stacks of `mistakes`.

    `alone` has the features of each one's output, and `right` those with none.
    """

    def __init__(
        self, mistakes: Sequence[Mistake], rarities: np.ndarray, alone: np.ndarray, right: np.ndarray
    ) -> None:
        self._mistakes, self._rarities = mistakes, rarities
        self._places = {mistake: place for place, mistake in enumerate(mistakes)}
        self._families = [mistake.family for mistake in mistakes]
        singles = np.vstack([alone, right]).astype(np.float64)
        self._centre = singles.mean(axis=0).astype(np.float32)
        singles -= self._centre
        self._variance = float(np.square(singles).sum(axis=1).mean()) or 1.0
        self._gap_alone, self._gap_in_family = self._unlikeness(singles)
        common = [place for place, mistake in enumerate(mistakes) if mistake.common]
        first = [*itertools.combinations(range(len(mistakes)), 2), *itertools.combinations(common, 3)]
        self._candidates = dict.fromkeys(filter(self._is_possible, first))
        self._proposed: set[_Choice] = set()

    def propose(
        self, stacks: Sequence[Stack], features: np.ndarray, observed: np.ndarray
    ) -> tuple[Iterator[Stack], Iterator[Stack]]:
        """Two rankings of new stacks: of all candidates, and of those one change away from the first stack.

        `stacks` have been replayed, the nearest first, and `features` are their outputs.
        """
        choices = [tuple(sorted(self._places[mistake] for mistake in stack)) for stack in stacks]
        self._proposed.update(choices)
        members = self._members(choices)
        prediction = _Prediction(
            self._likeness(members, members), features - self._centre, observed - self._centre, self._variance
        )
        scores: dict[_Choice, float] = {}

        def score(candidates: Iterable[_Choice]) -> list[_Choice]:
            fresh = [c for c in dict.fromkeys(candidates) if c not in self._proposed and c not in scores]
            rows = self._members(fresh)
            surprises = prediction.surprise(self._likeness(rows, members)) + rows @ self._rarities
            scores.update(zip(fresh, surprises.tolist()))
            return sorted(scores, key=scores.__getitem__)

        promising = [*score(self._candidates)[:_EXTENDED], *choices[: _EXTENDED // 2]]
        ranked = score(itertools.chain.from_iterable(map(self._neighbours, promising)))
        self._candidates.update(dict.fromkeys(ranked[:_KEPT]))
        nearby = set(self._neighbours(choices[0]))
        return self._handed_out(ranked), self._handed_out(choice for choice in ranked if choice in nearby)

    def _handed_out(self, choices: Iterable[_Choice]) -> Iterator[Stack]:
        for choice in choices:
            self._proposed.add(choice)
            yield tuple(self._mistakes[place] for place in choice)

    def _is_possible(self, choice: _Choice) -> bool:
        return len({self._families[place] for place in choice}) == len(choice)

    def _neighbours(self, choice: _Choice) -> Iterator[_Choice]:
        """With one mistake left out, or one added in place of any of its family."""
        yield from itertools.combinations(choice, max(len(choice) - 1, 0))
        for added, family in enumerate(self._families):
            kept = [place for place in choice if self._families[place] != family]
            if len(kept) < _DEEPEST:
                yield tuple(sorted([*kept, added]))

    def _members(self, choices: Sequence[_Choice]) -> np.ndarray:
        """A row for each stack, with 1 for each mistake that it holds."""
        members = np.zeros((len(choices), len(self._mistakes)), np.float32)
        rows = [row for row, choice in enumerate(choices) for _ in choice]
        members[rows, list(itertools.chain.from_iterable(choices))] = 1
        return members

    def _unlikeness(self, singles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a mistake adds to the distance of two stacks if the other lacks its family, and what it adds
        beyond that for each mistake of its family that the other may hold. The last single is no mistake.
        """
        products = singles @ singles.T
        squares = np.maximum(np.diag(products)[:, None] + np.diag(products) - 2 * products, 0)
        distances = np.sqrt(squares / (2 * self._variance)) / _REACH + _UNLIKE * (1 - np.eye(len(singles)))
        alone = distances[-1, :-1]
        related = np.equal.outer(*[np.unique(self._families, return_inverse=True)[1]] * 2)
        paired = (distances[:-1, :-1] - alone[:, None] - alone) * related
        return alone.astype(np.float32), paired.astype(np.float32)

    def _likeness(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """From 0 to 1, for each pair of rows of members."""
        distances = first @ (self._gap_in_family @ second.T)
        distances += (first @ self._gap_alone)[:, None]
        distances += second @ self._gap_alone
        return np.exp(-distances)


class _Prediction:
    """A Gaussian process over the replayed stacks, given their likeness to each other."""

    def __init__(
        self, likeness: np.ndarray, features: np.ndarray, observed: np.ndarray, variance: float
    ) -> None:
        self._inverse = np.linalg.inv(likeness + _NOISE * np.eye(len(likeness))).astype(np.float32)
        self._products, self._towards = features @ features.T, features @ observed
        self._size, self._variance = float(observed @ observed), variance

    def surprise(self, likeness: np.ndarray) -> np.ndarray:
        """The negative log-likelihood of the observed output for each candidate, up to a constant."""
        weights = likeness @ self._inverse
        doubt = self._variance * np.maximum(1 - np.einsum("ij,ij->i", weights, likeness), _NOISE)
        # The squared distance between the prediction and the observation, without forming the prediction.
        predicted = np.einsum("ij,ij->i", weights @ self._products, weights)
        miss = np.maximum(self._size - 2 * weights @ self._towards + predicted, 0)
        return _DIMENSIONS / 2 * (np.log(doubt) + _TAIL * np.log1p(miss / doubt / (_TAIL - 1)))
