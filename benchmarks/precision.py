"""Two identical functions in each harness, at its defaults: `python -m benchmarks.precision [RUNS]`.

It needs benchlib's extra `peers`, and hyperfine on PATH. A 95% interval for the ratio is right if it holds 1. The peers
get Welch's interval on the samples that they report, which is the test that pyperf makes and that their users would.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchlib.core import stats
from benchmarks.clock import cost
from benchmarks.rivals import FUNCTIONS, between, run

NAMES = ("old", "same")
FILES = {
    "functions.py": FUNCTIONS,
    "by_pyperf.py": """
import functions, pyperf
runner = pyperf.Runner()
for name in ("old", "same"):
    runner.bench_func(name, getattr(functions, name))
""",
    "test_functions.py": """
import functions
def test_old(benchmark): benchmark(functions.old)
def test_same(benchmark): benchmark(functions.same)
""",
    "by_torch.py": """
import functions, json
from torch.utils.benchmark import Timer
timers = [Timer("call()", globals={"call": each}) for each in (functions.old, functions.same)]
json.dump([each.blocked_autorange().times for each in timers], open("out.json", "w"))
""",
    "by_race.py": """
import benchlib, functions
summary = benchlib.race({"old": functions.old, "same": functions.same}, repeats=5).summary
summary.query("metric == 'seconds_per_call'")[["ratio", "ratio_low", "ratio_high"]].to_json("out.json", orient="values")
""",
}
Result = tuple[float, stats.Estimate]


def in_folder(program: list[str]) -> tuple[float, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in FILES.items():
            Path(scratch, name).write_text(text)
        return cost(program, Path(scratch)).seconds, json.loads(Path(scratch, "out.json").read_text())


def peer(program: list[str], samples: Callable[[Any], list[list[float]]]) -> Result:
    seconds, written = in_folder(program)
    old, same = samples(written)
    return seconds, stats.unpaired_ratio(same, old, stats.ALPHA)


def ours(**settings: Any) -> Result:
    ran = run(
        spec={
            "kind": "function",
            "repeats": 5,
            **between("function", *(f"functions.py:{each}" for each in NAMES)),
            **settings,
        }
    )
    row = ran.summaries["spec"].query("metric == 'seconds_per_call'").iloc[1]
    return ran.seconds, stats.Estimate(row.ratio, row.ratio_low, row.ratio_high)


def race() -> Result:
    seconds, rows = in_folder([sys.executable, "by_race.py"])
    return seconds, stats.Estimate(*rows[1])


_LOOPS = [f"{sys.executable} -S -c 'import functions; [functions.{name}() for _ in range(100)]'" for name in NAMES]
HARNESSES: dict[str, Callable[[], Result]] = {
    "benchlib": ours,
    "benchlib, turns: false": partial(ours, turns=False),
    "benchlib.race": race,
    "pyperf": partial(
        peer,
        [sys.executable, "by_pyperf.py", "-q", "-o", "out.json"],
        lambda out: [[value for one in each["runs"] for value in one.get("values", [])] for each in out["benchmarks"]],
    ),
    "pytest-benchmark": partial(
        peer,
        [sys.executable, "-m", "pytest", "-q", "--benchmark-json=out.json"],
        lambda out: [each["stats"]["data"] for each in out["benchmarks"]],
    ),
    "torch.utils.benchmark": partial(peer, [sys.executable, "by_torch.py"], list),
    "hyperfine": partial(
        peer,
        ["hyperfine", "--shell=none", "--export-json", "out.json", *_LOOPS],
        lambda out: [each["times"] for each in out["results"]],
    ),
}

if __name__ == "__main__":
    runs = [{name: one() for name, one in HARNESSES.items()} for _ in range(int(sys.argv[1]) if sys.argv[1:] else 6)]
    for name in HARNESSES:
        seconds, ratios = zip(*(each[name] for each in runs), strict=True)
        width = median((each.high / each.low) ** 0.5 - 1 for each in ratios)
        # An interval narrows with the root of the time, and no harness is quicker than one run.
        needed = median(seconds) * max((width / 0.01) ** 2, 1)
        print(
            f"{name}: {median(seconds):.1f} s a run (at most {max(seconds):.1f}), ±{width:.2%}, {needed:.0f} s to ±1%; "
            f"right in {sum(each.low <= 1 <= each.high for each in ratios)} of {len(runs)}; "
            f"worst error {max(abs(each.value - 1) for each in ratios):.1%}"
        )
