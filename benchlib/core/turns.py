"""What a trial and the round job say to each other when rivals take turns, and how many calls a turn holds."""

import random
from enum import StrEnum
from typing import NamedTuple

# The name in a record's `observed`, and its values.
TIMING, IN_TURNS, WHOLE = "timing", "in turns", "whole"
# More names there: why turns proved unsound, and that its times do not hold the wait for a core.
WHOLE_SINCE, CORE_WAIT = "no turns, since", "the wait for a core"
TURN_SECONDS, _SHORT_TURN_SECONDS = 0.02, 0.002
# A turn starts with untimed calls for a tenth of its length. One call makes up for a switch, but not for the time in
# which a library's threads find their cores again.
_TIMED_FOR_EACH_UNTIMED = 10
# A switch costs a longer call too little to spend a call on it.
LONGEST_WARMED_SECONDS = 0.1


class TurnStatus(NamedTuple):
    """A trial sends it after a turn, and then waits."""

    # The share of its timed work that is done. At 1 it takes no more turns.
    progress: float = 0
    # Its timed work held a slow start.
    unsettled: bool = False
    # Why turns would be unsound for it.
    objection: str = ""
    # In the first: its warm-up ran on one thread, with no help from another process.
    is_serial: bool = False
    # In a suite: the number of the benchmark that it is at.
    part: int = 0
    # In the last: it could begin its timing again.
    can_repeat: bool = False


class TurnRules(NamedTuple):
    """They hold for all rivals of a round or for none, so that they favour no side."""

    # All work on one thread. They share one core, and their wait for it is other processes' doing.
    is_serial: bool = False
    # Nor is any sensor read at a switch. Nothing is frozen then, so a switch is cheap enough for short turns.
    is_short: bool = False
    # A short turn grows until it holds so many calls.
    calls_in_turn: int = _TIMED_FOR_EACH_UNTIMED

    def turn_seconds(self, pace: float) -> float:
        """`pace` is the seconds of a call."""
        shortest = _SHORT_TURN_SECONDS if self.is_short else TURN_SECONDS
        return min(max(self.calls_in_turn * pace, shortest), TURN_SECONDS)

    def untimed_calls(self, pace: float) -> int:
        """How many start a turn, to warm what the switch has cooled."""
        calls = max(round(self.turn_seconds(pace) / _TIMED_FOR_EACH_UNTIMED / pace), 1)
        return calls if pace < LONGEST_WARMED_SECONDS else 0

    def timed_calls(self, pace: float, lot: random.Random) -> int:
        """The number varies, or the untimed calls could keep step with periodic work and hide it."""
        return max(round(self.turn_seconds(pace) / pace), 1) + (pace < LONGEST_WARMED_SECONDS) * lot.randrange(2)


class TurnCommand(StrEnum):
    """A trial gets it when its wait is over."""

    GO = "go"
    # All rivals count what they have timed as warm-up, and take turns anew.
    AGAIN = "again"
    END = "end"
    # There are no turns after all.
    ALONE = "alone"
