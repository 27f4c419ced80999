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


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def special() -> Any:
    """SciPy's distributions. They bring NumPy, which a run's start and the Python API can do without."""
    import scipy.special

    return scipy.special


def mean(values: Sequence[float], alpha: float = ALPHA) -> Estimate:
    """The arithmetic mean with its t interval."""
    count = len(values)
    if count < 2:
        return Estimate(values[0])
    scale = max(map(abs, values)) or 1  # the square of a value may pass the largest float
    shares = [value / scale for value in values]
    centre, *bounds = (scale * end for end in _t_interval(fmean(shares), variance(shares) / count, count - 1, alpha))
    return Estimate(centre, *bounds) if all(map(math.isfinite, bounds)) else Estimate(centre)


def typical(values: Sequence[float], alpha: float = ALPHA) -> Estimate:
    """The geometric mean with its t interval."""
    return _exp(mean(_logs(values), alpha))


def paired_ratio(values: Sequence[float], baseline: Sequence[float], alpha: float) -> Estimate:
    """The ratio of two configurations measured in the same rounds, which cancels what a round shares."""
    return _exp(mean([ours - theirs for ours, theirs in zip(_logs(values), _logs(baseline), strict=True)], alpha))


def has_ratio(values: Sequence[float], baseline: Sequence[float]) -> bool:
    """Whether a float can hold it."""
    return abs(fmean(_logs(values)) - fmean(_logs(baseline))) < _LARGEST_LOG


def unpaired_ratio(values: Sequence[float], baseline: Sequence[float], alpha: float) -> Estimate:
    """The ratio of two geometric means, with Welch's interval."""
    return _exp(unpaired_difference(_logs(values), _logs(baseline), alpha))


def unpaired_difference(values: Sequence[float], baseline: Sequence[float], alpha: float) -> Estimate:
    """The difference of two means, with Welch's interval."""
    scale = max(map(abs, [*values, *baseline])) or 1
    sides = [[value / scale for value in side] for side in (values, baseline)]
    difference = fmean(sides[0]) - fmean(sides[1])
    if min(map(len, sides)) < 2:
        return Estimate(scale * difference)
    shares = [variance(side) / len(side) for side in sides]
    spread = sum(share**2 / (len(side) - 1) for share, side in zip(shares, sides, strict=True))
    freedom = sum(shares) ** 2 / spread if spread else 1
    return Estimate(*(scale * end for end in _t_interval(difference, sum(shares), freedom, alpha)))


def trend(places: Sequence[float], values: Sequence[float], alpha: float) -> Estimate:
    """The slope of the least-squares line, with its t interval."""
    slope, intercept = linear_regression(places, values)
    misfit = sum((value - intercept - slope * place) ** 2 for place, value in zip(places, values, strict=True))
    count = len(places)
    return Estimate(*_t_interval(slope, misfit / (count - 2) / (variance(places) * (count - 1)), count - 2, alpha))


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


def _t_interval(centre: float, squared_error: float, freedom: float, alpha: float) -> tuple[float, float, float]:
    margin = float(special().stdtrit(freedom, 1 - alpha / 2)) * math.sqrt(squared_error)
    return centre, centre - margin, centre + margin


def _logs(values: Sequence[float]) -> list[float]:
    return [math.log(value) for value in values]


def _exp(logs: Estimate) -> Estimate:
    # Two trials and many comparisons can give a bound past the largest float; that is no interval.
    if logs.low is None or logs.high is None or max(-logs.low, logs.high) > _LARGEST_LOG:
        return Estimate(math.exp(min(logs.value, math.log(sys.float_info.max))))
    return Estimate(math.exp(logs.value), math.exp(logs.low), math.exp(logs.high))
