"""Timing a call that may take microseconds or minutes, and may return before its work is done."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import repeat

from benchlib.support.ranks import Group

# Long enough that reading the clock and waiting for the device do not show.
_BLOCK_SECONDS = 0.02
_WARM_UP_SHARE = 0.25


@dataclass
class Timing:
    warmup_seconds: float
    calls_per_block: int
    blocks: list[float] = field(default_factory=list)
    cpu_seconds: float = 0

    @property
    def calls(self) -> int:
        return self.calls_per_block * len(self.blocks)

    @property
    def seconds(self) -> float:
        """Of a call: all the time over all the calls, so that no stall is hidden."""
        return sum(self.blocks) / self.calls

    @property
    def cpu_cores(self) -> float:
        return self.cpu_seconds / sum(self.blocks)

    @property
    def series(self) -> list[float]:
        return [each / self.calls_per_block for each in self.blocks]


def time_calls(
    call: Callable[[], object], wait: Callable[[], object], group: Group, min_seconds: float, min_calls: int
) -> Timing:
    """All ranks make the same calls, and a block lasts until the slowest has finished."""

    def block(calls: int) -> tuple[float, float]:
        wait()
        group.wait()
        worked, started = time.process_time(), time.perf_counter()
        for _ in repeat(None, calls):
            call()
        wait()
        seconds, cpu_seconds = zip(
            *group.gather((time.perf_counter() - started, time.process_time() - worked)), strict=True
        )
        return max(seconds), sum(cpu_seconds)

    timing = Timing(0, 1)
    while not timing.warmup_seconds or timing.warmup_seconds < _WARM_UP_SHARE * min_seconds:
        seconds, _ = block(timing.calls_per_block)
        timing.warmup_seconds += seconds
        timing.calls_per_block = math.ceil(timing.calls_per_block * min(_BLOCK_SECONDS / seconds, 10))
    while timing.calls < min_calls or sum(timing.blocks) < min_seconds:
        seconds, cpu_seconds = block(timing.calls_per_block)
        timing.blocks.append(seconds)
        timing.cpu_seconds += cpu_seconds
    return timing
