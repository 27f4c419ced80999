"""A loader's epoch as a pipeline of loading and compute, to predict it with one part changed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from benchlib.store.records import Record

# With less of an epoch's steady part spent waiting, the loader could have gone faster than it did.
_STALLED = 0.1


@dataclass(frozen=True)
class Pipeline:
    """Seconds in an epoch. `loading` is what one process would take, and `cpu` is that of all processes."""

    first_batch: float
    loading: float
    compute: float
    last_step: float
    cpu: float
    workers: int
    cores: int

    @property
    def seconds(self) -> float:
        if not self.workers:
            return self.first_batch + self.loading + self.compute
        return self.first_batch + max(self.compute, self.loading / self.workers + self.last_step, self.cpu / self.cores)


def what_ifs(record: Record) -> Iterator[tuple[str, float]]:
    """Each change, with the factor by which it should multiply the throughput."""
    metrics, settings = record.metrics, record.settings
    if "stall_seconds" not in metrics or (settings.get("ranks") or 1) > 1:
        return
    epoch = metrics["stall_seconds"] + metrics.get("compute_seconds", 0)
    if (fetch := metrics.get("fetch_stall_seconds")) is not None:
        yield "all the data fits in the cache", epoch / (epoch - fetch)
    if not (now := _pipeline(record, epoch)):
        return
    for workers in sorted({max(2 * now.workers, 2), now.cores}):
        if workers > now.workers:
            yield f"{workers} workers", epoch / replace(now, workers=workers).seconds
    # A model on the CPU shares its cores with the loader, so its speed is no part of its own.
    if now.compute and (settings["model"] == "emulated" or record.cards):
        faster = replace(now, compute=now.compute / 2, last_step=now.last_step / 2)
        yield "an accelerator twice as fast", epoch / faster.seconds


def _pipeline(record: Record, epoch: float) -> Pipeline | None:
    metrics, observed, settings = record.metrics, record.observed, record.settings
    workers, size = (observed.get(name, settings.get(name)) for name in ("workers", "batch_size"))
    if not (isinstance(workers, int) and isinstance(size, int) and size):
        return None
    epochs = round(metrics["samples"] / metrics["samples_per_s"] / epoch)
    first, compute = metrics["first_batch_seconds"], metrics.get("compute_seconds", 0)
    last_step, steady = compute / math.ceil(metrics["samples"] / epochs / size), epoch - first
    # What was worked before the first batch came does not hold up the rest.
    cpu = metrics["cpu_seconds"] / epochs * steady / epoch
    if not workers:
        loading = max(steady - compute, 0)
    elif steady - compute > _STALLED * steady:
        loading = workers * (steady - last_step)
    else:
        loading = min(cpu, workers * (steady - last_step))
    return Pipeline(first, loading, compute, last_step, cpu, workers, record.machine["cores"])
