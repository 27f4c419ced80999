"""Ending a trial that outgrows its memory, before the machine swaps or the kernel picks a victim."""

import mmap
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchlib.core.tasks import Outcome
from benchlib.devices.cpu import usage
from benchlib.devices.cpu.preloading import INHERITED
from benchlib.measure.launch import run_ranks
from benchlib.measure.ranks import Group

_SHARE_OF_FREE = 0.9
# Far from the limit the guard can rest, since memory is not filled faster than this.
_BYTES_A_SECOND = 20e9
_SHORTEST_REST_SECONDS = 0.01


class MemoryGuard:
    def __init__(self, limit_gb: float | None) -> None:
        self._free = _SHARE_OF_FREE * usage.available_memory_bytes()
        self._asked = limit_gb * 1e9 if limit_gb else self._free
        self._lifted = mmap.mmap(-1, 1)  # shared with the ranks

    @property
    def _limit(self) -> float:
        return self._free if self._lifted[0] else min(self._asked, self._free)

    def lift(self) -> None:
        """The measured work is over, and the spec's limit is not meant for the checks."""
        self._lifted[0] = 1

    def peak_bytes(self, group: Group) -> int:
        """Of all ranks together, since `forget_peak`. It sees what came and went between two looks."""
        own = usage.status_bytes(os.getpid(), "VmHWM") + INHERITED.library_bytes
        peaks = group.gather((group.node, own))
        if sum(peak for node, peak in peaks if node == group.node) > self._limit:
            raise MemoryError(self._complaint())
        return sum(int(peak) for _, peak in peaks)

    def run(self, ranks: int, work: Callable[[Group], Outcome]) -> Outcome:
        done, complaints = threading.Event(), []

        def watch() -> None:
            pids = usage.descendants(os.getpid())
            while (room := self._limit - sum(usage.status_bytes(pid, "VmRSS") for pid in pids)) > 0:
                if done.wait(max(room / _BYTES_A_SECOND, _SHORTEST_REST_SECONDS)):
                    return
            complaints.append(self._complaint())
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

        watcher = threading.Thread(target=watch)
        outcome = run_ranks(ranks, work, watcher.start)
        done.set()
        watcher.join()
        return Outcome("oom", complaints[0]) if complaints else outcome

    def _complaint(self) -> str:
        subject = "checking the result" if self._lifted[0] else "it"
        limit = "`memory_limit_gb` allows" if self._limit < self._free else "this machine has to spare"
        return f"{subject} needs more than the {self._limit / 1e9:.3g} GB that {limit}"


def forget_peak() -> None:
    with suppress(OSError):  # a sandbox may refuse; the peak then includes setting up
        Path("/proc/self/clear_refs").write_text("5")
