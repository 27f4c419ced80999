"""How often benchlib's summary is wrong, on simulated timings: `python -m benchmarks.error_rates`."""

import math
import random
from collections.abc import Callable
from itertools import product
from statistics import fmean
from typing import NamedTuple

from benchlib.core.comparisons import Comparison
from benchlib.core.contracts import Metric
from benchlib.plan.rounds import shuffled_order
from benchlib.results.measured import Measured
from benchlib.results.summary import summarise
from benchmarks.simulation import drawn_record

NOISES = (0.03, 0.1)
REPEATS = 5
# The machine's slowdown, in logs, when a given share of the run has passed.
DRIFTS: dict[str, Callable[[float], float]] = {
    "none": lambda passed: 0.0,
    "10% ramp": lambda passed: 0.1 * passed,
    "10% step": lambda passed: 0.1 * (passed > 0.5),
}


class Rates(NamedTuple):
    winner: float  # share of specs with any verdict of faster or slower
    ratio_coverage: float  # share of specs in which every ratio's interval holds the truth
    value_coverage: float  # share of values whose interval holds the truth


def simulate(
    specs: int, rivals: int, drift: str, true_ratio: float = 1.0, tolerance: float = 0.02, noise: float = NOISES[0]
) -> Rates:
    """Trials in benchlib's order, through benchlib's summary. All but the baseline take `true_ratio` as long."""
    rng = random.Random(f"{specs} {rivals} {drift}")
    slowdown = [DRIFTS[drift]((slot + 0.5) / (rivals * REPEATS)) for slot in range(rivals * REPEATS)]
    truths = [math.exp(fmean(slowdown)) * (true_ratio if rival else 1) for rival in range(rivals)]
    winners, ratios_covered, values_covered = [], [], []
    for spec in range(specs):
        measured = [Measured(str(rival), {"rival": str(rival)}, {}, []) for rival in range(rivals)]
        slots = iter(slowdown)
        for repeat in range(1, REPEATS + 1):
            for rival in shuffled_order(rivals, str(spec), repeat):
                seconds = (true_ratio if rival else 1) * math.exp(next(slots) + rng.gauss(0, noise))
                measured[rival].records.append(drawn_record(repeat, seconds))
        rows = summarise(measured, Metric("seconds", "lower"), Comparison("rival", "0", tolerance)).rows
        winners.append(any(row.verdict in ("faster", "slower") for row in rows))
        ratios_covered.append(all(row.ratio.low <= true_ratio <= row.ratio.high for row in rows[1:]))
        values_covered += [row.value.low <= truth <= row.value.high for row, truth in zip(rows, truths, strict=True)]
    return Rates(fmean(winners), fmean(ratios_covered), fmean(values_covered))


if __name__ == "__main__":
    print("| noise | drift | configurations | false winner | with no tolerance | all ratios covered | value covered |")
    print("|---|---|---|---|---|---|---|")
    for level, name, count in product(NOISES, DRIFTS, (2, 20)):
        rates, strict = (simulate(10_000, count, name, tolerance=each, noise=level) for each in (0.02, 0))
        cells = (rates.winner, strict.winner, rates.ratio_coverage, rates.value_coverage)
        print(f"| {level:.0%} | {name} | {count} | {' | '.join(f'{cell:.1%}' for cell in cells)} |", flush=True)
