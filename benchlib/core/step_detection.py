"""Looking for steps in a line of commits. All of this only chooses what to test in fresh rounds, and claims nothing."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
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
_NEARLY_AS_LIKELY, _FARTHEST_NEIGHBOUR = 12, 5
_RESOLVED_ERRORS = 6


class Suspect(NamedTuple):
    # The commits that may have made the step, by their places in the line.
    places: range
    # The rise in log cost.
    size: float


class MedianEstimate(NamedTuple):
    centre: float
    error: float


def differences(ours: Costs, theirs: Costs) -> list[float]:
    return [ours[turn] - theirs[turn] for turn in ours if turn in theirs]


def median_estimate(values: Sequence[float], least_spread: float = 0) -> MedianEstimate:
    """A median with its standard error, which one disturbed round cannot move far."""
    centre = median(values)
    return MedianEstimate(centre, _MEDIAN_LOSS * max(spread(values), least_spread) / math.sqrt(len(values)))


def spread(values: Sequence[float]) -> float:
    centre, count = median(values), len(values)
    # A few values lie closer to their own median than to the true one.
    return _DEVIATIONS * median(abs(value - centre) for value in values) * count / max(count - 1, 1)


def _without_drift(line: Sequence[Costs]) -> list[list[float]]:
    """Each commit's costs, less what their rounds did to all commits."""
    centres = [median(costs.values()) for costs in line]
    drift = {}
    for turn in {turn for costs in line for turn in costs}:
        found = sorted(costs[turn] - centre for costs, centre in zip(line, centres, strict=True) if turn in costs)
        drift[turn] = fmean(found[len(found) // 4 : len(found) - len(found) // 4])
    return [[cost - drift[turn] for turn, cost in costs.items()] for costs in line]


def suspects(line: Sequence[Costs], tolerance: float) -> list[Suspect]:
    """Where the level of commits that shared their rounds seems to change by more than the tolerance."""
    scores, error = _scores(line)
    cuts = _cuts(scores, penalty=2 * math.log(len(scores)) + 4)
    found = (_suspect(scores, error, *ends) for ends in zip(cuts, cuts[1:], cuts[2:], strict=False))
    return sorted((step for step in found if abs(step.size) > math.log1p(tolerance)), key=lambda step: -abs(step.size))


def likeliest_step(line: Sequence[Costs], is_upward: bool) -> Suspect:
    """Among a few commits that are thought to hold one."""
    (scores, error), count = _scores(line), len(line)

    def evidence(cut: int) -> float:
        rise = fmean(scores[cut:]) - fmean(scores[:cut])
        return (rise if is_upward else -rise) * math.sqrt(cut * (count - cut))

    return _suspect(scores, error, 0, max(range(1, count), key=evidence), count)


def resolution(line: Sequence[Costs]) -> float:
    """About the smallest step that is seldom missed, even where only one commit shows it."""
    return math.expm1(min(_RESOLVED_ERRORS * _scores(line)[1], 100))


def _scores(line: Sequence[Costs]) -> tuple[list[float], float]:
    """Each commit's level in standard errors, and that error."""
    steady = _without_drift(line)
    levels = [median(costs) for costs in steady]
    error = max(fmean(median_estimate(costs).error for costs in steady), _LEAST_NOISE)
    return [(level - levels[0]) / error for level in levels], error


def _cuts(scores: Sequence[float], penalty: float) -> list[int]:
    """The ends of the flat stretches that fit best, where each costs the penalty."""
    sums, squares = ([0, *accumulate(score**power for score in scores)] for power in (1, 2))
    best: list[tuple[float, list[int]]] = [(0, [0])]
    for end in range(1, len(scores) + 1):
        cost, start = min(
            (best[at][0] + squares[end] - squares[at] - (sums[end] - sums[at]) ** 2 / (end - at), at)
            for at in range(end)
        )
        best.append((cost + penalty, [*best[start][1], end]))
    return best[-1][1]


def _suspect(scores: Sequence[float], error: float, start: int, cut: int, end: int) -> Suspect:
    before, after = fmean(scores[start:cut]), fmean(scores[cut:end])

    def misfit(place: int) -> float:
        return sum((scores[at] - (before if at < place else after)) ** 2 for at in range(start, end))

    near = range(max(cut - _FARTHEST_NEIGHBOUR, start + 1), min(cut + _FARTHEST_NEIGHBOUR + 1, end))
    likely = [place for place in near if misfit(place) <= misfit(cut) + _NEARLY_AS_LIKELY]
    return Suspect(range(likely[0], likely[-1] + 1), (after - before) * error)
