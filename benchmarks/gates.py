"""How often a gate with 2% tolerance trips, is undecided or passes: `python -m benchmarks.gates`.

It simulates identical code and a regression of 10%, in trials of a second, through benchlib's own stopping rule.
"""

import math
import random
from statistics import fmean
from typing import NamedTuple

from benchlib.results.gates import gate_failure, gate_undecided
from benchmarks.simulation import grid_of, simulate

NOISES, RUNS, TRIAL_SECONDS = (0.03, 0.1, 0.2), 100, 1
SPEC = """
kind: command
command: [echo, "{side}"]
matrix: {side: [old, new]}
compare: {axis: side, fail_if: slower}
"""


class Rates(NamedTuple):
    """Shares of the runs, and their mean number of rounds."""

    tripped: float
    undecided: float
    rounds: float

    def __str__(self) -> str:
        return f"{self.tripped:.1%} / {self.undecided:.1%} / {abs(1 - self.tripped - self.undecided):.1%}"


def simulated(noise: float, slowdown: float, runs: int = RUNS) -> Rates:
    grid, luck = grid_of(SPEC), random.Random(f"{noise} {slowdown}")

    def draw(labels: dict[str, str]) -> float:
        return TRIAL_SECONDS * (slowdown if labels["side"] == "new" else 1) * math.exp(luck.gauss(0, noise))

    outcomes = [simulate(grid, seed, draw) for seed in range(runs)]
    spec = grid[0].spec
    tripped = fmean(bool(gate_failure(summary, "seconds", spec.comparison)) for _, summary in outcomes)
    undecided = fmean(bool(gate_undecided(summary, spec.headline, spec.comparison)) for _, summary in outcomes)
    return Rates(tripped, undecided, fmean(len(spec_plan.entries[0].trials) for spec_plan, _ in outcomes))


if __name__ == "__main__":
    print(f"| noise | 10% slower | rounds | identical | rounds | (trips / undecided / passes, of {RUNS} runs)")
    for noise in NOISES:
        found = (simulated(noise, factor) for factor in (1.1, 1))
        print(f"| {noise:.0%} | {' | '.join(f'{rates} | {rates.rounds:.0f}' for rates in found)} |", flush=True)
