"""The sampler, which times calls that may take microseconds or minutes, and may return before their work is done."""

import math
import os
import random
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import count, repeat
from typing import NamedTuple

from benchlib.core import settling
from benchlib.core.clock import time
from benchlib.core.turns import TurnStatus
from benchlib.devices.cpu import usage
from benchlib.measure import profiling
from benchlib.measure.ranks import Group
from benchlib.measure.turns import Activity, CoreWait, Turns

# Long enough that reading the clock and waiting for the device do not show.
_SHORTEST_BLOCK_SECONDS, _LONGEST_BLOCK_SECONDS = 0.005, 0.02
_WARM_UP_SHARE = 0.25
# Less will do, since the machine's own warming then falls on all rivals alike.
_WARM_UP_SHARE_BEFORE_TURNS = 0.1
_MOST_GROWTH = 10


class Block(NamedTuple):
    calls: int
    seconds: float
    # With whatever the device's clock leaves out.
    elapsed: float
    cpu_seconds: float = 0
    started: float = 0
    # The wait for a core that has been taken out of `elapsed`.
    queued: float = 0


@dataclass
class Timing:
    # Those of the warm-up come first.
    blocks: list[Block] = field(default_factory=list)
    timed_from: int = 0
    caveats: list[str] = field(default_factory=list)

    @property
    def timed(self) -> list[Block]:
        return self.blocks[self.timed_from :]

    @property
    def warmup_seconds(self) -> float:
        return sum(block.elapsed for block in self.blocks[: self.timed_from])

    @property
    def calls(self) -> int:
        return sum(block.calls for block in self.timed)

    @property
    def elapsed(self) -> float:
        return sum(block.elapsed for block in self.timed)

    @property
    def seconds(self) -> float:
        """Of a call: all the time over all the calls, so that no stall is hidden."""
        return sum(block.seconds for block in self.timed) / self.calls

    @property
    def cpu_cores(self) -> float:
        return sum(block.cpu_seconds for block in self.timed) / self.elapsed

    @property
    def paces(self) -> list[float]:
        """The seconds of a call in each block."""
        return [block.seconds / block.calls for block in self.blocks]

    @property
    def series(self) -> list[float]:
        return self.paces[self.timed_from :]

    @property
    def span(self) -> tuple[float, float]:
        last = self.blocks[-1]
        return self.blocks[self.timed_from].started, last.started + last.elapsed + last.queued


class Sampler:
    """Warms up, takes turns, waits out a slow start, and stops. Its user makes the calls:

    for calls in sampler:
        sampler.add(time_so_many(calls))

    `make_untimed` makes so many calls that count for nothing. With `pass_calls`, the timed calls are whole passes of
    so many, each call is a block, and the user has added those of a warm-up already.
    """

    def __init__(
        self,
        min_seconds: float,
        min_calls: int = 1,
        turns: Turns | None = None,
        make_untimed: Callable[[int], object] = int,
        pass_calls: int = 0,
    ) -> None:
        self._min_seconds, self._min_calls, self._pass_calls = min_seconds, min_calls, pass_calls
        self._turns, self._make_untimed = turns, make_untimed
        self.timing = Timing()
        # Running sums: of all blocks, and of those of the warm-up.
        self._calls, self._elapsed, self._warm_calls, self._warm_elapsed = 0, 0.0, 0, 0.0
        # The seconds of a call, by which blocks are sized. All ranks draw the same lots.
        self._pace, self._lot = 0.0, random.Random(0)

    def add(self, block: Block) -> None:
        self.timing.blocks.append(block)
        self._calls, self._elapsed = self._calls + block.calls, self._elapsed + block.elapsed

    @property
    def timed_calls(self) -> int:
        """It falls to 0 when the timing begins, or begins again."""
        return self._calls - self._warm_calls

    def __iter__(self) -> Iterator[int]:
        timing, size, recording = self.timing, self._pass_calls, profiling.claim()
        if self._turns:
            before = Activity.now()
            yield from self._warm_up(_WARM_UP_SHARE_BEFORE_TURNS)
            # A single call's time is a latency, and keeps its wait for a core.
            if not self._turns.begin(before, not self._pass_calls, recording.start):
                self._turns = None
        if not (self._turns or self._pass_calls):
            size = yield from self._warm_up(_WARM_UP_SHARE)
        self._time_from(len(timing.blocks))
        if profiling.is_wanted():
            yield from self._profiled(recording, size)
            return
        for moves_left in count(settling.MOST_MOVES, -1):
            while self._progress() < 1:
                yield self._next_turn(self._turns) if self._turns else size
            drift, is_rest_usable = settling.drift(timing.paces, timing.timed_from), False
            if self._turns:  # all rivals begin again, or none
                self._update_pace()
                if self._turns.finish(bool(drift), self._make_untimed, self._pace, self._min_seconds):
                    break
            else:
                settled = settling.settled_from(timing.paces, timing.timed_from)
                is_outgrown = self._is_outgrown(timing.blocks[settled:][-3:])
                drift = drift or (settling.UNSETTLED if is_outgrown else "")
                if not (drift and moves_left):
                    break
                if is_outgrown:
                    size = yield from self._warm_up(_WARM_UP_SHARE)
                is_rest_usable = drift == settling.UNSETTLED and not (is_outgrown or self._pass_calls)
            self._time_from(settled if is_rest_usable else len(timing.blocks))
        timing.caveats += [drift] if drift else []

    def _profiled(self, recording: profiling.Recording, size: int) -> Iterator[int]:
        """One stretch, with no look for drift or distortion, which the profiler's own delays would set off."""
        recording.start(not (usage.descendants(os.getpid()) or usage.cpu_of_ended_children()))
        try:
            while self._progress() < 1:
                yield self._next_turn(self._turns) if self._turns else size
        finally:  # a script may end sooner
            recording.stop(self.timing.seconds if self.timed_calls else 0)
        if self._turns:
            self._turns.wait(TurnStatus(1))

    def _block_seconds(self, warm_up_share: float) -> float:
        return min(max(warm_up_share * self._min_seconds, _SHORTEST_BLOCK_SECONDS), _LONGEST_BLOCK_SECONDS)

    def _warm_up(self, share: float) -> Generator[int, None, int]:
        """For that share of `min_seconds`. Returns the calls that fill a block."""
        size, started, block_seconds = 1, self._elapsed, self._block_seconds(share)
        while self._elapsed == started or self._elapsed - started < share * self._min_seconds:
            before = self._elapsed
            yield size
            elapsed = max(self._elapsed - before, block_seconds / _MOST_GROWTH)
            self._pace, size = elapsed / size, math.ceil(size * block_seconds / elapsed)
        return size

    def _is_outgrown(self, blocks: list[Block]) -> bool:
        """Blocks that were sized on far slower calls are so short that the clock shows in them."""
        is_short = max(block.elapsed for block in blocks) < self._block_seconds(_WARM_UP_SHARE) / _MOST_GROWTH
        return bool(is_short and self._min_seconds and not self._pass_calls)

    def _time_from(self, place: int) -> None:
        self.timing.timed_from = place
        self._warm_calls = self._calls - self.timing.calls
        self._warm_elapsed = self._elapsed - self.timing.elapsed

    def _share_done(self) -> float:
        timed = (self._elapsed - self._warm_elapsed) / self._min_seconds if self._min_seconds else 1
        told = settling.share_told(self._calls, self._elapsed, self._min_seconds)
        return min(self.timed_calls / self._min_calls, timed, told, 1)

    def _progress(self) -> float:
        if not (share := self._share_done()) or not self._pass_calls:
            return share
        likely_passes = math.ceil(self.timed_calls / share / self._pass_calls)
        return self.timed_calls / (likely_passes * self._pass_calls)

    def _update_pace(self) -> None:
        """Cheap calls may be a burst, so a turn at most doubles."""
        self._pace = max((self._elapsed - self._warm_elapsed) / self.timed_calls, self._pace / 2)

    def _next_turn(self, turns: Turns) -> int:
        if self.timed_calls:
            self._update_pace()
            turns.wait(TurnStatus(self._progress()))
        if untimed := turns.rules.untimed_calls(self._pace):
            self._make_untimed(untimed)
        calls = turns.rules.timed_calls(self._pace, self._lot)
        is_last_pass = self._pass_calls and self._share_done() >= 1
        return min(calls, -self.timed_calls % self._pass_calls) if is_last_pass else calls


def time_blocks(
    block: Callable[[int], Block], min_seconds: float, min_calls: int, turns: Turns | None = None
) -> Timing:
    sampler = Sampler(min_seconds, min_calls, turns, block)
    for calls in sampler:
        sampler.add(block(calls))
    return sampler.timing


class BlockClock:
    """It runs from when it is made. `wait` returns once the device has finished."""

    def __init__(self, wait: Callable[[], object], group: Group, turns: Turns | None) -> None:
        self._wait, self._group = wait, group
        wait()
        group.wait()
        self._core_wait = CoreWait() if turns and turns.rules.is_serial else None
        # The process's own clock moves only in ticks while it has a limit or a timer on its CPU time.
        self._cpu_clock = time.thread_time if self._core_wait else time.process_time
        self._worked, self._started = self._cpu_clock(), time.perf_counter()

    def stop(self, calls: int, counted: float | None = None) -> Block:
        """`counted` is their time by the device's clock."""
        self._wait()
        times = self._group.gather((time.perf_counter() - self._started, self._cpu_clock() - self._worked))
        elapsed, cpu_seconds = max(seconds for seconds, _ in times), sum(cpu for _, cpu in times)
        queued = self._core_wait.within(elapsed - cpu_seconds) if self._core_wait else 0
        own_share = 1 - queued / elapsed
        return Block(calls, (counted or elapsed) * own_share, elapsed * own_share, cpu_seconds, self._started, queued)


def time_calls(
    call: Callable[[], object],
    wait: Callable[[], object],
    group: Group,
    min_seconds: float,
    min_calls: int,
    on_device: Callable[[int], float] | None = None,
    turns: Turns | None = None,
) -> Timing:
    """All ranks make the same calls, and a block lasts until the slowest has finished.

    `on_device` makes so many calls itself, and gives their time by the device's clock.
    """

    def block(calls: int) -> Block:
        clock = BlockClock(wait, group, turns)
        with nullcontext() if on_device else profiling.timed(calls):
            counted = on_device(calls) if on_device else None
            for _ in repeat(None, 0 if on_device else calls):
                call()
        return clock.stop(calls, counted)

    return time_blocks(block, min_seconds, min_calls, turns)
