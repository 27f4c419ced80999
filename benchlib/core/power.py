"""What a number of rounds can show, and how many it takes to show more."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from statistics import variance

from benchlib.core.stats import FEWEST_FOR_VERDICT, Estimate, special

MOST_REPEATS = 1000
_GATE_POWER, _ADVICE_POWER, _PILOT_ASSURANCE = 0.95, 0.8, 0.8
# It is high because the size and the noise are only estimates.
_CONFIRMING_POWER = 0.999


def detectable(ratio: Estimate, repeats: int, alpha: float, tolerance: float) -> float:
    """The smallest slowdown, as a fraction, that a run with this noise calls `slower` 19 times in 20."""
    reach = _margin(_spread(ratio, repeats, alpha), repeats, alpha, _GATE_POWER)
    return (1 + tolerance) * math.exp(min(reach, 100)) - 1


def repeats_for_verdict(ratio: Estimate, repeats: int, alpha: float, tolerance: float) -> int | None:
    """To decide four times in five, were this ratio the true one. None beyond MOST_REPEATS."""
    spread, gap = _spread(ratio, repeats, alpha), abs(abs(math.log(ratio.value)) - math.log1p(tolerance))
    # Equivalence can fail at either bound.
    wanted = (1 + _ADVICE_POWER) / 2 if abs(math.log(ratio.value)) < math.log1p(tolerance) else _ADVICE_POWER
    return _fewest(lambda count: count > repeats and _margin(spread, count, alpha, wanted) <= gap, MOST_REPEATS)


def repeats_for_gate(
    ratio: Estimate, repeats: int, alpha: float, tolerance: float, bound: float, sign: int
) -> int | None:
    """To pass or trip four times in five, were this ratio the true one. `sign` is 1 if a high ratio trips it."""
    spread, size = _spread(ratio, repeats, alpha), sign * math.log(ratio.value)
    gap = max(math.log1p(bound) - size, size - math.log1p(tolerance))
    return _fewest(lambda count: count > repeats and _margin(spread, count, alpha, _ADVICE_POWER) <= gap, MOST_REPEATS)


def rounded_up(repeats: int) -> int:
    """Advice rests on an estimate of the noise, so more digits would claim too much."""
    step = 1 if repeats <= 12 else 5 if repeats <= 60 else 10 if repeats <= 200 else 50
    return math.ceil(repeats / step) * step


def repeats_for_precision(log_ratios: Sequence[float], precision: float, alpha: float, most: int) -> int | None:
    """From a pilot's ratios. A few rounds often understate the noise, so this takes an upper bound on it."""
    freedom = len(log_ratios) - 1
    spread = math.sqrt(variance(log_ratios) * freedom / float(special().chdtri(freedom, _PILOT_ASSURANCE)))
    return _fewest(lambda count: _margin(spread, count, alpha) <= math.log1p(precision), most)


def repeats_to_confirm(size: float, spread: float, alpha: float, tolerance: float, most: int) -> int:
    """To give a log ratio of this size its verdict nearly always, where one round's has this standard deviation."""
    gap = size - math.log1p(tolerance)
    return _fewest(lambda count: _margin(spread, count, alpha, _CONFIRMING_POWER) <= gap, most) or most


def _spread(ratio: Estimate, repeats: int, alpha: float) -> float:
    """The standard deviation of one round's log ratio, read back from the interval."""
    assert ratio.high
    return (math.log(ratio.high) - math.log(ratio.value)) / _margin(1, repeats, alpha)


def _margin(spread: float, repeats: int, alpha: float, power: float = 0.5) -> float:
    quantiles = special().stdtrit(repeats - 1, 1 - alpha / 2) + special().stdtrit(repeats - 1, power)
    return float(quantiles) * spread / math.sqrt(repeats)


def _fewest(suffices: Callable[[int], bool], most: int) -> int | None:
    counts = range(FEWEST_FOR_VERDICT, most + 1)
    return next(iter(counts[bisect_left(counts, True, key=suffices) :]), None)
