"""A trial's side of taking turns, and its checks that turns are sound. The other side is `run/turns.py`."""

import json
import math
import os
import random
import re
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from benchlib.core.clock import time
from benchlib.core.tasks import Task
from benchlib.core.turns import (
    IN_TURNS,
    LONGEST_WARMED_SECONDS,
    TIMING,
    TURN_SECONDS,
    TurnCommand,
    TurnRules,
    TurnStatus,
)
from benchlib.devices.cpu import usage
from benchlib.measure.ranks import Group

# Work that wants a core for less of its time waits for something, and that would go on while it is frozen.
_LEAST_CORES = 0.85
# Work is serial while its other threads and its children have this share of its CPU time, besides the little that
# each idle thread spends on being frozen.
_NEGLIGIBLE_SHARE, _FREEZING_SECONDS = 0.005, 1e-4
# An open file that leads to a server or a GPU. Their work may be why a trial waits for its core, or go on meanwhile.
_TO_A_PEER = re.compile(r"socket:|pipe:|^/dev/(?!null|u?random|shm/)")
# The first look for distortion lasts for this share of `min_seconds`, and leads to tries if it finds such a factor.
_SHARE_ALONE, _SUSPECT_FACTOR = 0.15, 1.1
_LEAST_FACTOR = 1.07
# A try that shows that factor adds one point, one that shows less takes one, and one that shows none takes three.
_FIRST_SCORE, _ACCUSED, _MOST_TRIES = 2, 8, 15
_LONGEST_PAUSE_SECONDS = 0.5

# Makes so many calls, and gives the seconds of one: as the turns count them, and less the wait for a core.
Run = Callable[[int], tuple[float, float]]


def queued_seconds(thread: str = "/proc/thread-self") -> float:
    """For how long it has waited for a core."""
    return _scheduled_seconds(thread, 1)


def worked_seconds(thread: str) -> float:
    return _scheduled_seconds(thread, 0)


def _scheduled_seconds(thread: str, column: int) -> float:
    # It may have ended, or the kernel may keep no such count.
    with suppress(OSError), open(f"{thread}/schedstat", "rb", buffering=0) as counts:
        return int(counts.read(100).split()[column]) / 1e9
    return 0


class CoreWait:
    """For how long others keep this thread from its core, from when it is made."""

    def __init__(self) -> None:
        self._queued, self._sleeps = queued_seconds(), _own_sleeps()

    def within(self, idle_seconds: float) -> float:
        """`idle_seconds` were on the clock, and not on the thread's CPU clock. A wait just outside them is left out.

        A thread that never slept wanted its core throughout. So all of them count, also those that the host of a
        virtual machine took, which the kernel notes for no thread. A sandbox without the counts has a coarse CPU clock.
        """
        has_slept, queued = _own_sleeps() > self._sleeps, queued_seconds()
        return max(min(queued - self._queued, idle_seconds) if has_slept or not queued else idle_seconds, 0)


def _own_sleeps() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


class Activity(NamedTuple):
    """What this process has done so far, in seconds but for `sleeps`."""

    elapsed: float
    # Its threads ran or queued for a core.
    wanted: float
    sleeps: float
    # The CPU time of this thread, and that of the other threads and of ended children.
    own: float
    others: float

    @classmethod
    def now(cls) -> Self:
        queued = sum(queued_seconds(f"/proc/self/task/{thread}") for thread in os.listdir("/proc/self/task"))
        sleeps, own, cpu = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw, time.thread_time(), time.process_time()
        return cls(time.perf_counter(), cpu + queued, sleeps, own, cpu - own + usage.cpu_of_ended_children())

    def since(self) -> "Activity":
        return Activity(*(now - then for now, then in zip(self.now(), self, strict=True)))


class Turns:
    """All ranks call it together, and the first speaks for them."""

    def __init__(self, task: Task, group: Group, objection: str, may_go_by_clock: bool) -> None:
        self._group, self._objection, self._may_go_by_clock = group, objection, may_go_by_clock
        self._core, self.rules = task.first_core, TurnRules()
        # The seconds for which it has waited for its turns.
        self.away = 0.0
        # Those of its open files that are known to lead to no other process.
        self.own_descriptors = {0, 1, 2}
        if not group.rank:
            self._line = socket.socket(socket.AF_UNIX)
            self._line.connect(str(task.turn_line))
            self._answers = self._line.makefile("rb")

    def wait(self, status: TurnStatus) -> TurnCommand:
        """Returns when it is this trial's turn again."""
        answer = b""
        if not self._group.rank:
            self._line.sendall(json.dumps(status).encode() + b"\n")
            answer = self._answers.readline()
        command, self.away, rules = json.loads(self._group.gather(answer)[0])
        self.rules = TurnRules(*rules)
        return TurnCommand(command)

    def begin(self, before_warm_up: Activity, may_be_serial: bool, get_ready: Callable[..., object]) -> bool:
        """Whether there are turns. `get_ready` runs just before them, and is told if the work is serial, and where."""
        warm_up, is_one_rank = before_warm_up.since(), self._group.size == 1
        # Time that the host takes from a virtual machine is no wait of the work's own. Ranks wait for one another.
        if warm_up.sleeps and warm_up.wanted < _LEAST_CORES * warm_up.elapsed and is_one_rank:
            self._objection = self._objection or "the work waits for something, which would go on while it is frozen"
        is_serial = may_be_serial and is_one_rank and not warm_up.sleeps and self._worked_alone(warm_up)
        get_ready(is_serial, self._core if is_serial else None)
        if self.wait(TurnStatus(objection=self._objection, is_serial=is_serial)) != TurnCommand.GO:
            return False
        self._cores, self._began = os.sched_getaffinity(0), Activity.now()
        if self.rules.is_serial and self._core in self._cores:
            os.sched_setaffinity(0, [self._core])
        return True

    def finish(self, is_unsettled: bool, make_calls: Callable[[int], object], pace: float, min_seconds: float) -> bool:
        """Ends the last turn, which may first look for distortion. False if all rivals are to begin again."""

        def run(calls: int) -> tuple[float, float]:
            wait, worked, started = CoreWait(), time.thread_time(), time.perf_counter()
            make_calls(calls)
            seconds = time.perf_counter() - started
            unqueued = seconds - wait.within(seconds - (time.thread_time() - worked))
            seconds, unqueued = self._group.gather((seconds, unqueued))[0]
            return (unqueued if self.rules.is_serial else seconds) / calls, unqueued / calls

        objection, is_serial = "", self.rules.is_serial
        if is_serial and not self._worked_alone(self._began.since()):
            objection = "a rival began to use other threads or processes only after its warm-up"
        elif self._may_go_by_clock:
            objection = distortion(run, _spin, pace, min_seconds, self.rules)
        is_over = self.wait(TurnStatus(1, is_unsettled, objection, can_repeat=True)) == TurnCommand.END
        if is_over and is_serial and os.sched_getaffinity(0) == {self._core}:
            os.sched_setaffinity(0, self._cores)
        return is_over

    def _worked_alone(self, activity: Activity) -> bool:
        """A timer's handler would work while the trial waits, as another thread would."""
        allowed = _NEGLIGIBLE_SHARE * activity.own + _FREEZING_SECONDS * len(os.listdir("/proc/self/task"))
        opened = {int(name) for name in os.listdir("/proc/self/fd")} - self.own_descriptors - {self._line.fileno()}
        targets = (os.path.realpath(f"/proc/self/fd/{descriptor}") for descriptor in opened)
        has_peers = any(map(_TO_A_PEER.search, targets)) or usage.descendants(os.getpid())
        return activity.others <= allowed and not has_peers and not signal.getitimer(signal.ITIMER_REAL)[1]


def turns_of(task: Task, group: Group, own_code: Callable[[], object] | None = None) -> Turns | None:
    """Unless the spec asks for turns, `own_code` is called once to see whether it can live beside its rivals."""
    if not task.turn_line:
        return None
    objection = shared_files(own_code) if own_code and not task.asks_for_turns else ""
    # No built-in work goes by the clock, and a trial that kept its turns has passed the look for that.
    may_go_by_clock = bool(own_code or task.pinned) and task.earlier_observed.get(TIMING) != IN_TURNS
    return Turns(task, group, objection, may_go_by_clock)


def distortion(run: Run, pause: Callable[[float], None], in_turns: float, min_seconds: float, rules: TurnRules) -> str:
    """In words, or "" if work takes as long in turns as alone. `in_turns` is the seconds of a call in the turns.

    The clock goes on while a trial waits. A rate limit refills, which flatters the work, and a timer falls due, which
    burdens it. A first look is cheap, but the machine's speed wanders too, so it takes a series of tries to object.
    """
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
    is_flattered, score, turn_seconds = in_turns < pace, _FIRST_SCORE, rules.turn_seconds(pace)
    for _ in range(_MOST_TRIES):
        pause(min(2 * max(pace, turn_seconds), _LONGEST_PAUSE_SECONDS))
        if untimed := rules.untimed_calls(pace):
            run(untimed)
        paused, steady = run(rules.timed_calls(pace, lot))[1], alone(pace, 2 * turn_seconds)[1]
        quick, slow = (paused, steady) if is_flattered else (steady, paused)
        score += 1 if slow > _LEAST_FACTOR * quick else -1 if slow > quick else -3
        if not 0 <= score < _ACCUSED:
            break
    how = "less" if is_flattered else "more"
    return f"a rival takes {how} time in turns than alone, as if it went by the clock" if score >= _ACCUSED else ""


def _spin(seconds: float) -> None:
    """As a rival would. After a sleep the core is cold, and the scheduler favours the sleeper."""
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


def shared_files(call: Callable[[], object]) -> str:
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
