"""A trial's side of taking turns. The other side is `run/turns`."""

import json
import resource
import socket
from collections.abc import Callable
from contextlib import suppress
from operator import sub
from pathlib import Path

from benchlib.core.clock import time
from benchlib.core.tasks import Task
from benchlib.core.turns import TurnCommand, TurnStatus
from benchlib.measure import alone
from benchlib.measure.ranks import Group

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
            seconds, unqueued = self._group.gather(alone.timed(make_calls, calls))[0]
            return seconds, unqueued

        return alone.distortion(run, alone.spin, in_turns, min_seconds) if self._has_own_code else ""


def _demand() -> tuple[float, int]:
    """The seconds for which this process's threads ran or queued for a core, and how often they went to sleep."""
    queued = sum(map(alone.queued_seconds, Path("/proc/self/task").iterdir()))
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
