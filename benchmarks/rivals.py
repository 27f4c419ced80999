"""Work whose ratios are known, and real runs of it."""

import json
import multiprocessing
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.clock import BENCHLIB, cost

PLANTED = 21 / 20
OPERATORS = """
import torch

def repeated(times):
    def operator(first, second):
        for _ in range(times):
            result = torch.mm(first, second)
        return result
    return operator

old, same, slower = repeated(20), repeated(20), repeated(21)
"""
FUNCTIONS = """
def count():
    return sum(number * number % 7 for number in range(20_000))

def old():
    return count()

def same():
    return count()
"""
KERNEL = {"kind": "kernel", "kernel": {"name": "gemm", "m": 256, "n": 256, "k": 256}}
_NEIGHBOURS, _BURST_SECONDS = 3, (0.05, 1)


class Ran(NamedTuple):
    seconds: float
    trials: dict[str, pd.DataFrame]
    summaries: dict[str, pd.DataFrame]


def between(axis: str, *values: Any, **other_axes: list[Any]) -> dict[str, Any]:
    return {"matrix": {axis: list(values), **other_axes}, "compare": {"axis": axis}}


def run(**specs: dict[str, Any]) -> Ran:
    """With `benchlib run`, in a new folder."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "operators.py").write_text(OPERATORS)
        (folder / "functions.py").write_text(FUNCTIONS)
        (folder / "numbers.txt").write_text("\n".join(map(str, range(1_500_000))))
        for name, spec in specs.items():
            (folder / f"{name}.yaml").write_text(json.dumps(spec))
        seconds = cost([*BENCHLIB, "run", *(f"{name}.yaml" for name in specs)], folder).seconds
        tables = (
            {name: pd.read_csv(folder / "results" / name / f"{each}.csv") for name in specs}
            for each in ("trials", "summary")
        )
        return Ran(seconds, *tables)


@contextmanager
def bursty_neighbours() -> Iterator[None]:
    """Each is busy and idle by turns, for up to a second at a time."""
    neighbours = [multiprocessing.Process(target=_burst, args=[seed]) for seed in range(_NEIGHBOURS)]
    for each in neighbours:
        each.start()
    try:
        yield
    finally:
        for each in neighbours:
            each.kill()


def _burst(seed: int) -> None:
    lot = random.Random(seed)
    while True:
        until = time.perf_counter() + lot.uniform(*_BURST_SECONDS)
        while time.perf_counter() < until:
            pass
        time.sleep(lot.uniform(*_BURST_SECONDS))
