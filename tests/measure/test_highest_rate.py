"""The search for the highest rate, against systems whose limit is known."""

import itertools

import pytest
from hypothesis import given, strategies

from benchlib.measure.highest_rate import Probe, highest_rate


def system(limit, stalls=(), flukes=()):
    """The attempts with these numbers miss the bound, or keep to it, whatever their rate."""
    numbers = itertools.count()

    def attempt(rate):
        number = next(numbers)
        return Probe(number in flukes or (rate <= limit and number not in stalls), (number, rate))

    return attempt


@given(strategies.floats(0.7, 2500))
def test_it_ends_within_five_percent_below_the_limit_with_an_attempt_of_its_own(limit):
    found = highest_rate(system(limit), 10)
    assert limit / 1.05 <= found.rate <= limit
    assert found.result == (len(found.tried) - 1, found.rate) and found.tried.count((found.rate, True)) == 2


@given(strategies.floats(5, 100), strategies.integers(0, 10))
def test_one_stall_does_not_pull_the_answer_far_down(limit, stall):
    assert limit / 1.05**2 <= highest_rate(system(limit, stalls=[stall]), 10).rate <= limit


@given(strategies.floats(10, 100), strategies.integers(0, 5))
def test_a_rate_that_held_by_luck_is_not_the_answer(limit, fluke):
    assert limit / 1.5 <= highest_rate(system(limit, flukes=[fluke]), 10).rate <= limit


@pytest.mark.parametrize(("limit", "reason"), [(0.6, "missed at every rate"), (2600, "held at every rate")])
def test_a_limit_out_of_reach_gives_a_reason_and_no_rate(limit, reason):
    found = highest_rate(system(limit), 10)
    assert found.rate is None and reason in found.why_not
