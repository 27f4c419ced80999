"""The warm-up and the timed blocks, on calls whose times are made up."""

import itertools
import math
import random

import pytest

from benchlib.core import settling
from benchlib.measure.timing import Block, time_blocks

CLOCK_SECONDS = 20e-6


def timed(seconds_of, min_seconds=1, min_calls=1):
    """`seconds_of` takes a call's number and the time at which it starts. Also gives the time that it all took."""
    numbers, now = itertools.count(), 0.0

    def block(calls):
        nonlocal now
        started = now
        for _ in range(calls):
            now += seconds_of(next(numbers), now)
        now += CLOCK_SECONDS
        return Block(calls, now - started, now - started, 0, started)

    return time_blocks(block, min_seconds, min_calls), now


@pytest.mark.parametrize(
    ("slow_calls", "slow", "fast"),
    [(4, 0.3, 0.003), (9, 0.3, 0.003), (4, 0.6, 0.3), (100, 0.006, 0.003), (4, 0.3, 2e-5), (1, 0.3, 2e-5)],
)
def test_a_slow_start_is_warm_up(slow_calls, slow, fast):
    timing, _ = timed(lambda number, _: slow if number < slow_calls else fast)
    assert timing.seconds == pytest.approx(fast, rel=0.02)
    assert timing.elapsed >= 1 and timing.warmup_seconds >= slow_calls * slow and not timing.caveats


def test_a_start_that_fades_is_waited_for():
    timing, _ = timed(lambda _, now: 0.003 * (1 + 9 * math.exp(-now / 0.4)))
    assert timing.seconds == pytest.approx(0.003, rel=0.1) and not timing.caveats


def test_times_that_never_settle_get_a_caveat_within_the_bound():
    timing, took = timed(lambda _, now: 0.01 * 0.5**now)
    assert timing.caveats == [settling.UNSETTLED] and took < 1.3 * (settling.MOST_MOVES + 1)


@pytest.mark.parametrize("min_seconds", [0.1, 1])
@pytest.mark.parametrize("seconds_of", [lambda number, _: 5e-5 * (number + 1), lambda _, now: 0.001 * (1 + 2 * now)])
def test_calls_that_keep_getting_slower_are_said_never_to_settle(seconds_of, min_seconds):
    timing, took = timed(seconds_of, min_seconds)
    assert timing.caveats == [settling.SLOWING] and took < 10 * min_seconds


@pytest.mark.parametrize("min_seconds", [0.05, 0.1, 1])
def test_stalls_do_not_hide_that_calls_keep_getting_slower(min_seconds):
    def stalled(draw):
        return lambda number, _: 5e-5 * (number + 1) + 0.004 * (draw.random() < (0.1 if number else 0.5))

    # A verdict takes three trials, and one that says so withholds it.
    said = [timed(stalled(random.Random(seed)), min_seconds)[0].caveats == [settling.SLOWING] for seed in range(600)]
    assert sum(any(said[first : first + 3]) for first in range(0, 600, 3)) >= 198


def test_calls_that_get_slower_and_then_settle_get_their_settled_time():
    timing, _ = timed(lambda _, now: 0.001 * min(1 + now, 2.2))
    assert timing.seconds == pytest.approx(0.0022, rel=0.01) and not timing.caveats


@pytest.mark.parametrize("slow_calls", [0, 4])
@pytest.mark.parametrize(("period", "phase"), [(2, 0), (2, 1), (10, 0), (10, 5), (50, 0), (50, 49)])
def test_periodic_stalls_stay_in_the_time(period, phase, slow_calls):
    timing, _ = timed(lambda number, _: 0.3 if number < slow_calls else 0.001 + 0.03 * (number % period == phase))
    assert timing.seconds == pytest.approx(0.001 + 0.03 / period, rel=0.05) and not timing.caveats


def test_one_early_stall_after_fast_calls_stays_in_the_time():
    timing, _ = timed(lambda number, _: 0.5 if number == 300 else 0.001)
    assert timing.seconds == pytest.approx(0.002, rel=0.03)


@pytest.mark.parametrize(("seconds", "min_seconds", "usual"), [(0.002, 1, 1.27), (0.1, 1, 1.4), (5, 1, 20), (1, 0, 4)])
def test_a_busy_machine_brings_no_caveat_and_little_more_time(seconds, min_seconds, usual):
    def busy(seed):
        """Jitter, stalls, and a neighbour that halves the speed for about a second at a time."""
        draw, factor, until = random.Random(seed), 1, 0

        def seconds_of(_, now):
            nonlocal factor, until
            if now >= until:
                factor, until = draw.choice([2 / 3, 4 / 3]), now + draw.expovariate(1)
            return seconds * factor * draw.lognormvariate(0, 0.15) + 0.05 * (draw.random() < 0.005)

        return timed(seconds_of, min_seconds, 3)

    runs = [busy(seed) for seed in range(300)]
    assert not any(timing.caveats for timing, _ in runs)
    assert sum(took for _, took in runs) / len(runs) < 1.2 * usual
