"""The clock, as seen from inside a trial."""

from benchlib import devices
from benchlib.core.clock import time


def synchronised_clock() -> float:
    """The time once the device has finished: GPU calls return before their work is done."""
    for device in devices.known().values():  # the user's code may use another than its target
        device.synchronise()
    return time.perf_counter()


class Stopwatch:
    """It runs inside `with`, and keeps its time in between."""

    def __init__(self, seconds: float = 0) -> None:
        self._seconds = seconds
        self._started: float | None = None
        self.spans: list[tuple[float, float]] = []

    def __enter__(self) -> None:
        self._started = synchronised_clock()

    def __exit__(self, *_: object) -> None:
        self._seconds, started, self._started = self.exactly(), self._started, None
        self.spans.append((started or 0, time.perf_counter()))

    def exactly(self) -> float:
        synchronised_clock()
        return self.roughly()

    def roughly(self) -> float:
        """Without waiting for the device."""
        return self._seconds + (0 if self._started is None else time.perf_counter() - self._started)
