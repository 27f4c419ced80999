"""Timing whole commands."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

BENCHLIB = [sys.executable, "-m", "benchlib"]
SNAKEMAKE = [sys.executable, "-m", "snakemake", "--cores", "all"]


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def cost(command: list[str], folder: Path) -> Cost:
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, process.returncode, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()[-2000:]}")
    return Cost(seconds, 1024 * used.ru_maxrss)


def in_turns(commands: dict[str, tuple[list[str], Path]], turns: int) -> dict[str, Cost]:
    """Each one's median."""
    costs = zip(*([cost(*each) for each in commands.values()] for _ in range(turns)), strict=True)
    return {name: Cost(*map(median, zip(*own, strict=True))) for name, own in zip(commands, costs, strict=True)}
