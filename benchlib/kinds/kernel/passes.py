"""Timed calls, each on arguments of its own, with samples of their results."""

import random
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from benchlib.components import _generators
from benchlib.core.clock import time
from benchlib.core.contracts import Invalid
from benchlib.kinds.kernel.arguments import Arguments, are_same, marks_of, memory_of, quiet_copy
from benchlib.kinds.kernel.calling import Call, finisher, make_call, tensors_given, types_in
from benchlib.kinds.kernel.clocks import DeviceClock, HostClock
from benchlib.kinds.kernel.drawing import Draw
from benchlib.ml.contracts.compute import Operation

CHANGES_INPUTS = (
    "the operator changes its inputs; let it write to a new tensor, or name those that it writes in `outputs`"
)
# The arguments that are made ahead of a pass should still lie in the cache when it comes to them.
_PASS_BYTES = 1 << 20
_GPU_PASS_BYTES = 1 << 30
_SAMPLES, _FEWEST_SAMPLES, _SAMPLE_BYTES = 16, 2, 256 << 20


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
            drawn = [draw() for _ in range(size)]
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
