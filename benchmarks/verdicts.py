"""Real runs of a kernel spec whose truth is known: `python -m benchmarks.verdicts [CASE…]`."""

import sys
from collections import Counter
from contextlib import nullcontext
from statistics import geometric_mean, median

from benchmarks.rivals import KERNEL, between, bursty_neighbours, run

# Short trials are noisier, so the tolerance saves fewer of them from a false winner.
_SHORT = {"min_seconds": 0.25}
# The rival, what the spec adds to the defaults, how many runs, and how many such specs are in each run.
CASES = {
    "planted": ("slower", {}, 20, 1),
    "planted-1-thread": ("slower", {"threads": 1}, 1, 4),
    "identical": ("same", _SHORT, 1, 20),
    "neighbours": ("same", _SHORT, 1, 20),
}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        rival, settings, runs, specs = CASES[case]
        spec = KERNEL | between("operator", "operators.py:old", f"operators.py:{rival}") | settings
        with bursty_neighbours() if case == "neighbours" else nullcontext():
            ran = [
                run(**{f"spec{each}": spec | {"seed": first + each} for each in range(specs)}) for first in range(runs)
            ]
        summaries = [summary for each in ran for summary in each.summaries.values()]
        rows = [each.query("metric == 'tflops' and verdict != 'baseline'").iloc[0] for each in summaries]
        slowdowns, seconds = [1 / row.ratio for row in rows], [each.seconds for each in ran]
        print(
            f"{case}: {dict(Counter(row.verdict for row in rows))}; "
            f"time ratio {geometric_mean(slowdowns):.4f} ({min(slowdowns):.4f} to {max(slowdowns):.4f}); "
            f"{median(seconds):.1f} s a run, at most {max(seconds):.1f}",
            flush=True,
        )
