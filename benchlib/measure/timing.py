"""Timing a call that may take microseconds or minutes, and may return before its work is done."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

from benchlib.core import settling
from benchlib.core.clock import time
from benchlib.core.turns import TURN_SECONDS, TurnCommand, TurnStatus, calls_of_a_turn, next_pace, untimed_calls
from benchlib.measure.ranks import Group
from benchlib.measure.turns import Turns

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
    cpu_seconds: float
    started: float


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
        return self.blocks[self.timed_from].started, self.blocks[-1].started + self.blocks[-1].elapsed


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
        return Block(calls, counted or max(seconds), max(seconds), sum(cpu_seconds), started)

    in_turns = time_in_turns(block, turns, min_seconds, min_calls) if turns else None
    return in_turns or time_blocks(block, min_seconds, min_calls)


def time_in_turns(block: Callable[[int], Block], turns: Turns, min_seconds: float, min_calls: int) -> Timing | None:
    """Warm up alone, and time one block in each turn. None if there are no turns after all."""
    timing = Timing()
    if not turns.begin(lambda: _warm_up(timing, block, _WARM_UP_SHARE_BEFORE_TURNS * min_seconds, TURN_SECONDS)):
        return None
    # The first turn begins the timing as a later AGAIN does. All ranks draw the same lots.
    word, lot, drift = TurnCommand.AGAIN, random.Random(0), ""
    pace = max(timing.blocks[-1].elapsed, TURN_SECONDS / _MOST_GROWTH) / timing.blocks[-1].calls
    while word != TurnCommand.END:
        if word == TurnCommand.AGAIN:
            timing.timed_from, calls, elapsed = len(timing.blocks), 0, 0.0
            warm_calls, warm_seconds = sum(block.calls for block in timing.blocks), timing.warmup_seconds
        if untimed := untimed_calls(pace):
            block(untimed)
        timing.blocks.append(last := block(calls_of_a_turn(pace, lot)))
        calls, elapsed = calls + last.calls, elapsed + last.elapsed
        told = settling.share_told(warm_calls + calls, warm_seconds + elapsed, min_seconds)
        pace = next_pace(pace, elapsed / calls)
        if (progress := min(calls / min_calls, elapsed / min_seconds if min_seconds else 1, told)) < 1:
            word = turns.wait(TurnStatus(progress))
        else:
            drift = settling.drift(timing.paces, timing.timed_from)
            word = turns.wait(TurnStatus(1, bool(drift), turns.distortion(block, pace, min_seconds)))
    timing.caveats += [drift] if drift else []
    return timing


def time_blocks(block: Callable[[int], Block], min_seconds: float, min_calls: int) -> Timing:
    """Warm up and time. Where a slow start turns out to reach into the timed blocks, it counts as warm-up."""
    timing, warm_up = Timing(), _WARM_UP_SHARE * min_seconds
    block_seconds = min(max(warm_up, _SHORTEST_BLOCK_SECONDS), _LONGEST_BLOCK_SECONDS)
    size = _warm_up(timing, block, warm_up, block_seconds)
    for moves_left in reversed(range(settling.MOST_MOVES + 1)):
        _time_on(timing, block, size, min_seconds, min_calls)
        start = settling.settled_from(timing.paces, timing.timed_from)
        drift = settling.drift(timing.paces, timing.timed_from)
        # Blocks that were sized on far slower calls are so short that the clock shows in them.
        is_outgrown = max(block.elapsed for block in timing.blocks[start:][-3:]) < block_seconds / _MOST_GROWTH
        if not (drift or (is_outgrown and min_seconds)):
            break
        if not moves_left:
            timing.caveats.append(drift or settling.UNSETTLED)
        elif is_outgrown:
            size = _warm_up(timing, block, warm_up, block_seconds)
        else:
            timing.timed_from = len(timing.blocks) if drift == settling.SLOWING else start
    return timing


def _warm_up(timing: Timing, block: Callable[[int], Block], seconds: float, block_seconds: float) -> int:
    """Gives the calls that fill a block."""
    size, elapsed = 1, 0.0
    while not elapsed or elapsed < seconds:
        timing.blocks.append(last := block(size))
        elapsed += last.elapsed
        size = math.ceil(size * min(block_seconds / last.elapsed, _MOST_GROWTH))
    timing.timed_from = len(timing.blocks)
    return size


def _time_on(timing: Timing, block: Callable[[int], Block], size: int, min_seconds: float, min_calls: int) -> None:
    calls, elapsed, warmup_seconds = timing.calls, timing.elapsed, timing.warmup_seconds
    warmup_calls = sum(block.calls for block in timing.blocks) - calls
    while (
        calls < min_calls
        or elapsed < min_seconds
        or settling.too_few_to_tell(warmup_calls + calls, warmup_seconds + elapsed, min_seconds)
    ):
        timing.blocks.append(last := block(size))
        calls, elapsed = calls + size, elapsed + last.elapsed
