"""Running one process on the clock, and leaving nothing of it behind."""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from benchlib.support.usage import adopt_orphans

# Leads the trial's process group, and kills it if the runner vanishes, even by `kill -9`.
_GUARD = ["/bin/sh", "-c", "trap '' TERM; echo; read _; kill -9 0"]


class Finished(NamedTuple):
    returncode: int
    seconds: float
    timed_out: bool


def run(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], out: IO[bytes], err: IO[bytes], timeout: float | None
) -> Finished:
    adopt_orphans()  # so that even a daemon can be found and ended
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        _kill_descendants()

    # Popen.wait(timeout) polls, which would add up to 50 ms to the time.
    alarm = threading.Timer(timeout or threading.TIMEOUT_MAX, expire)
    with subprocess.Popen(_GUARD, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as guard:
        assert guard.stdout
        guard.stdout.readline()  # its start-up is over before the clock starts
        try:
            alarm.start()
            started = time.perf_counter()
            process = subprocess.Popen(
                argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err, process_group=guard.pid
            )
            if expired.is_set():
                process.kill()
            returncode = process.wait()
            return Finished(returncode, time.perf_counter() - started, expired.is_set())
        finally:
            alarm.cancel()
            alarm.join()
            while survivors := _kill_descendants():
                psutil.wait_procs(survivors, timeout=1)


def _kill_descendants() -> list[psutil.Process]:
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return descendants


def when_orphaned(action: Callable[[], None]) -> None:
    """Call `action` from another thread once this process's parent has gone."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        action()

    threading.Thread(target=watch, daemon=True).start()
