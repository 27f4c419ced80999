"""The time of a pass, which is some calls in a row: by the host's clock, or by a GPU's own."""

from collections.abc import Callable, Sequence
from statistics import median
from typing import Any, NamedTuple

import torch

from benchlib.core.clock import time
from benchlib.kinds.kernel.calling import Call

# It is given the last call's result before anything else can happen to that.
Keep = Callable[[Any], None]
# The driver's queue holds about a thousand launches, and a call may make many.
_MOST_QUEUED = 32
_LEAST_HOLD_SECONDS, _LONGEST_HOLD_SECONDS = 3e-4, 0.25
_HOLD_FACTOR, _SLOW_FACTOR = 2, 6
_MISSES_TO_GIVE_UP = 5
_TRIAL_CYCLES, _IDLE_TRIES = 2_000_000, 31


class HostClock:
    device = "cpu"
    most_calls = 256

    def __call__(self, calls: Sequence[Call], keep: Keep | None) -> float:
        *others, last = calls
        started = time.perf_counter()
        for call in others:
            call()
        result = last()
        if not keep:
            del result  # freeing it is part of a call
        seconds = time.perf_counter() - started
        if keep:
            keep(result)
        return seconds


class Pass(NamedTuple):
    ended: float
    calls: int
    # The host's seconds in the calls, and whether the hold outlasted those.
    launch: float
    was_held: bool


class DeviceClock:
    """The stream is held while the calls are queued, so that the device never waits for the host between two events."""

    def __init__(self, device: str, flushes: bool) -> None:
        self.device = device
        self._api = api = torch.get_device_module(device)
        size = api.get_device_properties(device).L2_cache_size
        self._filler = torch.empty(2 * size, dtype=torch.int8, device=device) if flushes else None
        self._events = [(api.Event(enable_timing=True), api.Event(enable_timing=True)) for _ in range(_MOST_QUEUED)]
        self._released = api.Event()
        self._cycles_a_second = _TRIAL_CYCLES / min(self._time_of_a_hold() for _ in range(3))
        self.most_calls, self._misses, self._idle = _MOST_QUEUED, 0, 0.0
        # The seconds that a call last took to be queued, and to run.
        self._pace, self._device_pace = _LEAST_HOLD_SECONDS, 0.0
        self.passes: list[Pass] = []
        # Two events take some microseconds with nothing between them.
        self._idle = median(self([int], None) for _ in range(_IDLE_TRIES))

    def hold(self, calls: int) -> None:
        """Unlike a wait for a flag, a spinning kernel cannot hang an operator that waits for the device."""
        seconds = min(_LEAST_HOLD_SECONDS + _HOLD_FACTOR * self._pace * calls, _LONGEST_HOLD_SECONDS)
        self._api._sleep(int(seconds * self._cycles_a_second))

    def __call__(self, calls: Sequence[Call], keep: Keep | None) -> float:
        holds = self._misses < _MISSES_TO_GIVE_UP
        # Long kernels keep the device busy themselves, and a hold would only let it rest.
        is_slow = self._device_pace > _SLOW_FACTOR * self._pace
        self._api.synchronize()
        if holds:
            self.hold((1 if is_slow else len(calls)) * 2**self._misses)
        self._released.record()
        started, events = time.perf_counter(), self._events[: self._pairs(len(calls))]
        launch, result = self._queue(calls, events, holds)
        was_held, queued = holds and not self._released.query(), time.perf_counter() - started
        if keep:
            keep(result)
        self._api.synchronize()
        seconds = float(sum(start.elapsed_time(end) for start, end in events)) / 1000
        was_held |= holds and is_slow and _HOLD_FACTOR * queued < seconds
        self.passes.append(Pass(time.perf_counter(), len(calls), launch, was_held))
        if holds:
            self._adapt(was_held, queued / len(calls), seconds / len(calls))
        return max(seconds - self._idle * len(events), seconds / 10)

    def _pairs(self, calls: int) -> int:
        return 1 if self._filler is None else calls

    def _queue(self, calls: Sequence[Call], events: Sequence[Any], is_held: bool) -> tuple[float, Any]:
        launch, result, size = 0.0, None, len(calls) // len(events)
        for place, (start, end) in enumerate(events):
            if self._filler is not None:
                self._filler.zero_()
            if not is_held:  # work on a stream of its own would start during the flush, ahead of its first event
                self._api.synchronize()
            start.record()
            started = time.perf_counter()
            for call in calls[place * size : (place + 1) * size]:
                del result
                result = call()
            launch += time.perf_counter() - started
            end.record()
        return launch, result

    def _adapt(self, was_held: bool, pace: float, device_pace: float) -> None:
        """A pass that outlasted its hold still counts, since leaving it out could flatter."""
        if was_held or not self._misses:  # later misses may have waited for the hold itself
            self._pace, self._device_pace = pace, device_pace
        self._misses = 0 if was_held else self._misses + 1
        if self._misses > 1:
            self.most_calls = max(self.most_calls // 3, 1)

    def _time_of_a_hold(self) -> float:
        start, end = self._events[0]
        start.record()
        self._api._sleep(_TRIAL_CYCLES)
        end.record()
        self._api.synchronize()
        return float(start.elapsed_time(end)) / 1000
