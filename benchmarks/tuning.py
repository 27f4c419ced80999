"""How near a search ends to the best, and whether its gain is biased.

python -m benchmarks.tuning           planted surfaces
python -m benchmarks.tuning --real    a loader's whole grid against its search
"""

import math
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import benchlib
from benchlib.core import stats
from benchmarks.simulation import grid_of, simulate, trials_of

Surface = Callable[[dict[str, str]], float]
AXES = {"workers": [0, 1, 2, 4, 8, 16], "batch": [8, 16, 32, 64, 128, 256], "format": ["files", "tar", "table"]}
PLANTED = f"""
kind: command
command: ["true", "{{workers}}", "{{batch}}", "{{format}}"]
matrix: {AXES}
repeats: 5
tune: {{axes: [workers, batch, format]}}
"""
REAL = """
kind: loader
dataset: {name: random, samples: 768, size: 160}
image_size: 128
matrix:
  workers: [0, 1, 2, 4]
  batch_size: [1, 8, 64, 384]
repeats: 3
"""


class Outcome(NamedTuple):
    near_best: float  # share of runs whose winner is truly within 5% of the best
    share_of_grid: float  # the most trials of any run, over those of the grid
    bias: stats.Estimate  # reported gain over true gain
    coverage: float


def places(labels: dict[str, str]) -> list[float]:
    return [[*map(str, values)].index(labels[axis]) / (len(values) - 1) for axis, values in AXES.items()]


def bowl(luck: random.Random) -> Surface:
    """A tilted bowl whose bottom lies anywhere, on a step for each format."""
    x0, y0, tilt, steps = luck.random(), luck.random(), luck.uniform(-1, 1), [luck.uniform(0, 0.4) for _ in range(3)]

    def seconds(labels: dict[str, str]) -> float:
        x, y, z = places(labels)
        return math.exp(2 * (x - x0) ** 2 + (y - y0) ** 2 + tilt * (x - x0) * (y - y0) + steps[round(2 * z)])

    return seconds


def loader_like(luck: random.Random) -> Surface:
    """Workers help up to the cores and cost after that; small batches cost calls, and large ones the first wait."""
    cores, costs = luck.choice([2, 4, 8]), [luck.uniform(1, 2) for _ in range(3)]
    per_call, per_item = luck.uniform(1, 8), luck.uniform(0.0005, 0.004)

    def seconds(labels: dict[str, str]) -> float:
        workers, batch = int(labels["workers"]), int(labels["batch"])
        work = costs[AXES["format"].index(labels["format"])] / min(workers or 0.8, cores) + 0.015 * workers
        return work * (1 + per_call / batch + per_item * batch)

    return seconds


def rugged(luck: random.Random) -> Surface:
    """The bowl, with a quirk of 5% in each cell that its neighbours do not betray."""
    smooth, seed = bowl(luck), luck.random()
    return lambda labels: smooth(labels) * math.exp(random.Random(f"{seed} {places(labels)}").gauss(0, 0.05))


SURFACES = {"bowl": bowl, "loader-like": loader_like, "rugged": rugged}


def tune_planted(name: str, noise: float, runs: int) -> Outcome:
    grid = grid_of(PLANTED)
    near, trials, errors, covered = zip(*(_one_run(grid, name, noise, seed) for seed in range(runs)), strict=True)
    return Outcome(fmean(near), max(trials) / (len(grid) * grid[0].spec.repeats), stats.typical(errors), fmean(covered))


def _one_run(grid: list, name: str, noise: float, seed: int) -> tuple[bool, int, float, bool]:
    luck = random.Random(f"{name} {noise} {seed}")
    truth = SURFACES[name](luck)
    spec_plan, summary = simulate(grid, seed, lambda labels: truth(labels) * math.exp(luck.gauss(0, noise)))
    default, tuned = (truth(entry.configuration.choice) for entry in spec_plan.entries)
    best, gain = min(truth(entry.configuration.labels) for entry in grid), summary.rows[1].ratio
    is_covered = gain.low <= tuned / default <= gain.high
    return tuned <= 1.05 * best, trials_of(spec_plan), gain.value / (tuned / default), is_covered


def tune_real(folder: Path) -> None:
    def run(name: str, text: str) -> benchlib.Results:
        (folder / f"{name}.yaml").write_text(text)
        return benchlib.load(folder / f"{name}.yaml").run(folder, quiet=True)

    def cell(results: benchlib.Results) -> dict[str, int]:
        rates = results.summary.query("metric == 'samples_per_s'")
        rates = rates.query("tuning == 'tuned'") if "tuning" in rates else rates
        return {axis: int(rates.loc[rates.value.idxmax(), axis]) for axis in ("workers", "batch_size")}

    whole, tuned = run("grid", REAL), run("tuned", REAL + "tune: {axes: [workers, batch_size]}")
    print(whole.answer, tuned.answer, sep="\n\n")
    print(f"\nOf {len(whole.trials)} trials, the grid's best is {cell(whole)}; the search found {cell(tuned)}.")
    if cell(whole) != cell(tuned):  # the grid's best is a lucky maximum, so both are measured afresh
        cells = [cell(whole) | {"seed": 0}, cell(tuned) | {"seed": 1}]
        duel = f"{REAL.partition('matrix')[0]}include: {cells}\nrepeats: 8\n"
        print(run("duel", duel).answer)


if __name__ == "__main__":
    if "--real" in sys.argv:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(tune_real(Path(scratch)))
    print("| surface | noise | within 5% of the best | of the grid's trials | reported ÷ true gain | gain covered |")
    print("|---|---|---|---|---|---|")
    for surface in SURFACES:
        for level in (0.03, 0.1):
            near, share, bias, coverage = tune_planted(surface, level, 300)
            ratio = f"{bias.value:.3f} ({bias.low:.3f} to {bias.high:.3f})"
            print(f"| {surface} | {level:.0%} | {near:.0%} | {share:.0%} | {ratio} | {coverage:.0%} |", flush=True)
