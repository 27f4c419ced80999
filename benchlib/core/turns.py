"""What a trial and the round job say to each other when rivals take turns, and how many calls a turn holds."""

import math
import random
from enum import StrEnum
from typing import NamedTuple

# The name in a record's `observed`, and its values.
TIMING, IN_TURNS, WHOLE = "timing", "in turns", "whole"
TURN_SECONDS = 0.02
# For a command, which cannot be warmed off the clock after a switch.
LONG_TURN_SECONDS = 0.05
# One call makes up for a switch, but not for the time in which a library's threads find their cores again.
_WARM_SECONDS = 0.002
# A switch costs a longer call too little to spend a call on it.
LONGEST_WARMED_SECONDS = 0.1


class TurnStatus(NamedTuple):
    """A trial sends it after a turn, and is then frozen."""

    # The share of its timed work that is done. At 1 it takes no more turns.
    progress: float = 0
    # Its timed work held a slow start.
    unsettled: bool = False
    # Why turns would be unsound for it.
    objection: str = ""


class TurnCommand(StrEnum):
    """A trial finds it when it is thawed."""

    GO = "go"
    # All rivals count what they have timed as warm-up, and take turns anew.
    AGAIN = "again"
    END = "end"
    # There are no turns after all.
    ALONE = "alone"


def next_pace(pace: float, measured: float) -> float:
    """The seconds of a call, by which a turn is sized. Cheap calls may be a burst, so a turn at most doubles."""
    return max(measured, pace / 2)


def untimed_calls(seconds_each: float) -> int:
    """How many start a turn, to warm what the switch has cooled."""
    return math.ceil(_WARM_SECONDS / seconds_each) if seconds_each < LONGEST_WARMED_SECONDS else 0


def calls_of_a_turn(seconds_each: float, lot: random.Random) -> int:
    """The number varies, or the untimed calls could keep step with periodic work and hide it."""
    return max(round(TURN_SECONDS / seconds_each), 1) + (seconds_each < LONGEST_WARMED_SECONDS) * lot.randrange(2)
