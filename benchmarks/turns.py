"""Identical rivals in turns and whole, side by side in one run: `python -m benchmarks.turns [--neighbours] [CASE…]`."""

import sys
from contextlib import nullcontext
from itertools import count

import numpy as np
from scipy import stats as distributions

from benchlib.core import stats
from benchmarks.rivals import KERNEL, between, bursty_neighbours, run

ROUNDS = 12
_LOADER = {"kind": "loader", "dataset": "digits", "epochs": 8}
# Each with its headline.
CASES = {
    "kernel": (KERNEL | {"operator": "operators.py:old", "threads": 1}, "tflops"),
    "kernel-2-threads": (KERNEL | {"operator": "operators.py:old", "threads": 2}, "tflops"),
    "function": ({"kind": "function", "function": "functions.py:old"}, "seconds_per_call"),
    "step": ({"kind": "step", "model": "paradnn-fc", "batch_size": 32, "threads": 1}, "seconds_per_batch"),
    "loader": (_LOADER, "samples_per_s"),
    "loader-2-workers": (_LOADER | {"workers": 2}, "samples_per_s"),
    "command": ({"kind": "command", "command": ["sh", "-c", "gzip -6 < numbers.txt > /dev/null"]}, "seconds"),
}


def rounds_for_one_percent(spread: float) -> int:
    return next(n for n in count(3) if distributions.t.ppf(0.975, n - 1) * spread / n**0.5 <= 0.01)


def main(cases: list[str]) -> None:
    # The timeout tells the rivals apart, and changes nothing that they do.
    rivals = between("timeout", 600, 601, turns=[True, False]) | {"repeats": ROUNDS}
    ran = run(**{case: CASES[case][0] | rivals for case in cases})
    for case in cases:
        trials, metric, spreads, values = ran.trials[case], CASES[case][1], {}, {}
        for turns, side in trials.groupby("turns"):
            logs = np.log(side.pivot(index="repeat", columns="timeout", values=metric))
            spreads[turns], values[turns] = (logs[601] - logs[600]).std(), list(np.exp(logs.mean(axis=1)))
        value = stats.paired_ratio(values[True], values[False], stats.ALPHA)
        memory = trials.groupby("turns")["peak_memory_bytes"].median()
        print(
            f"{case}: spread {spreads[True]:.4f} in turns and {spreads[False]:.4f} whole, "
            f"a ratio of {spreads[True] / spreads[False]:.2f}; "
            f"rounds to ±1%: {rounds_for_one_percent(spreads[True])} and {rounds_for_one_percent(spreads[False])}; "
            f"{metric} in turns ÷ whole {value.value:.3f} ({value.low:.3f} to {value.high:.3f}); "
            f"memory {memory[True] / memory[False]:.3f}; {(trials.timing == 'in turns').sum()} trials took turns"
        )


if __name__ == "__main__":
    with bursty_neighbours() if "--neighbours" in sys.argv else nullcontext():
        main([each for each in sys.argv[1:] if each in CASES] or list(CASES))
