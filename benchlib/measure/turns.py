"""A trial's side of taking turns. The other side is `run/turns`."""

import json
import math
import random
import resource
import socket
from collections.abc import Callable
from contextlib import suppress
from operator import sub
from pathlib import Path

from benchlib.core.clock import time
from benchlib.core.tasks import Task
from benchlib.core.turns import (
    LONGEST_WARMED_SECONDS,
    TURN_SECONDS,
    TurnCommand,
    TurnStatus,
    calls_of_a_turn,
    untimed_calls,
)
from benchlib.measure.ranks import Group

# Whether work takes as long in turns as it does alone. The clock goes on while a trial is frozen. A rate limit refills,
# which flatters the work, and a timer falls due, which burdens it. A first look is cheap, but the machine's speed
# wanders too. So it takes a series of paired tries to object.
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


# Work that wants a core for less of its time waits for something, and that would go on while it is frozen.
_LEAST_CORES = 0.85


class Turns:
    """All ranks call it together, and the first speaks for them."""

    def __init__(self, path: str, group: Group, objection: str, has_own_code: bool) -> None:
        self._group, self._objection, self._has_own_code = group, objection, has_own_code
        # The seconds for which it has been frozen.
        self.away = 0.0
        if not group.rank:
            self._line = socket.socket(socket.AF_UNIX)
            self._line.connect(path)
            self._answers = self._line.makefile("rb")

    def wait(self, report: TurnStatus) -> TurnCommand:
        """Returns when it is this trial's turn again."""
        answer = b""
        if not self._group.rank:
            self._line.sendall(json.dumps(report).encode() + b"\n")
            answer = self._answers.readline()
        word, self.away = json.loads(self._group.gather(answer)[0])
        return TurnCommand(word)

    def begin(self, warm_up: Callable[[], object]) -> bool:
        """Whether there are turns."""
        before, started = _demand(), time.perf_counter()
        warm_up()
        seconds, (wanted, sleeps) = time.perf_counter() - started, map(sub, _demand(), before)
        # Time that the host takes from a virtual machine is no wait of the work's own. Ranks wait for one another.
        if sleeps and wanted < _LEAST_CORES * seconds and self._group.size == 1:
            self._objection = self._objection or "the work waits for something, which would go on while it is frozen"
        return self.wait(TurnStatus(objection=self._objection)) == TurnCommand.GO

    def distortion(self, make_calls: Callable[[int], object], in_turns: float, min_seconds: float) -> str:
        """Prolongs the last turn, to see whether turns changed a call's seconds. No built-in work goes by the clock."""

        def run(calls: int) -> tuple[float, float]:
            seconds, unqueued = self._group.gather(timed(make_calls, calls))[0]
            return seconds, unqueued

        return distortion(run, spin, in_turns, min_seconds) if self._has_own_code else ""


def _demand() -> tuple[float, int]:
    """The seconds for which this process's threads ran or queued for a core, and how often they went to sleep."""
    queued = sum(map(queued_seconds, Path("/proc/self/task").iterdir()))
    return time.process_time() + queued, resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


def turns_of(task: Task, group: Group, own_code: Callable[[], object] | None = None) -> Turns | None:
    """Unless the spec asks for turns, `own_code` is called once to see whether it can live beside its rivals."""
    if not task.turn_line:
        return None
    objection = _shared_files(own_code) if own_code and not task.asks_for_turns else ""
    return Turns(task.turn_line, group, objection, has_own_code=bool(own_code or task.pinned))


def _shared_files(call: Callable[[], object]) -> str:
    """No clock would show that a rival has overwritten a file, and a frozen trial never gives up a lock."""
    first, before = _reads(), _reads()
    call()
    if _reads() - before > before - first:
        return "your code reads files, which a rival may write"
    for opened in Path("/proc/self/fdinfo").iterdir():
        with suppress(OSError):  # it was closed meanwhile
            if "\nlock:" in opened.read_text():
                return "your code holds a file lock"
    return ""


def _reads() -> int:
    with suppress(OSError):  # the kernel may keep no such count
        return int(Path("/proc/self/io").read_text().partition("syscr:")[2].split()[0])
    return 0
