"""What a trial and the round job say to each other when rivals take turns."""

from enum import StrEnum
from typing import NamedTuple

# The name in a record's `observed`, and its values.
TIMING, IN_TURNS, WHOLE = "timing", "in turns", "whole"
TURN_SECONDS = 0.02
# For a command, which cannot be warmed off the clock after a switch.
LONG_TURN_SECONDS = 0.05


class Report(NamedTuple):
    """A trial sends it after a turn, and is then frozen."""

    # The share of its timed work that is done. At 1 it takes no more turns.
    progress: float = 0
    # Its timed work held a slow start.
    unsettled: bool = False
    # Why turns would be unsound for it.
    objection: str = ""


class Word(StrEnum):
    """A trial finds it when it is thawed."""

    GO = "go"
    # All rivals count what they have timed as warm-up, and take turns anew.
    AGAIN = "again"
    END = "end"
    # There are no turns after all.
    ALONE = "alone"
