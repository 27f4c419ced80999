"""Running one process on the clock, and leaving nothing of it behind."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from benchlib.run import leftovers
from benchlib.support.usage import adopt_orphans, status_bytes

# Leads the trial's process group. If the runner vanishes, even by `kill -9`, it runs its arguments and kills the group.
_GUARD = ["/bin/sh", "-c", """trap '' TERM HUP; echo; read _; "$@"; kill -9 0""", "guard"]
# The kernel adds up its counts of resident pages lazily.
_UNCOUNTED_BYTES = 1 << 20
_SWEEP = [sys.executable, "-P", "-m", leftovers.__name__]


class Finished(NamedTuple):
    returncode: int
    seconds: float
    timed_out: bool
    peak_bytes: int | None


def run(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    outputs: tuple[IO[bytes], IO[bytes]],
    timeout: float | None,
    scratch: leftovers.Scratch,
) -> Finished:
    adopt_orphans()  # so that even a daemon can be found and ended
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        scratch.kill(_descendants())

    # Popen.wait(timeout) polls, which would add up to 50 ms to the time.
    alarm = threading.Timer(timeout or threading.TIMEOUT_MAX, expire)
    guarding, tagged = [*_GUARD, *_SWEEP, str(scratch.folder)], {**env, leftovers.TAG: str(scratch.folder)}
    with subprocess.Popen(guarding, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as guard:
        assert guard.stdout
        guard.stdout.readline()  # its start-up is over before the clock starts
        try:
            alarm.start()
            out, err = outputs
            started = time.perf_counter()
            process = subprocess.Popen(
                argv, cwd=cwd, env=tagged, stdin=subprocess.DEVNULL, stdout=out, stderr=err, process_group=guard.pid
            )
            if expired.is_set():
                process.kill()
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
            # A child starts from our own high-water mark, so up to that the figure is not its own.
            peak = 1024 * usage.ru_maxrss
            is_own = peak > status_bytes(os.getpid(), "VmHWM") + _UNCOUNTED_BYTES
            return Finished(process.returncode, seconds, expired.is_set(), peak if is_own else None)
        finally:
            alarm.cancel()
            alarm.join()
            scratch.end(_descendants)


def _descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)
