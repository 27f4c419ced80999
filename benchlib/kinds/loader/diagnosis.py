"""Where an epoch's time goes, by DS-Analyzer's method: ready-made batches, cached data, and as configured."""

import copy
from collections import Counter
from dataclasses import replace
from statistics import fmean
from typing import Any

from benchlib.core.clock import time
from benchlib.core.tasks import Outcome
from benchlib.measure.clock import synchronised_clock
from benchlib.ml.loading.consumers import Consumer
from benchlib.ml.loading.opening import Opener
from benchlib.ml.loading.timing import Run, run_epochs

_MOST_STEPS_PER_SIZE = 20
_REPLAYED_ITEMS = 64
_SHORTEST_SLEEP_SECONDS = 1e-4


def diagnose(opener: Opener, run: Run, consumer: Consumer, ready_batch: Any, outcome: Outcome) -> None:
    """On all ranks together. Each part is held between nothing and what is left, so that they add up to the epoch."""
    whole, metrics = run.epoch_seconds, outcome.metrics
    compute = 0.0
    if consumer.computes:
        least, most = _bounds_on_compute(run) if opener.group.device == "cpu" else (0, whole)
        compute = min(max(_compute_seconds(run, consumer, ready_batch), least), most)
        metrics |= {"compute_seconds": compute, "accelerator_utilisation": compute / whole}
    else:
        outcome.unmeasured |= dict.fromkeys(("compute_seconds", "accelerator_utilisation"), "there is no model")
    metrics["stall_seconds"] = whole - compute

    source, task = run.source, opener.task
    if source.stored and not task.remote and task.settings["cache"] == "warm":
        metrics["preparation_stall_seconds"] = whole - compute
        outcome.unmeasured["fetch_stall_seconds"] = "the data was cached; set `cache: cold` to time storage too"
    elif source.feed and not source.streams:
        warm = replace(task, remote=None, settings=task.settings | {"cache": "warm"})
        cached = replace(opener, task=warm, stand_in=Replay)
        seconds = run_epochs(cached, cached.open(), consumer).epoch_seconds
        seconds = min(max(seconds, compute), whole)
        metrics |= {"preparation_stall_seconds": seconds - compute, "fetch_stall_seconds": whole - seconds}
    else:
        why = "your code both reads and prepares; give benchlib a map-style `dataset` to tell them apart"
        outcome.unmeasured |= dict.fromkeys(("preparation_stall_seconds", "fetch_stall_seconds"), why)


def _bounds_on_compute(run: Run) -> tuple[float, float]:
    """What the measured epochs show by themselves, so that a machine that changes speed does not pass for a stall.

    Compute is at most the time in the steps. It is less only by what ranks waited for one another's loaders, and by
    the CPU time that workers took from it, which for threads is not known.
    """
    laps, epochs = [lap for epoch in run.epochs for lap in epoch.laps], len(run.epochs)
    most = fmean(max(lap.step_seconds for lap in epoch.laps) for epoch in run.epochs)
    lost = sum(lap.finished - lap.started - lap.step_seconds + lap.workers_cpu_seconds for lap in laps) / epochs
    return 0 if run.source.threaded else run.epoch_seconds - lost, most


def _compute_seconds(run: Run, consumer: Consumer, batch: Any) -> float:
    """The busiest rank's steps with no loader running."""
    sizes = max((rank.sizes for rank in run.epochs[0].ranks), key=sum)
    seconds = 0.0
    for size, count in Counter(filter(None, sizes)).items():
        steps = min(count, _MOST_STEPS_PER_SIZE)
        consumer.group.wait()
        started = synchronised_clock()
        with consumer.epoch():
            for _ in range(steps):
                consumer.step(batch, size)
        seconds += (synchronised_clock() - started) * count / steps
    return float(max(consumer.group.gather(seconds)))


class Replay:
    """A user's Dataset as if its storage took no time: some items from memory, each after the work that it took.

    Work is CPU time, and all the time in the Dataset's `transform`. The rest was waiting.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._length, self._waited = dataset, len(dataset), 0.0
        holder = getattr(dataset, "dataset", dataset) if type(dataset).__name__ == "Subset" else dataset
        transform = getattr(holder, "__dict__", {}).get("transform")
        if callable(transform):
            holder.transform = lambda *items, **named: self._noting_waits(transform, items, named)
        indices = range(min(self._length, _REPLAYED_ITEMS))
        # The lesser of two tries, since a first one pays for imports and either may have been interrupted.
        tries = ((self._fetch(dataset, index), self._fetch(dataset, index)) for index in indices)
        self._items = [(first[0], min(first[1], second[1]), min(first[2], second[2])) for first, second in tries]
        if callable(transform):
            holder.transform = transform

    def _noting_waits(self, transform: Any, items: tuple[Any, ...], named: dict[str, Any]) -> Any:
        idle = time.perf_counter() - time.thread_time()
        result = transform(*items, **named)
        self._waited += time.perf_counter() - time.thread_time() - idle
        return result

    def _fetch(self, dataset: Any, index: int) -> tuple[Any, float, float]:
        self._waited, started = 0.0, time.thread_time()
        item = copy.deepcopy(dataset[index])  # which also decodes an image that was only opened
        return item, time.thread_time() - started, self._waited

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # its __getitems__ would bypass the replay
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        item, worked, waited = self._items[index % len(self._items)]
        until = time.thread_time() + worked
        while time.thread_time() < until:
            pass
        if waited > _SHORTEST_SLEEP_SECONDS:
            time.sleep(waited)
        return item
