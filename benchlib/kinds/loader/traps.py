"""Circumstances that make a loader look slower or faster than it is. Each message names its remedy."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from typing import Any

from benchlib.core.contracts import Failure, Outcome, Task
from benchlib.kinds.loader.source import Source
from benchlib.kinds.loader.timing import Run
from benchlib.support.files import locate
from benchlib.support.usage import Snapshot

# Of the bytes that an epoch's samples have.
_LITTLE_READ, _MUCH_READ = 0.1, 0.5
# Less data than this fits any page cache, and what is read beside it is code.
_SMALL_BYTES = 500_000_000
# Besides those prefetched: the one in use, and the one before it until that is let go.
_BATCHES_IN_HAND = 2
_MORE_SHARED_MEMORY = "enlarge /dev/shm (docker run --shm-size), or lower batch_size, workers or prefetch"


def check_shared_memory(source: Source, ranks: int, batch: Any) -> None:
    """Beforehand, because a worker that runs out of it can leave the loader waiting for ever."""
    if source.threaded or not source.workers or not os.path.isdir("/dev/shm"):
        return
    batches = ranks * (source.workers * max(source.prefetch, 1) + _BATCHES_IN_HAND)
    if source.samples and source.batch_size:
        batches = min(batches, -(-source.samples // source.batch_size))
    needed, free = batches * _bytes_in(batch), shutil.disk_usage("/dev/shm").free
    if needed > free:
        raise Failure(
            f"shared memory is too small: {batches} batches under way need {needed / 1e6:,.1f} MB, and /dev/shm has "
            f"{free / 1e6:,.1f} MB free; {_MORE_SHARED_MEMORY}"
        )


def with_remedy(outcome: Outcome) -> Outcome:
    """For a loader whose batches could not be sized beforehand."""
    if outcome.status == "error" and re.search(r"shared memory\(shm\)|out of shared memory|</torch_", outcome.reason):
        outcome.reason = f"shared memory is too small; {_MORE_SHARED_MEMORY} ({outcome.reason})"
    return outcome


def _bytes_in(batch: Any) -> int:
    parts = batch.values() if isinstance(batch, dict) else batch if isinstance(batch, list | tuple) else ()
    return getattr(batch, "nbytes", 0) + sum(map(_bytes_in, parts))


def disks(task: Task, source: Source) -> str:
    """The mounts that the loader reads from, as far as they are known, for rivals to be held against."""
    if source.stored:
        paths = [] if task.remote else [source.stored.payload]
    else:
        paths = [locate(name, task.folder) for name in [*task.inputs, *task.watched]]
    places = (path.resolve() for path in paths if os.path.isdir(path) or os.path.isfile(path))
    return " and ".join(sorted({str(next(filter(os.path.ismount, [each, *each.parents]))) for each in places}))


def warnings(task: Task, run: Run, snapshots: list[Snapshot], cores: int) -> Iterator[str]:
    source, batches = run.source, len(run.epochs[0].laps[0].waits)
    if (1 if source.threaded else source.workers) * source.prefetch >= batches and source.workers:
        yield (
            f"prefetch covers the whole epoch of {batches} batches, so this mostly times start-up; "
            "use more samples or smaller batches"
        )
    if cores > 1 and _confined(run, snapshots):
        yield (
            f"its processes were confined to one of {cores} cores, most likely by an import that binds threads; "
            "set `env: {KMP_AFFINITY: disabled, OMP_PROC_BIND: false}`, or undo os.sched_setaffinity in each worker"
        )
    yield from _cache_warnings(task, run)


def _confined(run: Run, snapshots: list[Snapshot]) -> bool:
    """A rank on a single core with all that it started, or several processes on the same one."""
    ranks = (len({core for cores in each.affinities for core in cores}) for each in run.afterwards)
    pinned = (Counter(cores[0] for cores in each.affinities if not cores[1:]) for each in snapshots + run.afterwards)
    return (len(run.afterwards) == 1 and 1 in ranks) or any(max(each.values(), default=0) > 1 for each in pinned)


def _cache_warnings(task: Task, run: Run) -> Iterator[str]:
    data = run.source.stored
    if not (data and data.disk_bytes):
        return
    read = [
        sum((lap.network_bytes if task.remote else lap.storage_bytes) or 0 for lap in epoch.laps)
        / (data.source_bytes * sum(epoch.delivery.sizes) / data.samples)
        for epoch in run.epochs
    ]
    cold = task.settings["cache"] == "cold"
    if task.remote:
        if min(read if cold else read[:1]) < _LITTLE_READ:
            yield "a remote trial fetched little on the clock: its library read ahead or kept a cache; use more samples"
    elif cold and read[0] < _LITTLE_READ:
        yield "a cold trial was not seen to read from storage; put `data_dir` on a local disk"
    elif cold and min(read) < _LITTLE_READ:
        yield "a later cold epoch read little from storage, so the loader keeps a cache; turn it off, or use one epoch"
    elif not cold and min(read) > _MUCH_READ and data.source_bytes > _SMALL_BYTES:
        yield "a warm trial read from storage, so the data may not fit in memory; set `dataset.limit`, or `cache: cold`"
