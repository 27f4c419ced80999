"""Noticing from the clocks and the processes' states that a trial stood still, whatever it then measured."""

import threading
import time

from benchlib.devices.cpu import usage
from benchlib.run.processes.freezing import Tree

_LOOK_SECONDS = 0.25
# A look at many processes is slow. The rest after one is at least this many times its work.
_REST_FACTOR = 1000
# A busy machine wakes a sleeping thread far sooner than this.
_LATE_SECONDS = 0.5
_NEGLIGIBLE_SHARE = 0.01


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
