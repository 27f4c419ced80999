"""Making a function's calls: awaited if it is asynchronous, and on fresh inputs if it changes them."""

import contextvars
import inspect
import math
import os
from collections.abc import Awaitable, Callable, Iterable
from itertools import repeat
from typing import TYPE_CHECKING, Any

from benchlib.core.clock import time
from benchlib.core.contracts import Invalid
from benchlib.measure import profiling
from benchlib.measure.clock import synchronised_clock
from benchlib.measure.timing import Block, BlockClock

if TYPE_CHECKING:
    import asyncio

Bound = Callable[[], Any]
# Fresh inputs are made for so long a stretch of calls. More of them would leave the processor's caches.
_STRETCH_SECONDS, _MOST_FRESH = 200e-6, 1000
# What is left of a stretch once the clock's own time is taken out is at least this share of it.
_LEAST_SHARE = 0.1
# A connection's handler takes some steps of the loop to end.
_STEPS_TO_END = 20


class EventLoop:
    """A trial's only one, so that sessions and pools last from call to call. It is made when it is first needed."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._context = contextvars.copy_context()
        # Those through which it wakes itself.
        self.descriptors = set[int]()

    def run(self, awaitable: Awaitable[Any]) -> Any:
        import asyncio

        if not self._loop:
            before = _descriptors()
            # `gather` has chosen a loop already, if it was called outside of one.
            self._loop = awaitable.get_loop() if isinstance(awaitable, asyncio.Future) else asyncio.new_event_loop()
            self.descriptors = _descriptors() - before
            asyncio.set_event_loop(self._loop)
        return self._loop.run_until_complete(self._loop.create_task(_awaited(awaitable), context=self._context))

    def finished(self, value: Any) -> Any:
        return self.run(value) if inspect.isawaitable(value) else value


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def _descriptors() -> set[int]:
    return {int(name) for name in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{name}")}


class Calls:
    """`bind` gives the function with its arguments. With `is_fresh`, they are new each time, and serve one call."""

    def __init__(self, bind: Callable[[], Bound], is_fresh: bool, loop: EventLoop | None) -> None:
        self._bind, self._is_fresh, self._loop = bind, is_fresh, loop
        self._pace = math.inf

    def prepared(self) -> "Calls":
        """For one call, whose inputs are made by now."""
        call = self._bind()
        return Calls(lambda: call, False, self._loop)

    def __call__(self) -> Any:
        return self.timed()[0]

    def seconds(self) -> float:
        return self.timed()[1]

    def timed(self) -> tuple[Any, float]:
        """The result of one call, and its seconds."""
        call = self._bind()
        if self._loop:
            return self._loop.run(_timed_in_loop(call))  # type: ignore[no-any-return]
        started = synchronised_clock()
        result = call()
        return result, synchronised_clock() - started

    def leaves_tasks(self) -> bool:
        """Whether a call leaves tasks that are still at work. Raises Invalid for those that have not even begun."""
        return bool(self._loop and self._loop.run(_leaves_tasks(self._bind())))

    def block(self, calls: int, clock: Callable[[], BlockClock]) -> Block:
        if not self._is_fresh:
            return self._stretch(repeat(self._bind(), calls), calls, clock)
        whole, seconds, left = clock(), 0.0, calls
        while left:
            size = max(min(left, int(_STRETCH_SECONDS / self._pace), _MOST_FRESH), 1)
            taken = self._fresh_stretch(size, clock)
            seconds, left, self._pace = seconds + taken, left - size, taken / size
        # The sampler goes by the time with the making of inputs, which may be far longer than the calls.
        return whole.stop(calls)._replace(seconds=seconds)

    def _fresh_stretch(self, size: int, clock: Callable[[], BlockClock]) -> float:
        """Its inputs are made and freed off the clock."""
        is_short = self._pace < _STRETCH_SECONDS / 10
        batch = [self._bind() for _ in range(size + is_short)]
        # Making them has pushed the function's code out of the caches, so a short one first gets an untimed call.
        self._stretch(batch[:is_short], 0, clock)
        overhead = min(self._stretch((), 0, clock).seconds for _ in range(2))
        seconds = self._stretch(batch[is_short:], size, clock).seconds
        return max(seconds - overhead, _LEAST_SHARE * seconds)

    def _stretch(self, calls: Iterable[Bound], count: int, clock: Callable[[], BlockClock]) -> Block:
        with profiling.timed(count):
            if self._loop:
                return self._loop.run(_stretch_in_loop(calls, count, clock))  # type: ignore[no-any-return]
            running = clock()
            for call in calls:
                call()
            return running.stop(count)


async def _stretch_in_loop(calls: Iterable[Bound], count: int, clock: Callable[[], BlockClock]) -> Block:
    with profiling.timed(0):  # the event loop's frames lie between this one and the other mark
        running = clock()
        for call in calls:
            await call()
        return running.stop(count)


async def _timed_in_loop(call: Bound) -> tuple[Any, float]:
    started = synchronised_clock()
    result = await call()
    return result, synchronised_clock() - started


async def _leaves_tasks(call: Bound) -> bool:
    import asyncio

    before = asyncio.all_tasks()
    await call()
    left = [task for task in asyncio.all_tasks() - before if not task.cancelling()]
    coroutines = filter(inspect.iscoroutine, (task.get_coro() for task in left))
    if any(inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED for coroutine in coroutines):
        raise Invalid("the function starts a task, whose work has not run when it returns; let it await the task")
    for _ in range(_STEPS_TO_END if left else 0):
        await asyncio.sleep(0)
    return not all(task.done() for task in left)


def first_call(call: Bound, is_coroutine_function: bool, loop: EventLoop) -> tuple[Any, float, bool]:
    """Its result, its seconds, and whether it had to be awaited. A plain function may start a loop of its own."""
    if not is_coroutine_function:
        started = time.perf_counter()
        try:
            result = call()
        except RuntimeError as error:
            if not any(f"no {state} event loop" in str(error) for state in ("running", "current")):
                raise
        else:
            seconds = synchronised_clock() - started
            if not inspect.isawaitable(result):
                return result, seconds, False
            if hasattr(result, "get_loop"):
                return loop.run(result), synchronised_clock() - started, True
            result, waited = loop.run(_timed_in_loop(lambda: result))
            return result, seconds + waited, True
    result, seconds = loop.run(_timed_in_loop(call))
    return result, seconds, True
