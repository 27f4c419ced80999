"""The search for the highest rate of arrivals at which a system keeps to its bound on latency."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

RESOLUTION = 1.05
# An attempt takes longer the lower its rate is, so the search gives up sooner on the way down.
_MOST_DOUBLINGS, _MOST_HALVINGS = 8, 4
_MOST_SECOND_CHANCES = 3
# The powers of RESOLUTION by which the rate is lowered after each confirmation that fails.
_STEPS_DOWN = (0, 1, 2, 4, 8, 16)


class Probe(NamedTuple):
    holds: bool
    result: Any


@dataclass
class Found:
    # It held in the last attempt, which played no part in choosing it. If there is none, `why_not` says why.
    rate: float | None = None
    why_not: str = ""
    # The last attempt's.
    result: Any = None
    # Each attempt's rate, and whether it held.
    tried: list[tuple[float, bool]] = field(default_factory=list)


def highest_rate(attempt: Callable[[float], Probe], start: float) -> Found:
    """`attempt` offers the load at a rate, with new arrivals each time. `start` should be about half the capacity."""
    found = Found()

    def holds(rate: float) -> bool:
        held, found.result = attempt(rate)
        found.tried.append((rate, held))
        return held

    low, high = _edge(holds, start)
    if not low:
        found.why_not = (
            "the bound was missed at every rate, down to a load that leaves the system mostly idle; loosen `slo`"
        )
    elif math.isinf(high):
        found.why_not = "the bound held at every rate, so the load is too short to find a limit; send more requests"
    else:
        found.rate = next(filter(holds, (low / RESOLUTION**steps for steps in _STEPS_DOWN)), None)
        found.why_not = "" if found.rate else "a rate held once, but none held when it was tried afresh"
    return found


def _edge(holds: Callable[[float], bool], start: float) -> tuple[float, float]:
    """A rate that held and one just above it that did not. 0 and infinity stand for those that were never seen."""
    low, missed, second_chances = 0.0, [math.inf], _MOST_SECOND_CHANCES
    while True:
        rate = _next_rate(low, missed[-1], start)
        if rate is None:
            # One stall of the machine misses the bound at any rate, and would make the answer far too low.
            if math.isinf(missed[-1]) or not second_chances or not holds(missed[-1]):
                return low, missed[-1]
            low, second_chances = missed.pop(), second_chances - 1
        elif holds(rate):
            low = rate
        else:
            missed.append(rate)


def _next_rate(low: float, high: float, start: float) -> float | None:
    if math.isinf(high):
        return start if not low else 2 * low if low < start * 2**_MOST_DOUBLINGS else None
    if not low:
        return high / 2 if high > start / 2**_MOST_HALVINGS else None
    return math.sqrt(low * high) if high > RESOLUTION * low else None
