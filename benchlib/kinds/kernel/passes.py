"""Passes of timed calls, by the host's clock or a GPU's own, on fresh arguments and with samples of their results."""

import random
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchlib.components import _generators
from benchlib.core.clock import time
from benchlib.core.contracts import Invalid
from benchlib.kinds.kernel.arguments import (
    Arguments,
    Call,
    Draw,
    are_same,
    finisher,
    make_call,
    marks_of,
    memory_of,
    quiet_copy,
    tensors_given,
    types_in,
)
from benchlib.measure import profiling
from benchlib.ml.contracts.compute import Operation

# It is given the last call's result before anything else can happen to that.
Keep = Callable[[Any], None]
# The driver's queue holds about a thousand launches, and a call may make many.
_MOST_QUEUED = 32
_LEAST_HOLD_SECONDS, _LONGEST_HOLD_SECONDS = 3e-4, 0.25
_LEAST_HOLD_IF_SLOW = 1e-4
_HOLD_FACTOR, _SLOW_FACTOR = 2, 6
_MISSES_TO_GIVE_UP = 5
_TRIAL_CYCLES, _IDLE_TRIES = 2_000_000, 31
CHANGES_INPUTS = (
    "the operator changes its inputs; let it write to a new tensor, or name those that it writes in `outputs`"
)
# The arguments that are made ahead of a pass should still lie in the cache when it comes to them.
_PASS_BYTES = 1 << 20
_GPU_PASS_BYTES = 1 << 30
_SAMPLES, _FEWEST_SAMPLES, _SAMPLE_BYTES = 16, 2, 256 << 20


class HostClock:
    device = "cpu"
    most_calls = 256

    def __call__(self, calls: Sequence[Call], keep: Keep | None) -> float:
        *others, last = calls
        with profiling.timed(len(calls)):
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
        # What the host does while the device works off a pass.
        self.meanwhile: Callable[[], object] = int
        # Two events take some microseconds with nothing between them.
        self._idle = median(self([int], None) for _ in range(_IDLE_TRIES))

    def hold(self, calls: int, least: float = _LEAST_HOLD_SECONDS) -> None:
        """Unlike a wait for a flag, a spinning kernel cannot hang an operator that waits for the device."""
        seconds = min(least + _HOLD_FACTOR * self._pace * calls, _LONGEST_HOLD_SECONDS)
        self._api._sleep(int(seconds * self._cycles_a_second))

    def __call__(self, calls: Sequence[Call], keep: Keep | None) -> float:
        holds = self._misses < _MISSES_TO_GIVE_UP
        # Long kernels keep the device busy themselves, and a hold would only let it rest.
        is_slow = self._device_pace > _SLOW_FACTOR * self._pace
        self._api.synchronize()
        if holds and is_slow:
            self.hold(2**self._misses, _LEAST_HOLD_IF_SLOW)
        elif holds:
            self.hold(len(calls) * 2**self._misses)
        self._released.record()
        started, events = time.perf_counter(), self._events[: self._pairs(len(calls))]
        launch, result = self._queue(calls, events, holds)
        was_held, queued = holds and not self._released.query(), time.perf_counter() - started
        if keep:
            keep(result)
        self.meanwhile()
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
            with profiling.timed(size):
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


class Sample(NamedTuple):
    given: Arguments
    found: list[Tensor]


class Passes:
    def __init__(
        self,
        operation: Operation,
        draw: Draw,
        clock: HostClock | DeviceClock,
        first: Arguments,
        result: Any,
        is_random: bool,
    ) -> None:
        """`result` is what the operator gave for `first`, and `is_random` whether it drew random numbers for that."""
        self._is_random = is_random
        self.operation, self.draw, self.clock = operation, draw, clock
        self.finish = finisher(result)
        self._types = types_in(self.finish(result) if self.finish else result)
        self.result_bytes = [memory_of(tensor).nbytes for tensor in tensors_given(operation, first, result)]
        size = sum(self.result_bytes) + sum(memory_of(tensor).nbytes for tensor in first.tensors)
        is_free = not (operation.make_inputs or operation.gradients)  # windows on a tape take no memory
        room = _GPU_PASS_BYTES if isinstance(clock, DeviceClock) else _PASS_BYTES
        self._most_calls = HostClock.most_calls if is_free else max(room // max(size, 1), 1)
        self.samples: deque[Sample] = deque(maxlen=min(max(_SAMPLE_BYTES // max(size, 1), _FEWEST_SAMPLES), _SAMPLES))
        self._same: Arguments | None = None
        self._lot, self._gap, self._due = random.Random(), 0.0, float("inf")
        self._ahead = deque[Arguments]()
        if isinstance(clock, DeviceClock) and is_free and not operation.outputs:
            clock.meanwhile = self._draw_ahead

    def _draw_ahead(self) -> None:
        """A card at its power limit runs faster after each rest, so it is not left to wait for the next arguments."""
        while not self._same and len(self._ahead) < self.clock.most_calls:
            self._ahead.append(self.draw())

    def repeat(self, given: Arguments) -> None:
        """From now on every call gets these."""
        self._same = given

    def sample_over(self, seconds: float) -> None:
        self._gap, self._due = seconds / _SAMPLES, 0.0

    def call_of(self, given: Arguments, is_repeated: bool = False) -> Call:
        call, finish = make_call(self.operation, self.operation.function, given, is_repeated), self.finish
        return (lambda: finish(call())) if finish else call

    def found_in(self, given: Arguments, result: Any) -> list[Tensor]:
        if types := types_in(result) - self._types:
            raise Invalid(f"a later call gave a {types.pop().__name__}, unlike the first; return one type")
        return tensors_given(self.operation, given, result)

    def __call__(self, calls: int) -> float:
        """The seconds of so many calls. The passes vary in length, so no call can know that it will not be sampled."""
        seconds = 0.0
        while calls:
            most = min(self._most_calls, self.clock.most_calls)
            size = min(self._lot.randint((most + 1) // 2, most), calls)
            seconds, calls = seconds + self._pass(size), calls - size
        return seconds

    def _pass(self, size: int) -> float:
        if self._same and not self.operation.outputs:
            last, calls = self._same, [self.call_of(self._same, is_repeated=True)] * size
        else:
            draw: Callable[[], Arguments] = (
                partial(self._same.with_own, self.operation.outputs) if self._same else self.draw
            )
            drawn = [self._ahead.popleft() if self._ahead and not self._same else draw() for _ in range(size)]
            last, calls = drawn[-1], list(map(self.call_of, drawn))
        if time.perf_counter() < self._due:
            return self.clock(calls, None)
        self._due = time.perf_counter() + self._lot.uniform(0, 2 * self._gap)
        read = last.besides(self.operation.outputs)
        before, marks = last.with_own(self.operation.outputs), marks_of(read)

        def keep(result: Any) -> None:
            self.samples.append(Sample(before, list(map(quiet_copy, self.found_in(last, result)))))

        if self._is_random:  # the sampled call must draw what the reference will
            seconds = self.clock(calls[:-1], None) if size > 1 else 0
            with _generators.seeded(self.clock.device):
                seconds += self.clock([self.call_of(last)], keep)
        else:
            seconds = self.clock(calls, keep)
        if not are_same(marks, marks_of(read)):
            raise Invalid(CHANGES_INPUTS)
        return seconds
