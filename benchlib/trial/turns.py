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
from benchlib.core.turns import TURN_SECONDS, Report, Word
from benchlib.trial.ranks import Group
from benchlib.trial.watching import ties_to_the_outside

# Work that wants a core for less of its time waits for something, and that would go on while it is frozen.
_LEAST_CORES = 0.85
# One call makes up for a switch, but not for the time in which a library's threads find their cores again.
_WARM_SECONDS = 0.002
# A switch costs a longer call too little to spend a call on it.
_LONGEST_WARMED_SECONDS = 0.1


class Turns:
    """All ranks call it together, and the first speaks for them."""

    def __init__(self, path: str, group: Group, objection: str) -> None:
        self._group, self._objection = group, objection
        # The seconds for which it has been frozen.
        self.away = 0.0
        if not group.rank:
            self._line = socket.socket(socket.AF_UNIX)
            self._line.connect(path)
            self._answers = self._line.makefile("rb")

    def wait(self, report: Report) -> Word:
        """Returns when it is this trial's turn again."""
        answer = b""
        if not self._group.rank:
            self._line.sendall(json.dumps(report).encode() + b"\n")
            answer = self._answers.readline()
        word, self.away = json.loads(self._group.gather(answer)[0])
        return Word(word)

    def begin(self, warm_up: Callable[[], object]) -> bool:
        """Whether there are turns."""
        before, started = _demand(), time.perf_counter()
        warm_up()
        seconds, (wanted, sleeps) = time.perf_counter() - started, map(sub, _demand(), before)
        # Time that the host takes from a virtual machine is no wait of the work's own. Ranks wait for one another.
        if sleeps and wanted < _LEAST_CORES * seconds and self._group.size == 1:
            self._objection = self._objection or "the work waits for something, which would go on while it is frozen"
        return self.wait(Report(objection=self._objection)) == Word.GO


def _demand() -> tuple[float, int]:
    """The seconds for which this process's threads ran or queued for a core, and how often they went to sleep."""
    queued = 0
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it ended meanwhile
            queued += int((thread / "schedstat").read_text().split()[1])
    return time.process_time() + queued / 1e9, resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


def turns_of(task: Task, group: Group, own_code: Callable[[], object] | None = None) -> Turns | None:
    """Unless the spec asks for turns, `own_code` is called once to see whether it can bear them."""
    if not task.turn_line:
        return None
    objection = ties_to_the_outside(own_code) if own_code and not task.asks_for_turns else ""
    return Turns(task.turn_line, group, objection)


def untimed_calls(seconds_each: float) -> int:
    """How many start a turn, to warm what the switch has cooled."""
    return math.ceil(_WARM_SECONDS / seconds_each) if seconds_each < _LONGEST_WARMED_SECONDS else 0


def calls_of_a_turn(seconds_each: float, lot: random.Random) -> int:
    """The number varies, or the untimed calls could keep step with periodic work and hide it."""
    return max(round(TURN_SECONDS / seconds_each), 1) + (seconds_each < _LONGEST_WARMED_SECONDS) * lot.randrange(2)
