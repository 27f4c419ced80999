"""predictions.csv: what a change should bring, worked out from measured parts.

A data-parallel step on more processes is predicted by replaying its merged trace with longer transfers, as dPRO does.
A loader's epoch is taken as a pipeline of loading and compute, in which one part is changed.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

from benchlib import devices
from benchlib.core import stats
from benchlib.results.csv_files import ExtraTables
from benchlib.results.measured import Measured
from benchlib.store.files import read_cache
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import Record

_Model = Callable[[Record, Store], Iterator[tuple[str, float]]]
_METRIC = "samples_per_s"
_COLUMNS = ("what_if", "metric", "measured", "predicted", "low", "high", "ratio", "configuration")
# With less of an epoch's steady part spent waiting, the loader could have gone faster than it did.
_STALLED = 0.1
_BACKENDS = "|".join(device.collectives for device in devices.known().values())
_COLLECTIVE = re.compile(rf"^gloo:all_reduce|^({_BACKENDS}).*AllReduce")
_UPDATE = "Optimizer.step"


def predictions(what_ifs: _Model, order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    rows = []
    for configuration in configurations:
        rates = defaultdict(list)
        for record in (record for record in configuration.valid if not record.smoke):
            for change, factor in what_ifs(record, store):
                rates[change].append((record.metrics[_METRIC], factor * record.metrics[_METRIC]))
        for change, pairs in rates.items():
            measured, predicted = (
                stats.typical(side, is_sequential=configuration.is_sequential) for side in zip(*pairs, strict=True)
            )
            cells = (change, _METRIC, measured.value, *predicted, predicted.value / measured.value, configuration.key)
            rows.append(configuration.labels | dict(zip(_COLUMNS, cells, strict=True)))
    if rows:
        yield "predictions", [*configurations[0].labels, *_COLUMNS], rows


def with_more_ranks(record: Record, store: Store) -> Iterator[tuple[str, float]]:
    is_replicated = record.settings.get("parallel") != "fsdp"  # the replay knows only DDP's all-reduce
    if is_replicated and record.settings["profile"] and (ranks := record.settings["ranks"]) > 1:
        trace, step = read_cache(store.trace(record.name)), record.metrics["seconds_per_batch"]
        for more in (2 * ranks, 4 * ranks) if trace else ():
            if (added := added_seconds(trace, ranks, more)) is not None:
                yield f"{more} ranks, each with the same batch and hardware", more / ranks * step / (step + added)


class _Span(NamedTuple):
    start: float
    end: float


def added_seconds(trace: dict[str, Any], ranks: int, more: int) -> float | None:
    """What a step gains in time when `more` ranks each do what `ranks` did. None if the trace shows no transfer."""
    transfers, updates = defaultdict(list), []
    for event in sorted((event for event in trace["traceEvents"] if event["ph"] == "X"), key=lambda event: event["ts"]):
        if _COLLECTIVE.search(event["name"]):
            transfers[event["pid"]].append(_Span(event["ts"], event["ts"] + event["dur"]))
        elif event["name"].startswith(_UPDATE) and event["pid"] == 1 and event.get("cat") == "user_annotation":
            updates.append(event["ts"])
    if not (updates and len(transfers) == ranks):
        return None
    # A bucket of gradients can travel once the last rank has it.
    buckets = [
        _Span(max(span.start for span in spans), spans[0].end) for spans in zip(*transfers.values(), strict=False)
    ]
    # In a ring each rank sends 2 (n - 1) / n of the gradients.
    stretch = (more - 1) / more / ((ranks - 1) / ranks)
    steps = [
        [bucket for bucket in buckets if after < bucket.start < update] for after, update in pairwise([-1.0, *updates])
    ]
    return sum(_delay(step, stretch) for step in steps) / len(steps) / 1e6


def _delay(buckets: list[_Span], stretch: float) -> float:
    """Buckets share one link, so each waits for the one before. Only the last one's end holds up the update."""
    measured = replayed = 0.0
    for ready, end in buckets:
        taken = max(end - max(ready, measured), 0)
        measured, replayed = max(ready, measured) + taken, max(ready, replayed) + stretch * taken
    return replayed - measured


@dataclass(frozen=True)
class _Pipeline:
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


def _pipeline(record: Record, epoch: float) -> _Pipeline | None:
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
    return _Pipeline(first, loading, compute, last_step, cpu, workers, record.machine["cores"])
