"""Choosing which cells of a grid to try next, from the trials so far.

A Gaussian process lets neighbours on a numeric axis speak for each other, so most cells need no trial.
"""

import itertools
import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
_FIRST_SHARE, _MOST_STAGES = 0.35, 10
# In standard deviations: how hopeful to be of a cell, and how far behind it must be to be dropped.
_HOPE, _DOUBT = 1.5, 2.0
# Tried for each fit, as lengths along an axis of length 1 and as shares of the scores' variance.
_LENGTHS, _NOISES = (0.25, 0.5, 1.0), (0.003, 0.02, 0.1, 0.4)
# A cell's own quirk, which its neighbours know nothing of; and the machine's mood in a stage, against the noise.
_QUIRK, _DRIFT = 0.003, 2.0


class Try(NamedTuple):
    cell: int
    stage: int
    # On logarithms, and higher is better. None where the trial gave no value.
    score: float | None


class Search:
    def __init__(self, cells: Sequence[Sequence[str]], default: int, budget: int, seed: str) -> None:
        """Each cell is its value on each axis. `budget` is the most trials."""
        self._default, self._budget, self._seed, self._count = default, budget, seed, len(cells)
        self._axes = [_positions(values) for values in zip(*cells, strict=True)]
        self.tries: list[Try] = []

    def next_cells(self) -> list[int]:
        """For the next stage; none once the search is over."""
        left, stages = self._budget - len(self.tries), len({tried.stage for tried in self.tries})
        if not stages:
            return self._spread_out(min(max(math.ceil(_FIRST_SHARE * left), 4), left, self._count))
        if left < 2 or stages >= _MOST_STAGES:
            return []
        size = min(max(math.ceil(left / 4), 4), left)
        failed = {tried.cell for tried in self.tries if tried.score is None}
        if all(tried.score is None for tried in self.tries):
            return [cell for cell in self._spread_out(min(len(failed) + size, self._count)) if cell not in failed]
        belief = self._belief()
        leader = self._leader(belief)
        ahead = belief.mean - belief.mean[leader]
        apart = np.sqrt(np.maximum(belief.variance + belief.variance[leader] - 2 * belief.covariance(leader), 0))
        is_open = ahead + _DOUBT * apart > 0
        is_open[[leader, *failed]] = False
        # The leader is in every stage, which ties the stages together through any drift.
        chosen = [leader]
        while len(chosen) < size and is_open.any():
            belief.expect(chosen[-1])
            hope = belief.mean + _HOPE * np.sqrt(np.maximum(belief.variance, 0))
            chosen.append(int(np.argmax(np.where(is_open, hope, -np.inf))))
            is_open[chosen[-1]] = False
        return chosen if chosen[1:] else []

    @property
    def winner(self) -> int:
        """The default, if nothing could be measured."""
        return self._leader(self._belief()) if any(tried.score is not None for tried in self.tries) else self._default

    def _leader(self, belief: "_Belief") -> int:
        measured = {tried.cell for tried in self.tries if tried.score is not None}
        sound = measured - {tried.cell for tried in self.tries if tried.score is None}
        return max(sorted(sound or measured), key=lambda cell: belief.mean[cell])

    def _distances(self, cells: Sequence[int]) -> Array:
        """Squared, from these cells to all. Two names on an axis are half its length apart."""
        total = np.zeros((len(cells), self._count))
        for positions, is_numeric in self._axes:
            steps = positions[list(cells), None] - positions
            total += steps**2 if is_numeric else 0.25 * (steps != 0)
        return total

    def _spread_out(self, count: int) -> list[int]:
        """The default, and then each time the farthest of a few cells drawn by chance."""
        luck, chosen = random.Random(self._seed), [self._default]
        nearest = self._distances(chosen)[0]
        while len(chosen) < count:
            free = np.flatnonzero(nearest > 0).tolist()
            chosen.append(max(luck.sample(free, min(len(free), 8)), key=nearest.item))
            nearest = np.minimum(nearest, self._distances(chosen[-1:])[0])
        return chosen

    def _belief(self) -> "_Belief":
        cells, stages = [tried.cell for tried in self.tries], np.array([tried.stage for tried in self.tries])
        known = [tried.score for tried in self.tries if tried.score is not None]
        scores = np.array([min(known) if tried.score is None else tried.score for tried in self.tries])
        # How poor a poor cell is matters little, and would drown the differences near the top.
        scores = -np.log1p(2 * (scores.max() - scores))
        scores = (scores - scores.mean()) / (scores.std() or 1)
        distances, blur = self._distances(cells), np.eye(len(cells)) + _DRIFT * (stages[:, None] == stages)

        def misfit(choice: tuple[float, float]) -> float:
            covariance = _kernel(distances[:, cells], choice[0]) + choice[1] * blur
            scale = scores @ np.linalg.solve(covariance, scores) / len(scores)
            return float(len(scores) * math.log(scale + 1e-9) + np.linalg.slogdet(covariance)[1])

        length, noise = min(itertools.product(_LENGTHS, _NOISES), key=misfit)
        return _Belief(self, _kernel(distances, length), cells, scores, noise * blur, length, noise)


class _Belief:
    """The posterior over all cells."""

    def __init__(
        self, search: Search, prior: Array, cells: list[int], scores: Array, blur: Array, length: float, noise: float
    ) -> None:
        root = np.linalg.cholesky(prior[:, cells] + blur)
        whitened, self._explained = np.linalg.solve(root, scores), np.linalg.solve(root, prior)
        self._scale = max(float(whitened @ whitened) / len(scores), 1)
        self._distances, self._length = search._distances, length
        self._noise = noise
        self.mean: Array = whitened @ self._explained

    @property
    def variance(self) -> Array:
        return np.asarray(self._scale * (1 + _QUIRK - (self._explained**2).sum(axis=0)))

    def covariance(self, cell: int) -> Array:
        prior = _kernel(self._distances([cell]), self._length)[0]
        return np.asarray(self._scale * (prior - self._explained[:, cell] @ self._explained))

    def expect(self, cell: int) -> None:
        """A trial that is planned lessens the doubt around it, so the next one goes elsewhere."""
        shared = self.covariance(cell) / self._scale
        self._explained = np.vstack([self._explained, shared / math.sqrt(shared[cell] + self._noise)])


def _kernel(squared: Array, length: float) -> Array:
    """Matérn's, with two derivatives."""
    scaled = np.sqrt(5 * squared) / length
    return np.asarray((1 + scaled + scaled**2 / 3) * np.exp(-scaled) + _QUIRK * (squared == 0))


def _positions(values: Sequence[str]) -> tuple[Array, bool]:
    """Numbers go by their rank, since users space them as they expect them to matter."""
    levels = list(dict.fromkeys(values))
    try:
        levels, is_numeric = sorted(levels, key=float), True
    except ValueError:
        is_numeric = False
    place = {level: rank / max(len(levels) - 1, 1) for rank, level in enumerate(levels)}
    # Two or three values are too few to span a whole length.
    span = min(len(levels) / 5, 1)
    return np.array([span * place[value] for value in values]), is_numeric
