"""Timing a call that may take microseconds or minutes, and may return before its work is done."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import repeat

from benchlib.support.ranks import Group

# Long enough that reading the clock and waiting for the device do not show.
_SHORTEST_BLOCK_SECONDS, _LONGEST_BLOCK_SECONDS = 0.005, 0.02
_WARM_UP_SHARE = 0.25


@dataclass
class Timing:
    warmup_seconds: float
    calls_per_block: int
    blocks: list[float] = field(default_factory=list)
    cpu_seconds: float = 0
    # Of the blocks, with whatever the device's clock leaves out.
    elapsed: float = 0
    span: tuple[float, float] = (0, 0)

    @property
    def calls(self) -> int:
        return self.calls_per_block * len(self.blocks)

    @property
    def seconds(self) -> float:
        """Of a call: all the time over all the calls, so that no stall is hidden."""
        return sum(self.blocks) / self.calls

    @property
    def cpu_cores(self) -> float:
        return self.cpu_seconds / self.elapsed

    @property
    def series(self) -> list[float]:
        return [each / self.calls_per_block for each in self.blocks]


def time_calls(
    call: Callable[[], object],
    wait: Callable[[], object],
    group: Group,
    min_seconds: float,
    min_calls: int,
    on_device: Callable[[int], float] | None = None,
) -> Timing:
    """All ranks make the same calls, and a block lasts until the slowest has finished.

    `on_device` makes so many calls itself, and gives their time by the device's clock.
    """

    def block(calls: int) -> tuple[float, float, float]:
        wait()
        group.wait()
        worked, started = time.process_time(), time.perf_counter()
        counted = on_device(calls) if on_device else None
        for _ in repeat(None, 0 if on_device else calls):
            call()
        wait()
        seconds, cpu_seconds = zip(
            *group.gather((time.perf_counter() - started, time.process_time() - worked)), strict=True
        )
        return counted or max(seconds), max(seconds), sum(cpu_seconds)

    timing, warm_up = Timing(0, 1), _WARM_UP_SHARE * min_seconds
    block_seconds = min(max(warm_up, _SHORTEST_BLOCK_SECONDS), _LONGEST_BLOCK_SECONDS)
    while not timing.warmup_seconds or timing.warmup_seconds < warm_up:
        _, elapsed, _ = block(timing.calls_per_block)
        timing.warmup_seconds += elapsed
        timing.calls_per_block = math.ceil(timing.calls_per_block * min(block_seconds / elapsed, 10))
    started = time.perf_counter()
    while timing.calls < min_calls or timing.elapsed < min_seconds:
        seconds, elapsed, cpu_seconds = block(timing.calls_per_block)
        timing.blocks.append(seconds)
        timing.elapsed += elapsed
        timing.cpu_seconds += cpu_seconds
    timing.span = started, time.perf_counter()
    return timing
