"""Timing each call on a GPU between two events, so that the flush before it is not counted."""

from collections.abc import Callable

import torch

# They are made once and used again.
_EVENTS_AT_ONCE = 512


class EventClock:
    def __init__(self, call: Callable[[], object], device: str, uses_own_stream: bool) -> None:
        self._call, self._uses_own_stream = call, uses_own_stream
        self._api = torch.get_device_module(device)
        size = self._api.get_device_properties(device).L2_cache_size
        self._filler = torch.empty(2 * size, dtype=torch.int8, device=device)
        event = self._api.Event
        self._events = [(event(enable_timing=True), event(enable_timing=True)) for _ in range(_EVENTS_AT_ONCE)]

    def __call__(self, calls: int) -> float:
        """The seconds of so many calls, each with nothing of its inputs in the L2 cache."""
        milliseconds = 0.0
        for done in range(0, calls, _EVENTS_AT_ONCE):
            events = self._events[: calls - done]
            for start, end in events:
                self._filler.zero_()
                if self._uses_own_stream:  # or it would start during the flush, ahead of its first event
                    self._api.synchronize()
                start.record()
                self._call()
                end.record()
            self._api.synchronize()
            milliseconds += sum(start.elapsed_time(end) for start, end in events)
        return milliseconds / 1000
