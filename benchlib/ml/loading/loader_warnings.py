"""Circumstances that make a loader look slower or faster than it is. Each message names its remedy."""

import math
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from typing import Any

from benchlib.core.contracts import Failure
from benchlib.core.tasks import Outcome, Task
from benchlib.devices.cpu.usage import Snapshot
from benchlib.ml.contracts.loading import Source
from benchlib.ml.loading.timing import Run
from benchlib.store.inputs import locate

# Of the bytes that an epoch's samples have.
_LITTLE_READ, _MUCH_READ = 0.1, 0.5
# Less data than this fits any page cache, and what is read beside it is code.
_SMALL_BYTES = 500_000_000
# Besides those prefetched: the one in use, and the one before it until that is let go.
_BATCHES_IN_HAND = 2
_MORE_SHARED_MEMORY = "enlarge /dev/shm (docker run --shm-size), or lower batch_size, workers or prefetch"


def check_shared_memory(source: Source, ranks: int, batch: Any, queues_fill: bool) -> list[str]:
    """Beforehand, because a worker that runs out of it can leave the loader waiting for ever. Gives warnings."""
    if source.threaded or not source.workers or not os.path.isdir("/dev/shm"):
        return []
    in_epoch = math.ceil(source.samples / source.batch_size) if source.samples and source.batch_size else math.inf
    usual, most = (
        min(ranks * (source.workers * prefetch + _BATCHES_IN_HAND), in_epoch) * _bytes_in(batch)
        for prefetch in (1, max(source.prefetch, 1))
    )
    free = shutil.disk_usage("/dev/shm").free
    sizes = f"the batches under way can take {most / 1e6:,.1f} MB, and /dev/shm has {free / 1e6:,.1f} MB free"
    if (most if queues_fill else usual) > free:
        raise Failure(f"shared memory is too small: {sizes}; {_MORE_SHARED_MEMORY}")
    return [f"shared memory would run out under a model: {sizes}; {_MORE_SHARED_MEMORY}"] if most > free else []


def with_remedy(outcome: Outcome) -> Outcome:
    """For failures that torch reports without one."""
    if outcome.status == "error" and re.search(r"shared memory\(shm\)|out of shared memory|</torch_", outcome.reason):
        outcome.reason = f"shared memory is too small; {_MORE_SHARED_MEMORY} ({outcome.reason})"
    if outcome.status == "error" and "stack expects each tensor to be equal size" in outcome.reason:
        outcome.reason += "; make the transform give every image one size, by a crop or a resize of both sides"
    return outcome


def _bytes_in(batch: Any) -> int:
    parts = batch.values() if isinstance(batch, dict) else batch if isinstance(batch, list | tuple) else ()
    return getattr(batch, "nbytes", 0) + sum(map(_bytes_in, parts))


def disks(task: Task, source: Source) -> str:
    """The mounts that the loader reads from, as far as they are known, for rivals to be held against."""
    if source.stored and source.stored.existing:
        if task.remote:
            return "S3"
        paths = [source.stored.payload / name for name in source.stored.existing["shards"]]
    elif source.stored:
        paths = [] if task.remote else [source.stored.payload]
    else:
        paths = [locate(name, task.folder) for name in [*task.inputs, *task.watched]]
    places = (path.resolve() for path in paths if os.path.isdir(path) or os.path.isfile(path))
    return " and ".join(sorted({str(next(filter(os.path.ismount, [place, *place.parents]))) for place in places}))


def warnings(task: Task, run: Run, snapshots: list[Snapshot], cores: int) -> Iterator[str]:
    source, batches = run.source, max(len(lap.waits) for lap in run.epochs[0].laps)
    if (1 if source.threaded else source.workers) * source.prefetch >= batches and source.workers:
        yield (
            f"prefetch covers the whole epoch (batches: {batches}), so this mostly times start-up; "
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
    ranks = (len({core for cores in snap.affinities for core in cores}) for snap in run.afterwards)
    pinned = (Counter(cores[0] for cores in snap.affinities if not cores[1:]) for snap in snapshots + run.afterwards)
    return (len(run.afterwards) == 1 and 1 in ranks) or any(max(counts.values(), default=0) > 1 for counts in pinned)


def _cache_warnings(task: Task, run: Run) -> Iterator[str]:
    data = run.source.stored
    if not (data and data.disk_bytes):
        return
    read = [
        sum((lap.network_bytes if task.remote else lap.storage_bytes) or 0 for lap in epoch.laps)
        / (min(data.source_bytes, data.disk_bytes) * sum(epoch.delivery.sizes) / data.samples)
        for epoch in run.epochs
    ]
    cold = task.settings["cache"] == "cold"
    if task.remote:
        if min(read if cold else read[:1]) < _LITTLE_READ:
            yield "a remote trial fetched little on the clock: its library read ahead or kept a cache; use more samples"
    elif cold and read[0] < _LITTLE_READ:
        what = "the shards" if data.existing else "`data_dir`"
        yield f"a cold trial was not seen to read from storage; put {what} on a local disk"
    elif cold and min(read) < _MUCH_READ:
        yield "a cold epoch read under half of its data from storage, so the loader keeps a cache; turn that off"
    elif not cold and min(read) > _MUCH_READ and data.source_bytes > _SMALL_BYTES:
        yield "a warm trial read from storage, so the data may not fit in memory; set `dataset.limit`, or `cache: cold`"
