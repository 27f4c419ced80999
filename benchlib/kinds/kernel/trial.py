"""One kernel trial, inside its own process."""

from functools import partial

from benchlib.core.tasks import Outcome, Task
from benchlib.measure import cores
from benchlib.measure.launch import MemoryGuard
from benchlib.measure.ranks import Group


def measure(task: Task) -> Outcome:
    ranks, guard = task.settings["ranks"], MemoryGuard(task.settings["memory_limit_gb"])
    usable = cores.confine(ranks, task.settings["target"], task.first_core)
    outcome = guard.run(ranks, partial(_as_rank, task, guard))
    cores.note_threads(outcome, ranks, usable)
    return outcome


def _as_rank(task: Task, guard: MemoryGuard, group: Group) -> Outcome:
    from benchlib.kinds.kernel.rank import time_kernel  # torch must come after the fork

    return time_kernel(task, guard, group)
