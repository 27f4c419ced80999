"""What a number of rounds can show, and how many it takes to show more."""

import math
from bisect import bisect_left
from statistics import NormalDist

from benchlib.core.stats import Estimate, critical_value

_MOST_REPEATS = 1000
_GATE_POWER, _SETTLING_POWER = 0.95, 0.8


def detectable(ratio: Estimate, repeats: int, alpha: float, tolerance: float, is_sequential: bool = False) -> float:
    """The smallest slowdown, as a fraction, that so many rounds with this noise call `slower` 19 times in 20."""
    spread = _spread(ratio, repeats, alpha, is_sequential)
    return (1 + tolerance) * math.exp(min(spread * _margin(repeats, alpha, _GATE_POWER, is_sequential), 100)) - 1


def repeats_for_verdict(
    ratio: Estimate, repeats: int, alpha: float, tolerance: float, is_sequential: bool = False
) -> int | None:
    """To decide four times in five, were this ratio the true one. None if it takes over a thousand."""
    spread = _spread(ratio, repeats, alpha, is_sequential)
    gap = abs(math.log(ratio.value)) - math.log1p(tolerance)
    power = (1 + _SETTLING_POWER) / 2 if gap < 0 else _SETTLING_POWER  # equivalence can fail at either bound
    counts = range(repeats + 1, _MOST_REPEATS + 1)
    first = bisect_left(
        counts, True, key=lambda count: spread * _margin(count, alpha, power, is_sequential) <= abs(gap)
    )
    return next(iter(counts[first:]), None)


def _spread(ratio: Estimate, repeats: int, alpha: float, is_sequential: bool) -> float:
    """The standard deviation of one round's log ratio, read back from the interval."""
    assert ratio.high
    half_width = math.log(ratio.high) - math.log(ratio.value)
    return half_width * math.sqrt(repeats) / critical_value(repeats - 1, alpha, is_sequential)


def _margin(repeats: int, alpha: float, power: float, is_sequential: bool) -> float:
    """In standard deviations of one round."""
    luck = NormalDist().inv_cdf(power) if is_sequential else critical_value(repeats - 1, 2 * (1 - power))
    return (critical_value(repeats - 1, alpha, is_sequential) + luck) / math.sqrt(repeats)
