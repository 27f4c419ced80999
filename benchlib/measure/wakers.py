"""Which threads the main one waits for. Samples cannot tell, since a slow source and a heartbeat sleep alike."""

import sys
import threading
from collections import defaultdict
from types import FrameType
from typing import Any

from benchlib.core.clock import time

# The system's number for a thread, and the name of the function that it was started with.
Waker = tuple[int, str]


class Wakers:
    """Queues, futures, events and semaphores all wait on a Condition, so this and `join` see most waits."""

    def __init__(self) -> None:
        self._seconds = defaultdict[Waker, float](float)
        self._originals = wait, notify, join = (
            threading.Condition.wait,
            threading.Condition.notify,
            threading.Thread.join,
        )
        main, awaited, waker = threading.get_ident(), list[threading.Condition](), list[Waker]()

        def noted_wait(condition: threading.Condition, timeout: float | None = None) -> bool:
            if threading.get_ident() != main:
                return wait(condition, timeout)
            awaited[:], waker[:], started = [condition], [], time.perf_counter()
            is_woken = wait(condition, timeout)
            awaited.clear()
            if waker:
                self._seconds[waker[0]] += time.perf_counter() - started
            return is_woken

        def noted_notify(condition: threading.Condition, n: int = 1) -> None:
            if condition in awaited:
                waker.append((threading.get_native_id(), _target(sys._getframe())))
            notify(condition, n)

        def noted_join(thread: threading.Thread, timeout: float | None = None) -> None:
            target, started = _target(sys._current_frames().get(thread.ident or 0)), time.perf_counter()
            join(thread, timeout)
            if threading.get_ident() == main and thread.native_id:
                self._seconds[thread.native_id, target] += time.perf_counter() - started

        _install(noted_wait, noted_notify, noted_join)

    def stop(self) -> list[tuple[int, str, float]]:
        """Each waker, with the seconds for which the main thread waited for it."""
        _install(*self._originals)
        return [(*waker, seconds) for waker, seconds in self._seconds.items()]


def _install(wait: Any, notify: Any, join: Any) -> None:
    threading.Condition.wait, threading.Condition.notify = wait, notify  # type: ignore[method-assign]
    threading.Thread.join = join  # type: ignore[method-assign]


def _target(frame: FrameType | None) -> str:
    name = ""
    while frame:
        name = name if frame.f_code.co_filename == threading.__file__ else frame.f_code.co_name
        frame = frame.f_back
    return name
