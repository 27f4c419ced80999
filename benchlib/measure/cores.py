"""Holding a trial to its thread count, whatever pools its library starts."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

from benchlib.core.tasks import Outcome
from benchlib.devices.cpu.cgroups import usable_cores
from benchlib.measure.ranks import this_place


def thread_count() -> int:
    """Of each rank. The runner settles it; without the runner it is the usable cores."""
    return int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or usable_cores())


def _threads_here(ranks: int) -> int:
    return thread_count() * ranks // this_place().nodes


def current_core() -> int:
    return int(ctypes.CDLL(None).sched_getcpu())


def confine(ranks: int, target: str, first: int | None = None) -> int:
    """Keep to one core for each thread, before any library counts cores. Gives how many that leaves."""
    allowed, here = os.sched_getaffinity(0), current_core() if first is None else first
    if target == "cpu":
        # From the core that the scheduler found free, and hardware threads of one core last.
        turn = sorted(allowed, key=lambda core: (core < here, core))
        order = sorted(turn, key=lambda core: _twins(core, turn).index(core))
        os.sched_setaffinity(0, order[: _threads_here(ranks)])
    return len(os.sched_getaffinity(0))


def _twins(core: int, cores: list[int]) -> list[int]:
    with suppress(OSError):  # some sandboxes hide the file
        mask = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings").read_text()
        return [twin for twin in cores if int(mask.replace(",", ""), 16) >> twin & 1]
    return [core]


def note_threads(outcome: Outcome, ranks: int, cores: int) -> None:
    outcome.observed.setdefault("threads", thread_count())
    if (threads := _threads_here(ranks)) > cores:
        outcome.caveats.append(f"ran {threads} threads on {cores} cores")
