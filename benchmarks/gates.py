"""How often a gate with 2% tolerance trips, is undecided or passes, on identical code and on a regression of 10%.

python -m benchmarks.gates           simulated timings
python -m benchmarks.gates --real    processes that sleep, with the machine's noise on top of the planted one
"""

import math
import random
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchlib.plan.planner import make_plan
from benchlib.results.gates import gate_failure, gate_undecided
from benchlib.results.tables import write_tables
from benchlib.run.round import run_round
from benchlib.spec.load import load_specs
from benchlib.store.files import write_text
from benchlib.store.manifests import Manifest, read_manifest
from benchlib.store.paths import Store
from benchlib.workflow.staging import round_order, table_order
from benchmarks.simulation import grid_of, simulate

PRECISION = 0.035
# The noise, and the precision goal.
CASES = [(0.03, None), (0.1, None), (0.1, PRECISION)]
SLEEPER = """
import math, random, sys, time
side, slowdown, noise = sys.argv[1:]
started = time.perf_counter()
time.sleep(0.02 * (float(slowdown) if side == "new" else 1) * math.exp(random.gauss(0, float(noise))))
print('{"work_seconds": %r}' % (time.perf_counter() - started))
"""


class Rates(NamedTuple):
    """Shares of the runs, and their mean number of rounds."""

    tripped: float
    undecided: float
    rounds: float

    def __str__(self) -> str:
        return f"{self.tripped:.1%} / {self.undecided:.1%} / {abs(1 - self.tripped - self.undecided):.1%}"


def spec_text(noise: float, precision: float | None, slowdown: float) -> str:
    goal = f", precision: {precision}" if precision else ""
    return f"""
kind: command
command: [{sys.executable}, -S, sleeper.py, "{{side}}", "{slowdown}", "{noise}"]
matrix: {{side: [old, new]}}
compare: {{axis: side, fail_if: slower, tolerance: 0.02{goal}}}
"""


def simulated(noise: float, precision: float | None, slowdown: float, runs: int) -> Rates:
    grid, luck = grid_of(spec_text(noise, precision, slowdown)), random.Random(f"{noise} {slowdown}")

    def draw(labels: dict[str, str]) -> float:
        return (slowdown if labels["side"] == "new" else 1) * math.exp(luck.gauss(0, noise))

    outcomes = [simulate(grid, seed, draw) for seed in range(runs)]
    spec = grid[0].spec
    tripped = fmean(bool(gate_failure(summary, "seconds", spec.comparison)) for _, summary in outcomes)
    undecided = fmean(bool(gate_undecided(summary, spec.headline, spec.comparison)) for _, summary in outcomes)
    return Rates(tripped, undecided, fmean(len(spec_plan.entries[0].trials) for spec_plan, _ in outcomes))


def real(noise: float, precision: float | None, slowdown: float, runs: int) -> Rates:
    manifests = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "sleeper.py").write_text(SLEEPER)
            metric = "metric: {name: work_seconds, better: lower}"
            Path(folder, "gate.yaml").write_text(spec_text(noise, precision, slowdown) + metric)
            manifests.append(_run_jobs(Path(folder, "gate.yaml"), Store(Path(folder))))
    assert not any(each.failed for each in manifests)
    outcomes = [(bool(manifest.gate), bool(manifest.gate_undecided), manifest.repeats) for manifest in manifests]
    return Rates(*map(fmean, zip(*outcomes, strict=True)))


def _run_jobs(path: Path, store: Store) -> Manifest:
    """The jobs' own code, one after the other: starting Snakemake for each of these runs would take hours."""
    write_text(store.progress, "")
    while (plan := make_plan(load_specs([path]), store)).rounds:
        for each in plan.rounds:
            run_round(round_order(each), store)
    write_tables(table_order(plan.by_spec["gate"]), store)
    return read_manifest(store, "gate")


if __name__ == "__main__":
    rates, count = (real, 20) if "--real" in sys.argv else (simulated, 2000)
    print(f"| noise | precision | rounds | 10% slower | identical | (trips / undecided / passes, of {count} runs)")
    for level, goal in CASES:
        slower, identical = (rates(level, goal, factor, count) for factor in (1.1, 1))
        print(f"| {level:.0%} | {goal or 'none'} | {slower.rounds:.0f} | {slower} | {identical} |", flush=True)
