"""Typical values, ratios and verdicts. Every function takes one number per process."""

import math
import sys
from collections.abc import Sequence
from statistics import fmean, linear_regression, variance
from typing import Any, NamedTuple

ALPHA = 0.05
FEWEST_FOR_VERDICT = 3
# Of a float, with a little room.
_LARGEST_LOG = 700
# The precision of the confidence sequence's prior on the effect, in rounds. It is narrowest at ten to thirty rounds.
_PRIOR_ROUNDS = 0.25


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def special() -> Any:
    """SciPy's distributions. They bring NumPy, which a run's start and the Python API can do without."""
    import scipy.special

    return scipy.special


def critical_value(freedom: float, alpha: float, is_sequential: bool = False) -> float:
    """An interval's half-width in standard errors.

    Student's t needs the number of rounds fixed beforehand. The confidence sequence for the t statistic holds after all
    rounds at once, and so whenever they stop. It is infinite while they are too few.
    """
    if not is_sequential:
        return float(special().stdtrit(freedom, 1 - alpha / 2))
    rounds = freedom + 1
    weight = rounds + _PRIOR_ROUNDS
    share = (1 - (alpha * math.sqrt(_PRIOR_ROUNDS / weight)) ** (2 / rounds)) * weight / rounds
    return math.sqrt(freedom * share / (1 - share)) if share < 1 else math.inf


def mean(values: Sequence[float], alpha: float = ALPHA, is_sequential: bool = False) -> Estimate:
    """The arithmetic mean with its interval."""
    count = len(values)
    if count < 2:
        return Estimate(values[0])
    scale = max(map(abs, values)) or 1  # the square of a value may pass the largest float
    shares = [value / scale for value in values]
    margin = critical_value(count - 1, alpha, is_sequential)
    return _around(scale * fmean(shares), scale * margin * math.sqrt(variance(shares) / count))


def typical(values: Sequence[float], alpha: float = ALPHA, is_sequential: bool = False) -> Estimate:
    """The geometric mean with its interval."""
    return _exp(mean(_logs(values), alpha, is_sequential))


def paired_ratio(
    values: Sequence[float], baseline: Sequence[float], alpha: float, is_sequential: bool = False
) -> Estimate:
    """The ratio of two configurations measured in the same rounds, which cancels what a round shares."""
    differences = [ours - theirs for ours, theirs in zip(_logs(values), _logs(baseline), strict=True)]
    return _exp(mean(differences, alpha, is_sequential))


def has_ratio(values: Sequence[float], baseline: Sequence[float]) -> bool:
    """Whether a float can hold it."""
    return abs(fmean(_logs(values)) - fmean(_logs(baseline))) < _LARGEST_LOG


def unpaired_ratio(
    values: Sequence[float], baseline: Sequence[float], alpha: float, is_sequential: bool = False
) -> Estimate:
    """The ratio of two geometric means, with Welch's interval."""
    return _exp(unpaired_difference(_logs(values), _logs(baseline), alpha, is_sequential))


def unpaired_difference(
    values: Sequence[float], baseline: Sequence[float], alpha: float, is_sequential: bool = False
) -> Estimate:
    """The difference of two means, with Welch's interval."""
    scale = max(map(abs, [*values, *baseline])) or 1
    sides = [[value / scale for value in side] for side in (values, baseline)]
    difference = fmean(sides[0]) - fmean(sides[1])
    if min(map(len, sides)) < 2:
        return Estimate(scale * difference)
    shares = [variance(side) / len(side) for side in sides]
    spread = sum(share**2 / (len(side) - 1) for share, side in zip(shares, sides, strict=True))
    freedom = sum(shares) ** 2 / spread if spread else 1
    return _around(scale * difference, scale * critical_value(freedom, alpha, is_sequential) * math.sqrt(sum(shares)))


def trend(places: Sequence[float], values: Sequence[float], alpha: float, is_sequential: bool = False) -> Estimate:
    """The slope of the least-squares line, with its interval."""
    slope, intercept = linear_regression(places, values)
    misfit = sum((value - intercept - slope * place) ** 2 for place, value in zip(places, values, strict=True))
    count = len(places)
    error = math.sqrt(misfit / (count - 2) / (variance(places) * (count - 1)))
    return _around(slope, critical_value(count - 2, alpha, is_sequential) * error)


def share(hits: int, tries: int) -> Estimate:
    """With Clopper and Pearson's interval."""
    low = float(special().betaincinv(hits, tries - hits + 1, ALPHA / 2)) if hits else 0.0
    high = float(special().betaincinv(hits + 1, tries - hits, 1 - ALPHA / 2)) if hits < tries else 1.0
    return Estimate(hits / tries, low, high)


def mlperf_score(values: Sequence[float], misses: int) -> float | None:
    """The mean without the fastest and the slowest run. One miss is the slowest; with two there is no score."""
    kept = sorted([*values, *[math.inf] * misses])[1:-1]
    return fmean(kept) if kept and misses < 2 else None


def verdict(ratio: Estimate, better: str, tolerance: float) -> str:
    """A winner needs the whole interval beyond the tolerance; a draw needs all of it inside."""
    if ratio.low is None or ratio.high is None:
        return "inconclusive"
    floor, ceiling = 1 / (1 + tolerance), 1 + tolerance
    if ratio.low > ceiling:
        return "faster" if better == "higher" else "slower"
    if ratio.high < floor:
        return "slower" if better == "higher" else "faster"
    return "equivalent" if floor <= ratio.low and ratio.high <= ceiling else "inconclusive"


def _around(centre: float, margin: float) -> Estimate:
    bounds = centre - margin, centre + margin
    return Estimate(centre, *bounds) if all(map(math.isfinite, bounds)) else Estimate(centre)


def _logs(values: Sequence[float]) -> list[float]:
    return [math.log(value) for value in values]


def _exp(logs: Estimate) -> Estimate:
    # Two trials and many comparisons can give a bound past the largest float; that is no interval.
    if logs.low is None or logs.high is None or max(-logs.low, logs.high) > _LARGEST_LOG:
        return Estimate(math.exp(min(logs.value, math.log(sys.float_info.max))))
    return Estimate(math.exp(logs.value), math.exp(logs.low), math.exp(logs.high))
