"""Where a slow start ends, so that timing can begin again from there.

Slow first calls may be steady among themselves, so no warm-up can tell that they are over. Only later, faster calls
show it. The caller therefore times as usual, asks `settled_from`, and times on if that lies further than it began.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

# How often the start of the timed work may move. If it would move once more, the trial gets the caveat.
MOST_MOVES = 4
UNSETTLED = "was still getting faster when its warm-up had to end, so its time may be too long; raise `min_seconds`"
SLOWING = "never settles: its calls kept getting slower, so its time depends on `min_seconds` and gets no verdict"

# A start is slow if even its fastest time exceeds the mean of the rest by this factor.
_SLOWER = 1.1
# It is worth more timing if it raises the result by this factor.
_MATTERS = 1.02
_FEWEST_CALLS, _MOST_PATIENCE = 12, 3
_PARTS = 4
# No machine's speed wanders by this factor.
_STEEP = 3


def settled_from(seconds: Sequence[float], timed_from: int) -> int:
    """The place where the timed work should begin: `timed_from`, or later if a slow start reaches beyond it.

    `seconds` holds the time of a call, for each call or block since the warm-up began. A slow start is unbroken: once
    one time was as short as the later ones, a long one is a stall or noise, and stays in the result.
    """
    fastest = list(accumulate(seconds, min))
    means = [total / count for count, total in enumerate(accumulate(reversed(seconds)), 1)][::-1]
    for place in reversed(range(timed_from + 1, len(seconds))):
        if fastest[place - 1] > _SLOWER * means[place] and means[timed_from] > _MATTERS * means[place]:
            return place
    return timed_from


def drift(seconds: Sequence[float], timed_from: int) -> str:
    """Why to time again, as the caveat for a timing that may not; or "" if the times have settled."""
    if settled_from(seconds, timed_from) > timed_from:
        return UNSETTLED
    return SLOWING if _is_slowing(seconds) else ""


def _is_slowing(seconds: Sequence[float]) -> bool:
    """The fastest time still to come rises from quarter to quarter. A stall cannot do that, nor one change of speed."""
    if len(seconds := seconds[1:]) < _PARTS:  # the first is of one cold call
        return False
    fastest = [min(seconds[len(seconds) * part // _PARTS :]) for part in range(_PARTS)]
    least, middle, _ = sorted(later / early for early, later in pairwise(fastest))
    # Where a quarter has few blocks, stalls can hide one of the rises.
    is_steep = len(seconds) < _PARTS**2 and middle > _MATTERS and fastest[-1] > _STEEP * fastest[0]
    return is_steep or (least > _MATTERS and fastest[-1] > _SLOWER * fastest[0])


def share_told(calls: int, seconds: float, min_seconds: float) -> float:
    """Below 1, a handful of slow first calls could have filled `min_seconds`. Both count from the warm-up's start."""
    return max(calls / _FEWEST_CALLS, seconds / (_MOST_PATIENCE * min_seconds)) if min_seconds else 1
