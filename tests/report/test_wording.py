import pytest

from benchlib.core.stats import Estimate
from benchlib.report.wording import ratio_words


@pytest.mark.parametrize(
    ("ratio", "verdict", "better", "words"),
    [
        ((1 / 18, 1 / 26.2, 1 / 12.9), "faster", "lower", "18× as fast as old (12× to 27×)"),
        ((18, 12.9, 26.2), "faster", "higher", "18× as fast as old (12× to 27×)"),
        ((3.08, 2.79, 3.41), "slower", "lower", "3.1× as slow as old (2.7× to 3.5×)"),
        ((1.12, 1.099, 1.141), "slower", "lower", "12% slower than old (9% to 15%)"),
        ((0.8, 1 / 1.3, 1 / 1.2), "slower", "higher", "25% slower than old (20% to 30%)"),
        ((1.05, 1.0466, 1.0531), "slower", "lower", "5.0% slower than old (4.6% to 5.4%)"),
        ((1.9, 1.6, 2.3), "slower", "lower", "90% slower than old (60% to 130%)"),
        ((0.8, 0.75, 0.85), "faster", None, "20% lower than old (15% to 25%)"),
        ((4, 4, 4), "slower", None, "4.0× as high as old"),
        ((1.0, 0.99, 1.02), "equivalent", "lower", "the same as old within ±2%"),
        ((1.0, 1 / 1.0291, 1.01), "inconclusive", "lower", "within ±3% of old"),
        ((1.03, 1.0109, 1.0501), "inconclusive", "lower", "between 1% and 5.1% slower than old"),
        ((1.03, 1.0109, 1.0501), "inconclusive", "higher", "between 1% and 5.1% faster than old"),
        ((0.97, 1 / 1.0501, 1 / 1.0109), "inconclusive", "lower", "between 1% and 5.1% faster than old"),
        ((1.4, 1 / 1.201, 2.41), "inconclusive", "lower", "between 21% faster and 2.5× as slow as old"),
        ((1e300, 1e299, 1e301), "slower", "lower", "1e+300× as slow as old (1e+299× to 1e+301×)"),
        ((12, 1.069, 140.2), "slower", "lower", "12× as slow as old (1.06× to 141×)"),
        ((0.01, 0.01, 0.01), "inconclusive", "lower", "100× as fast as old"),
        ((1.4, None, None), "inconclusive", "lower", "about 40% slower than old (no interval)"),
    ],
)
def test_a_ratio_is_worded_with_its_interval_rounded_outwards(ratio, verdict, better, words):
    assert ratio_words(Estimate(*ratio), verdict, better, "old") == words
