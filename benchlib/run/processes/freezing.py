"""Freezing a trial's processes while its rivals run, keeping its own time, and noticing other pauses."""

import os
import signal
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from typing import ClassVar

import psutil

from benchlib.devices.cpu import usage

_LOOK_SECONDS = 0.25
# A look at many processes is slow. The rest after one is at least this many times its work.
_REST_FACTOR = 1000
# A busy machine wakes a sleeping thread far sooner than this.
_LATE_SECONDS = 0.5
_NEGLIGIBLE_SHARE = 0.01


class Tree:
    """A trial's processes. At most one tree of a round job is not frozen, so it has all descendants that are left."""

    # Held during a switch, and by whoever looks at the descendants or kills them.
    lock: ClassVar = threading.RLock()
    _frozen_pids: ClassVar[set[int]] = set()

    def __init__(self, spared: Collection[int] = ()) -> None:
        self._spared = spared
        # It is never stopped, since it has to end the others if the round job is killed.
        self.guard = 0
        self._members: dict[int, psutil.Process] = {}
        self._frozen_since: float | None = None
        self._gaps: list[tuple[float, float]] = []
        # The length of all gaps.
        self.away = 0.0

    @property
    def is_frozen(self) -> bool:
        return self._frozen_since is not None

    def pids(self) -> list[int]:
        """None while it is frozen."""
        with self.lock:
            found = [] if self.is_frozen else usage.descendants(os.getpid())
            return [pid for pid in found if pid not in self._spared and pid not in self._frozen_pids]

    def members(self) -> list[int]:
        """Frozen or not."""
        return list(self._members) if self.is_frozen else self.pids()

    def processes(self) -> list[psutil.Process]:
        """Unlike a pid, such an object never comes to mean another process."""
        found = []
        for pid in self.pids():
            with suppress(psutil.Error):
                found.append(psutil.Process(pid))
        return found

    def clock(self) -> float:
        """As time.perf_counter, but it stands still while the tree is frozen."""
        with self.lock:
            return (self._frozen_since or time.perf_counter()) - self.away

    def own_time(self, moment: float) -> float:
        """What `clock` read at that moment."""
        return moment - sum(min(end, moment) - start for start, end in self._gaps if start < moment)

    def freeze(self) -> None:
        with self.lock:
            newcomers = list(self._members.values())
            while True:  # one may have been born meanwhile
                for process in (process for process in newcomers if process.pid != self.guard):
                    with suppress(psutil.Error):
                        process.send_signal(signal.SIGSTOP)
                moment, pids = time.perf_counter(), self.pids()
                self._members = {pid: process for pid, process in self._members.items() if pid in pids}
                if self._members.keys() >= set(pids):
                    break
                newcomers = [process for process in self.processes() if process.pid not in self._members]
                self._members |= {process.pid: process for process in newcomers}
            self._frozen_since = moment
            self._frozen_pids.update(self._members)

    def park(self) -> None:
        """As `freeze` without the signals and the search, for processes that wait by themselves until their turn."""
        with self.lock:
            self._frozen_since = time.perf_counter()
            self._frozen_pids.update(self._members)

    def end_gap(self) -> None:
        """Its clock runs from here, so that no work of it is off the clock."""
        with self.lock:
            assert self._frozen_since
            self._gaps.append((self._frozen_since, now := time.perf_counter()))
            self.away, self._frozen_since = self.away + now - self._frozen_since, None
            self._frozen_pids.difference_update(self._members)

    def thaw(self) -> None:
        # A stopped process cannot end by itself, so its pid is still its own.
        for pid in reversed(self._members):
            with suppress(OSError):
                os.kill(pid, signal.SIGCONT)


class PauseWatch:
    """If this thread wakes late, the machine or the runner stood still. If another stopped its tree, the trial did."""

    def __init__(self, tree: Tree) -> None:
        self.seconds, self._tree = 0.0, tree

    def __enter__(self) -> None:
        self._done, self._started = threading.Event(), _now()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        if self.seconds < _NEGLIGIBLE_SHARE * (_now() - self._started):
            self.seconds = 0.0

    def _watch(self) -> None:
        last, rest, is_over = self._started, _LOOK_SECONDS, False
        while not is_over:
            is_over, worked = self._done.wait(rest), time.thread_time()
            with self._tree.lock:
                is_stopped = not is_over and any(map(usage.is_stopped, self._tree.pids()))
            passed = _now() - last
            if is_stopped or passed > rest + _LATE_SECONDS:
                self.seconds += passed if is_stopped else passed - rest
            last, rest = last + passed, max(_LOOK_SECONDS, _REST_FACTOR * (time.thread_time() - worked))


def _now() -> float:
    """Unlike the monotonic clock, it runs on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
