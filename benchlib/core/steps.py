"""Looking for steps in a line of commits. All of this only chooses what to test in fresh rounds, and claims nothing."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from statistics import fmean, median
from typing import NamedTuple

# The logarithm of a commit's cost in each round.
Costs = Mapping[int, float]

MOST_SUSPECTS = 10
# From the median deviation to the standard deviation, and from that of a mean to that of a median, for normal noise.
_DEVIATIONS, _MEDIAN_LOSS = 1.4826, 1.2533
# Keeps arithmetic sound for a metric that has no noise, such as a count.
_LEAST_NOISE = 1e-9
# A step may as well lie at a neighbour whose fit is worse by less than this many squared errors.
_NEARLY_AS_LIKELY, _FARTHEST_NEIGHBOUR = 12, 2


class Suspect(NamedTuple):
    # The commits that may have made the step, by their places in the line.
    places: range
    size: float


class Lean(NamedTuple):
    centre: float
    error: float


def differences(ours: Costs, theirs: Costs) -> list[float]:
    return [ours[turn] - theirs[turn] for turn in ours if turn in theirs]


def lean(values: Sequence[float], least_spread: float = 0) -> Lean:
    """A median with its standard error, which one disturbed round cannot move far."""
    centre = median(values)
    return Lean(centre, _MEDIAN_LOSS * max(spread(values), least_spread) / math.sqrt(len(values)))


def spread(values: Sequence[float]) -> float:
    centre, count = median(values), len(values)
    # A few values lie closer to their own median than to the true one.
    return _DEVIATIONS * median(abs(each - centre) for each in values) * count / max(count - 1, 1)


def without_drift(line: Sequence[Costs]) -> list[list[float]]:
    """Each commit's costs, less what their rounds did to all commits."""
    centres = [median(each.values()) for each in line]
    drift = {
        turn: fmean(sorted(found)[len(found) // 4 : len(found) - len(found) // 4])
        for turn in {turn for each in line for turn in each}
        for found in [[each[turn] - centre for each, centre in zip(line, centres, strict=True) if turn in each]]
    }
    return [[cost - drift[turn] for turn, cost in each.items()] for each in line]


def suspects(line: Sequence[Costs], tolerance: float) -> list[Suspect]:
    """Where the level of commits that shared their rounds seems to change by more than the tolerance."""
    steady = without_drift(line)
    levels = [median(each) for each in steady]
    error = max(median(lean(each).error for each in steady), _LEAST_NOISE)
    scores = [(level - levels[0]) / error for level in levels]
    cuts = _cuts(scores, penalty=2 * math.log(len(scores)) + 4)
    means = [fmean(scores[start:end]) for start, end in pairwise(cuts)]
    found = [
        Suspect(_likely_places(scores, cut, before, after), abs(after - before) * error)
        for cut, (before, after) in zip(cuts[1:-1], pairwise(means), strict=True)
        if abs(after - before) * error > math.log1p(tolerance)
    ]
    return sorted(found, key=lambda each: -each.size)


def _cuts(scores: Sequence[float], penalty: float) -> list[int]:
    """The ends of the flat stretches that fit best, where each costs the penalty."""
    sums, squares = ([0, *accumulate(each**power for each in scores)] for power in (1, 2))
    best: list[tuple[float, list[int]]] = [(0, [0])]
    for end in range(1, len(scores) + 1):
        cost, start = min(
            (best[at][0] + squares[end] - squares[at] - (sums[end] - sums[at]) ** 2 / (end - at), at)
            for at in range(end)
        )
        best.append((cost + penalty, [*best[start][1], end]))
    return best[-1][1]


def _likely_places(scores: Sequence[float], cut: int, before: float, after: float) -> range:
    def misfit(place: int) -> float:
        return sum((each - (before if at < place else after)) ** 2 for at, each in enumerate(scores))

    near = range(max(cut - _FARTHEST_NEIGHBOUR, 1), min(cut + _FARTHEST_NEIGHBOUR + 1, len(scores)))
    likely = [place for place in near if misfit(place) <= misfit(cut) + _NEARLY_AS_LIKELY]
    return range(likely[0], likely[-1] + 1)
