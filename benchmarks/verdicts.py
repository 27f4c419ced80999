"""Real runs of a default kernel spec whose truth is known: `python -m benchmarks.verdicts [CASE…]`."""

import sys
from collections import Counter
from contextlib import nullcontext
from statistics import geometric_mean, median

from benchmarks.rivals import KERNEL, between, bursty_neighbours, run

# The rival, what the spec adds to the defaults, and how many runs.
CASES = {
    "planted": ("slower", {}, 20),
    "planted-1-thread": ("slower", {"threads": 1}, 5),
    "identical": ("same", {}, 20),
    "neighbours": ("same", {}, 20),
}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        rival, settings, runs = CASES[case]
        spec = KERNEL | between("operator", "operators.py:old", f"operators.py:{rival}") | settings
        with bursty_neighbours() if case == "neighbours" else nullcontext():
            ran = [run(spec=spec | {"seed": seed}) for seed in range(runs)]
        rows = [each.summaries["spec"].query("metric == 'tflops' and verdict != 'baseline'").iloc[0] for each in ran]
        slowdowns, seconds = [1 / row.ratio for row in rows], [each.seconds for each in ran]
        print(
            f"{case}: {dict(Counter(row.verdict for row in rows))}; "
            f"time ratio {geometric_mean(slowdowns):.4f} ({min(slowdowns):.4f} to {max(slowdowns):.4f}); "
            f"{median(seconds):.1f} s a run, at most {max(seconds):.1f}",
            flush=True,
        )
