"""Whether work takes as long in turns as it does alone.

The clock goes on while a trial is frozen. A rate limit refills, which flatters the work, and a timer falls due, which
burdens it. A first look is cheap, but the machine's speed wanders too. So it takes a series of paired tries to object.
"""

import math
import random
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchlib.core.clock import time
from benchlib.core.turns import LONGEST_WARMED_SECONDS, TURN_SECONDS, calls_of_a_turn, untimed_calls

# The first look lasts for this share of `min_seconds`, and leads to tries if it finds such a factor.
_SHARE_ALONE, _SUSPECT_FACTOR = 0.15, 1.1
_LEAST_FACTOR = 1.07
# A try that shows that factor adds one point, one that shows less takes one, and one that shows none takes three.
_FIRST_SCORE, _ACCUSED, _MOST_TRIES = 2, 8, 15
_LONGEST_PAUSE_SECONDS = 0.5

# Makes so many calls, and gives the seconds of one: on the clock, and less the wait for a core.
Run = Callable[[int], tuple[float, float]]


def distortion(run: Run, pause: Callable[[float], None], in_turns: float, min_seconds: float) -> str:
    """In words, or "" if turns are sound. `in_turns` is the seconds of a call in the turns, of which one just ended."""
    lot = random.Random(0)

    def alone(pace: float, seconds: float) -> tuple[float, float]:
        """The first half uses up what the last pause has given."""
        calls = max(round(seconds / 2 / pace), 1)
        if pace < LONGEST_WARMED_SECONDS:
            run(calls)
        return run(calls)

    pace, _ = alone(in_turns, max(_SHARE_ALONE * min_seconds, 2 * TURN_SECONDS))
    if abs(math.log(pace / in_turns)) < math.log(_SUSPECT_FACTOR):
        return ""
    is_flattered, score = in_turns < pace, _FIRST_SCORE
    for _ in range(_MOST_TRIES):
        pause(min(2 * max(pace, TURN_SECONDS), _LONGEST_PAUSE_SECONDS))
        if untimed := untimed_calls(pace):
            run(untimed)
        paused, steady = run(calls_of_a_turn(pace, lot))[1], alone(pace, 2 * TURN_SECONDS)[1]
        quick, slow = (paused, steady) if is_flattered else (steady, paused)
        score += 1 if slow > _LEAST_FACTOR * quick else -1 if slow > quick else -3
        if not 0 <= score < _ACCUSED:
            break
    how = "less" if is_flattered else "more"
    return f"a rival takes {how} time in turns than alone, as if it went by the clock" if score >= _ACCUSED else ""


def timed(make_calls: Callable[[int], object], calls: int) -> tuple[float, float]:
    queued, started = queued_seconds(), time.perf_counter()
    make_calls(calls)
    seconds = time.perf_counter() - started
    return seconds / calls, max(seconds - (queued_seconds() - queued), 0) / calls


def spin(seconds: float) -> None:
    """As a rival would. After a sleep the core is cold, and the scheduler favours the sleeper."""
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


def queued_seconds(thread: Path = Path("/proc/thread-self")) -> float:
    """For how long it has waited for a core."""
    with suppress(OSError):  # it has ended, or the kernel keeps no such count
        return int((thread / "schedstat").read_text().split()[1]) / 1e9
    return 0
