"""The statistics against SciPy, and against simulations whose truth is known."""

import numpy as np
import pytest
from scipy import stats as scipy_stats

from benchlib.core import stats
from benchlib.plan.rounds import shuffled_order
from benchmarks.error_rates import DRIFTS, simulate
from benchmarks.stopping_coverage import coverage

A, B = [10.0, 11.0, 12.5, 9.5, 10.2], [20.0, 23.0, 24.0, 21.5, 19.0]


def test_intervals_agree_with_scipy():
    a, b = np.log(A), np.log(B)
    assert stats.typical(A).value == pytest.approx(scipy_stats.gmean(A))
    for ours, theirs in [
        (stats.typical(A), scipy_stats.ttest_1samp(a, 0).confidence_interval(0.95)),
        (stats.paired_ratio(A, B, 0.01), scipy_stats.ttest_rel(a, b).confidence_interval(0.99)),
        (stats.unpaired_ratio(A, B[:3], 0.05), scipy_stats.ttest_ind(a, b[:3], equal_var=False).confidence_interval()),
    ]:
        assert ours[1:] == pytest.approx(np.exp(theirs))


def test_equal_values_and_single_values():
    assert stats.unpaired_ratio([2, 2, 2], [1, 1], 0.05) == pytest.approx((2, 2, 2))
    assert stats.typical([3.0]) == (pytest.approx(3), None, None)


@pytest.mark.parametrize(
    ("low", "high", "higher_is_better", "lower_is_better"),
    [
        (1.03, 1.2, "faster", "slower"),
        (0.5, 0.97, "slower", "faster"),
        (0.99, 1.015, "equivalent", "equivalent"),
        (1.01, 1.2, "inconclusive", "inconclusive"),
        (0.9, 1.1, "inconclusive", "inconclusive"),
    ],
)
def test_a_verdict_needs_the_whole_interval(low, high, higher_is_better, lower_is_better):
    ratio = stats.Estimate((low * high) ** 0.5, low, high)
    assert stats.verdict(ratio, "higher", 0.02) == higher_is_better
    assert stats.verdict(ratio, "lower", 0.02) == lower_is_better


@pytest.mark.parametrize("drift", DRIFTS)
@pytest.mark.parametrize(("rivals", "specs"), [(2, 4000), pytest.param(10, 1000, marks=pytest.mark.slow)])
def test_identical_configurations_seldom_get_a_winner(drift, rivals, specs):
    rates = simulate(specs, rivals, drift)
    assert rates.winner <= 0.05
    assert rates.ratio_coverage >= 0.94
    assert rates.value_coverage >= 0.94


@pytest.mark.parametrize("drift", DRIFTS)
def test_a_real_difference_is_found_and_covered(drift):
    rates = simulate(2000, 2, drift, true_ratio=1.3)
    assert rates.winner >= 0.95
    assert rates.ratio_coverage >= 0.94


def test_orders_are_seeded_shuffles_in_which_nobody_always_goes_first():
    orders = [shuffled_order(6, "seed", repeat) for repeat in range(1, 7)]
    assert all(sorted(order) == list(range(6)) for order in orders)
    assert len(set(map(tuple, orders))) == 6
    assert orders[0] == shuffled_order(6, "seed", 1) != shuffled_order(6, "other", 1)
    assert all(shuffled_order(2, str(seed), 1) != shuffled_order(2, str(seed), 2) for seed in range(50))


@pytest.mark.parametrize("rivals", [2, 20])
def test_intervals_hold_for_one_who_carries_on_until_a_verdict_appears(rivals, monkeypatch):
    held, rounds = coverage(rivals, 100, "none", specs=2000)
    assert held >= 0.95 and rounds < 50
    monkeypatch.setattr(stats, "critical_value", lambda freedom, alpha, _: scipy_stats.t.isf(alpha / 2, freedom))
    assert coverage(rivals, 100, "none", specs=2000)[0] < 0.9
