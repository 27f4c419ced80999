"""Real races and runs whose truth is known: `python -m benchmarks.stopping [CASE[=RUNS]…]`.

Times include Python's start. Where a case has a time to beat, the other side runs in between: hyperfine, or the commit
that RELEASED names, which is taken from this repository.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from math import exp, log
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import NamedTuple

import pandas as pd

from benchlib.core import stats
from benchlib.core.tasks import TIMED
from benchmarks.clock import BENCHLIB
from benchmarks.rivals import KERNEL, OPERATORS, between

CHECKOUT, RELEASED = Path(__file__).parents[1], os.environ.get("RELEASED", "1dfb5c3")
FUNCTIONS = """
def work(times):
    for _ in range(times):
        total = sum(number * number % 7 for number in range(200))
    return total

def rewritten_work(count):
    for _ in range(0, count):
        result = sum((value * value) % 7 for value in range(0, 200))
    return result

calls = 0

def lumpy():
    global calls
    calls += 1
    return work(200 + 20 if calls % 100 == 0 else 20)

def old(): return work(20)
def same(): return work(20)
def rewritten(): return rewritten_work(20)
def planted(): return work(21)
def double(): return work(40)
"""
GZIP = ["gzip -1 -k -f numbers.txt", "gzip -9 -k -f numbers.txt"]
_BUSY = 4


class Ran(NamedTuple):
    seconds: float
    verdict: str = ""
    # Of the rival's time to the baseline's.
    ratio: stats.Estimate = stats.Estimate(1)
    rounds: int = 0
    timed_seconds: float = 0


def run(command: list[str], code: Path = CHECKOUT, spec: dict | None = None) -> Ran:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "functions.py").write_text(FUNCTIONS)
        (folder / "operators.py").write_text(OPERATORS)
        (folder / "numbers.txt").write_text("\n".join(map(str, range(500_000))))
        (folder / "spec.yaml").write_text(json.dumps(spec))
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(code)}, check=True, capture_output=True)
        seconds = time.perf_counter() - started
        if not (tables := list(folder.glob("results/*/summary.csv"))):
            return Ran(seconds)
        row = pd.read_csv(tables[0]).dropna(subset="verdict").query("verdict != 'baseline'").iloc[0]
        ratio = stats.Estimate(row.ratio, row.ratio_low, row.ratio_high)
        if row.metric == "tflops":
            ratio = stats.Estimate(1 / row.ratio, 1 / row.ratio_high, 1 / row.ratio_low)
        records = (json.loads(path.read_text()) for path in folder.glob("results/trials/*.json"))
        timed = sum(record["metrics"].get("timed_seconds") or _timed(record) for record in records)
        return Ran(seconds, row.verdict, ratio, row.n, timed)


def _timed(record: dict) -> float:
    return sum(end - start for start, end in record["series"].get(TIMED, []))


def race(rival: str, code: Path = CHECKOUT) -> Ran:
    script = f"import benchlib, functions as f; print(benchlib.race(dict(old=f.old, new=f.{rival})))"
    return run([sys.executable, "-c", script], code)


def kernel(code: Path = CHECKOUT) -> Ran:
    spec = KERNEL | between("operator", "operators.py:old", "operators.py:slower")
    return run([*BENCHLIB, "run", "spec.yaml"], code, spec)


def long_comparison() -> Ran:
    """With no tolerance, equal work stays undecided until the time is up."""
    spec = {"kind": "function", **between("function", "functions.py:old", "functions.py:same")}
    return run([*BENCHLIB, "run", "spec.yaml"], spec=spec | {"compare": {"axis": "function", "tolerance": 0}})


def suite(code: Path = CHECKOUT) -> Ran:
    with tempfile.TemporaryDirectory() as folder:
        ran = run([*BENCHLIB, "run", str(code / "specs"), "-d", folder], code)
        for table in sorted(Path(folder).glob("results/*/summary.csv")):
            for row in pd.read_csv(table).dropna(subset="verdict").query("verdict != 'baseline'").itertuples():
                width = row.ratio_high / row.ratio - 1
                print(f"  {code.name}, {table.parent.name}: {row.verdict}, ±{width:.1%}, n={row.n}")
    return ran


class Case(NamedTuple):
    ours: Callable[[], Ran]
    runs: int
    # It is given the released code, and runs before each of our first `other_runs`.
    other: Callable[[Path], Ran] | None = None
    other_runs: int = 0
    is_busy: bool = False


CASES = {
    "twofold": Case(partial(race, "double"), 5, partial(race, "double"), 5),
    "gzip": Case(partial(run, [*BENCHLIB, "race", *GZIP]), 5, lambda _: run(["hyperfine", *GZIP]), 5),
    "function": Case(partial(race, "planted"), 20, partial(race, "planted"), 3),
    "kernel": Case(kernel, 20, kernel, 2),
    "identical": Case(partial(race, "same"), 20),
    "function-busy": Case(partial(race, "planted"), 20, is_busy=True),
    "identical-busy": Case(partial(race, "same"), 20, is_busy=True),
    "rewritten": Case(partial(race, "rewritten"), 40),
    "lumps": Case(partial(race, "lumpy"), 10),
    "long": Case(long_comparison, 1),
    "suite": Case(suite, 1, suite, 1),
}


@contextmanager
def busy_processes() -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(_BUSY)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def report(name: str, ours: list[Ran], others: list[Ran]) -> None:
    seconds, ratios = median(ran.seconds for ran in ours), [ran.ratio.value for ran in ours]
    # The typical round's ratio, as all runs' rounds together show it.
    typical = exp(fmean([log(ratio) for ratio in ratios], [ran.rounds or 1 for ran in ours]))
    held = sum((ran.ratio.low or 0) <= typical <= (ran.ratio.high or typical) for ran in ours)
    print(
        f"{name}: {dict(Counter(ran.verdict for ran in ours))}; ratio {geometric_mean(ratios):.4f} "
        f"({min(ratios):.4f} to {max(ratios):.4f}); {held} of {len(ours)} hold {typical:.4f}; "
        f"{median(ran.rounds for ran in ours):g} rounds and {seconds:.2f} s, "
        f"at most {max(ran.seconds for ran in ours):.1f}; "
        f"{sum(ran.timed_seconds for ran in ours) / sum(ran.seconds for ran in ours):.0%} timed",
        flush=True,
    )
    if others:
        theirs = median(ran.seconds for ran in others)
        print(f"  the other: {theirs:.2f} s, so ours takes {seconds / theirs:.3f} of it", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (released := Path(scratch, "released")).mkdir()
        archive = subprocess.run(["git", "archive", RELEASED], cwd=CHECKOUT, check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x"], cwd=released, input=archive, check=True)
        subprocess.run(
            [sys.executable, "-m", "compileall", "-q", released / "benchlib", CHECKOUT / "benchlib"], check=True
        )
        for name, _, count in (word.partition("=") for word in sys.argv[1:] or CASES):
            case, ours, others = CASES[name], [], []
            with busy_processes() if case.is_busy else nullcontext():
                for number in range(int(count or case.runs)):
                    others += [case.other(released)] if case.other and number < case.other_runs else []
                    ours.append(case.ours())
            report(name, ours, others)
