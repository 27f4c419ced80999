"""Running one process on the clock, and leaving nothing of it behind."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import psutil

from benchlib.components.interpreters import worker_python
from benchlib.core.tasks import Task
from benchlib.devices.cpu.usage import adopt_orphans, status_bytes
from benchlib.run.processes import leftovers

# Leads the trial's process group. If the runner vanishes, even by `kill -9`, it runs its arguments and kills the group.
_GUARD = ["/bin/sh", "-c", """trap '' TERM HUP; echo; read _; "$@"; kill -9 0""", "guard"]
# The kernel adds up its counts of resident pages lazily.
_UNCOUNTED_BYTES = 1 << 20
_SWEEP = [sys.executable, "-P", "-m", leftovers.__name__]
_KILLING_SECONDS = 0.1
# A helper that only waits for the end of its input goes within this time.
_LINGERING_SECONDS = 0.05
_WORKER = str(Path(__file__).with_name("worker.py"))

Outputs = tuple[IO[bytes], IO[bytes]]


class Finished(NamedTuple):
    returncode: int
    seconds: float
    timed_out: bool
    peak_bytes: int | None = None
    abandoned: Sequence[str] = ()


class Supervision(NamedTuple):
    group: int
    expired: threading.Event
    descendants: Callable[[], list[psutil.Process]]


def worker_command(task: Task, *arguments: str) -> list[str]:
    return [worker_python(task.settings, task.folder) or task.settings["python"], "-P", _WORKER, *arguments]


def worker_arguments(command: Sequence[str]) -> Sequence[str]:
    return command[command.index(_WORKER) + 1 :]


@contextmanager
def supervised(timeout: float | None, spared: Collection[int], *scratches: leftovers.Scratch) -> Iterator[Supervision]:
    """At the timeout and at the end, all descendants but the `spared` are killed. The last scratch is the task's."""
    adopt_orphans()  # so that even a daemon can be found and ended
    expired = threading.Event()

    def descendants() -> list[psutil.Process]:
        return [each for each in psutil.Process().children(recursive=True) if each.pid not in spared]

    def expire() -> None:
        expired.set()
        while not done.is_set():  # again, since the process may not have started yet
            scratches[-1].kill(descendants())
            done.wait(_KILLING_SECONDS)

    # Popen.wait(timeout) polls, which would add up to 50 ms to the time.
    alarm, done = threading.Timer(timeout or threading.TIMEOUT_MAX, expire), threading.Event()
    guarding = [*_GUARD, *_SWEEP, *(str(each.folder) for each in scratches)]
    with subprocess.Popen(guarding, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as guard:
        assert guard.stdout
        guard.stdout.readline()  # its start-up is over before the clock starts
        try:
            alarm.start()
            yield Supervision(guard.pid, expired, descendants)
        finally:
            done.set()
            alarm.cancel()
            alarm.join()
            scratches[-1].end(descendants)


def start(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    outputs: Outputs,
    supervision: Supervision,
    pass_fds: Sequence[int] = (),
) -> "subprocess.Popen[bytes]":
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": outputs[0], "stderr": outputs[1]}
    return subprocess.Popen(argv, cwd=cwd, env=env, process_group=supervision.group, pass_fds=pass_fds, **streams)


def run(argv: Sequence[str], cwd: Path, env: Mapping[str, str], outputs: Outputs, supervision: Supervision) -> Finished:
    started = time.perf_counter()
    process = start(argv, cwd, env, outputs, supervision)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
    # A child starts from our own high-water mark, so up to that the figure is not its own.
    peak = 1024 * usage.ru_maxrss
    is_own = peak > status_bytes(os.getpid(), "VmHWM") + _UNCOUNTED_BYTES
    timed_out = supervision.expired.is_set()
    return Finished(process.returncode, seconds, timed_out, peak if is_own else None, _abandoned(supervision))


def _abandoned(supervision: Supervision) -> list[str]:
    """The names of the processes that work on after their program has ended."""
    left, names = [each for each in supervision.descendants() if each.pid != supervision.group], []
    for each in psutil.wait_procs(left, timeout=_LINGERING_SECONDS)[1]:
        with suppress(psutil.Error):
            names += [] if leftovers.is_tracker(each) or each.status() == psutil.STATUS_ZOMBIE else [each.name()]
    return sorted(set(names))
