"""A trial's side of taking turns. The other side is `run/turns`."""

import json
import random
import socket

from benchlib.core.tasks import Task
from benchlib.core.turns import TURN_SECONDS, Report, Word
from benchlib.trial.ranks import Group

# Work that keeps less of a core busy waits for something, and that something would go on while it is frozen.
_LEAST_CORES = 0.25
# One call makes up for a switch, but not for the time in which a library's threads find their cores again.
WARM_SECONDS = 0.002
# A switch costs a longer call too little to spend a call on it.
LONGEST_WARMED_SECONDS = 0.1


class Turns:
    """All ranks call it together, and the first speaks for them."""

    def __init__(self, path: str, group: Group) -> None:
        self._group = group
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

    def begin(self, cpu_seconds: float, seconds: float) -> bool:
        """Given what its warm-up took, whether there are turns."""
        waits = cpu_seconds < _LEAST_CORES * seconds
        return self.wait(Report(objection="the work mostly waits" if waits else "")) == Word.GO


def turns_of(task: Task, group: Group) -> Turns | None:
    return Turns(task.turn_line, group) if task.turn_line else None


def calls_of_a_turn(seconds_each: float, lot: random.Random) -> int:
    """The number varies, or the untimed calls could keep step with periodic work and hide it."""
    return max(round(TURN_SECONDS / seconds_each), 1) + (seconds_each < LONGEST_WARMED_SECONDS) * lot.randrange(2)
