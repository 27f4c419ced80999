"""A run's figures, and where an epoch's time goes."""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, quantiles
from typing import Any

from benchlib.core.clock import time
from benchlib.core.devices import RANK_SECONDS
from benchlib.core.tasks import TIMED, Outcome, Task
from benchlib.devices.cpu.usage import Snapshot
from benchlib.measure.clock import synchronised_clock
from benchlib.ml import modalities
from benchlib.ml.contracts.converted import IN_PLACE
from benchlib.ml.contracts.loading import Source
from benchlib.ml.loading.consumers import Consumer
from benchlib.ml.loading.counting import MASK
from benchlib.ml.loading.opening import Opener
from benchlib.ml.loading.tally import Delivery, blocks_of
from benchlib.ml.loading.timing import Run, run_epochs
from benchlib.ml.modalities.tokens import tokens_in

_TOKEN_FIGURES = ("tokens_per_s", "tokens", "padding_share")
_MOST_COUNTING = 0.03
_PERCENTILES = (50, 95, 99)
# Shuffle quality looks at this many samples in a row, and at this many equal parts of the stored order.
_WINDOW = 64
_FEWEST_WINDOWS = 2
_WEAK_SHUFFLE = 0.5
_MOST_STEPS_PER_SIZE = 20
_REPLAYED_ITEMS = 64
_SHORTEST_SLEEP_SECONDS = 1e-4


def add_metrics(task: Task, run: Run, snapshots: list[Snapshot], outcome: Outcome) -> None:
    _add_times(run, outcome)
    _add_tokens(task, run, outcome)
    _add_usage(task, run, snapshots, outcome)
    _add_shuffle_quality(run, outcome)
    _add_costs(task, run.source, outcome)


def _add_tokens(task: Task, run: Run, outcome: Outcome) -> None:
    metrics, blocks, data = outcome.metrics, blocks_of(run.source), run.source.encoded
    seconds, deliveries = sum(epoch.seconds for epoch in run.epochs), [epoch.delivery for epoch in run.epochs]
    if blocks and "tokens_per_s" in metrics:  # known by the blocks' ids
        metrics["tokens"] = round(metrics["tokens_per_s"] * seconds)
        metrics["padding_share"] = 1 - metrics["tokens"] / (metrics["samples"] * blocks.length)
    elif places := sum(delivery.places for delivery in deliveries):
        tokens = sum(delivery.tokens for delivery in deliveries)
        # Samples that a sampler repeats to even the ranks' shares earn nothing, and are taken to be of average length.
        metrics["tokens"] = round(tokens * metrics["samples"] / sum(sum(delivery.sizes) for delivery in deliveries))
        metrics["tokens_per_s"] = metrics["tokens"] / seconds
        if all(delivery.has_mask for delivery in deliveries):
            metrics["padding_share"] = 1 - tokens / places
        elif blocks and data and _came_as_whole_blocks(deliveries, data.samples, blocks.length):
            metrics["tokens"] = len(deliveries) * sum(map(tokens_in, data.labels()))
            metrics["tokens_per_s"] = metrics["tokens"] / seconds
            metrics["padding_share"] = 1 - metrics["tokens"] / places
        else:
            outcome.unmeasured["padding_share"] = f"the batches have no {MASK}"
            outcome.caveats.append(f"has no {MASK} beside {task.settings['count']}, so any padding counts as tokens")
    elif blocks:
        outcome.unmeasured |= dict.fromkeys(_TOKEN_FIGURES, "the batches carry no ids; yield them, or set `count`")
    if blocks and data and "tokenising_seconds" in data.details:
        metrics["tokenising_seconds"] = data.details["tokenising_seconds"]
        outcome.measured_once.append("tokenising_seconds")
    if "tokens" in metrics and task.settings["model"] == "none" and task.settings["target"] == "cpu":
        _add_counting(run, seconds, outcome)


def _came_as_whole_blocks(epochs: list[Delivery], blocks: int, length: int) -> bool:
    """Then they hold the dataset's padding, which is known without a mask."""
    return all(sum(epoch.sizes) == blocks and epoch.places == blocks * length for epoch in epochs)


def _add_counting(run: Run, seconds: float, outcome: Outcome) -> None:
    """With nothing to take the batches, all the time between them is benchlib's own."""
    counting = sum(max(lap.step_seconds for lap in epoch.laps) for epoch in run.epochs)
    outcome.metrics["counting_share"] = counting / seconds
    if counting > _MOST_COUNTING * seconds:
        outcome.caveats.append(
            f"is so quick that benchlib's own counting took over {_MOST_COUNTING:.0%} of its time; see counting_share"
        )


def _add_times(run: Run, outcome: Outcome) -> None:
    seconds = [epoch.seconds for epoch in run.epochs]
    delivered = [sum(epoch.delivery.sizes) for epoch in run.epochs]
    # Padding earns nothing.
    limit = run.source.samples if run.source.may_pad else None
    samples = [
        len(set(epoch.delivery.ids)) or min(count, limit or count)
        for epoch, count in zip(run.epochs, delivered, strict=True)
    ]
    waits = [[round(wait, 9) for lap in epoch.laps for wait in lap.waits] for epoch in run.epochs]
    outcome.series = {"epoch_seconds": seconds, "epoch_samples": samples, "batch_wait_seconds": waits}
    outcome.series[TIMED] = run.spans
    if run.epochs[0].laps[1:]:  # not the steps, in which ranks wait for one another
        by_rank = zip(*(epoch.laps for epoch in run.epochs), strict=True)
        outcome.series[RANK_SECONDS] = [sum(sum(lap.waits) for lap in laps) for laps in by_rank]
    outcome.metrics |= {
        "samples_per_s": sum(samples) / sum(seconds),
        "first_batch_seconds": fmean(max(lap.waits[0] for lap in epoch.laps if lap.waits) for epoch in run.epochs),
        "samples": sum(samples),
        "startup_seconds": run.startup_seconds,
        "total_seconds": run.startup_seconds + sum(seconds),
        "first_epoch_seconds": seconds[0],
    }
    if (data := run.source.encoded) and "ids" in outcome.checks:
        counts = [modalities.find(data.modality).count(data, set(epoch.delivery.ids)) for epoch in run.epochs]
        outcome.metrics |= {f"{unit}_per_s": sum(count[unit] for count in counts) / sum(seconds) for unit in counts[0]}
    if seconds[1:]:
        outcome.metrics["later_epoch_seconds"] = fmean(seconds[1:])
    else:
        outcome.unmeasured["later_epoch_seconds"] = "there was one epoch; raise `epochs`"
    pooled = [wait for epoch in waits for wait in epoch]
    cuts = quantiles(pooled, n=100, method="inclusive") if pooled[1:] else pooled * 99
    outcome.metrics |= {f"batch_wait_p{p}_ms": 1000 * cuts[p - 1] for p in _PERCENTILES}
    if "count" in outcome.checks and run.source.samples and not run.bound:
        padded, dropped = sum(delivered) - sum(samples), run.source.samples * len(samples) - sum(samples)
        outcome.metrics |= {"padded_samples": padded, "dropped_samples": dropped}
        outcome.caveats += [
            f"{verb} {count / len(samples):g} of {run.source.samples} samples an epoch, by design"
            for verb, count in (("repeated, and is not credited with,", padded), ("left out", dropped))
            if count
        ]


def _add_usage(task: Task, run: Run, snapshots: list[Snapshot], outcome: Outcome) -> None:
    laps = [lap for epoch in run.epochs for lap in epoch.laps]
    if laps[0].storage_bytes is None:
        outcome.unmeasured["storage_read_bytes"] = "this kernel does not count reads"
    else:
        outcome.metrics["storage_read_bytes"] = sum(lap.storage_bytes or 0 for lap in laps)
    if task.remote and run.afterwards[1:] and "weights" in outcome.checks:
        outcome.unmeasured["network_read_bytes"] = "the ranks' gradients cross the same interfaces"
    elif task.remote:
        outcome.metrics["network_read_bytes"] = sum(epoch.network_bytes for epoch in run.epochs)
    cpu = sum(lap.cpu_seconds for lap in laps)
    outcome.metrics |= {"cpu_seconds": cpu, "cpu_cores": cpu / sum(epoch.seconds for epoch in run.epochs)}

    processes = len(run.afterwards) * (1 + (0 if run.source.threaded else run.source.workers))
    seen = [(len(snap.affinities), snap.memory_bytes) for snap in snapshots]
    seen.append(
        (sum(len(snap.affinities) for snap in run.afterwards), sum(snap.memory_bytes for snap in run.afterwards))
    )
    if peak := max((memory for count, memory in seen if count >= processes), default=0):
        outcome.metrics["peak_memory_bytes"] = peak
    else:
        outcome.unmeasured["peak_memory_bytes"] = "the workers had ended before memory was sampled; use more samples"


def _add_shuffle_quality(run: Run, outcome: Outcome) -> None:
    orders = [rank.ids for epoch in run.epochs for rank in epoch.ranks]
    feed = run.source.feed
    if not (feed and orders[0] and "ids" in outcome.checks and isinstance(orders[0][0], int) and feed.ids):
        outcome.unmeasured["shuffle_quality"] = "the batches carry no ids of the spec's dataset"
    elif min(map(len, orders)) < _FEWEST_WINDOWS * _WINDOW:
        outcome.unmeasured["shuffle_quality"] = f"it needs {_FEWEST_WINDOWS * _WINDOW} samples an epoch on each rank"
    else:
        outcome.metrics["shuffle_quality"] = fmean(shuffle_quality(order, feed.ids) for order in orders)
        if feed.shuffle is not False and outcome.metrics["shuffle_quality"] < _WEAK_SHUFFLE:
            outcome.caveats.append(
                f"mixes its samples weakly (shuffle_quality below {_WEAK_SHUFFLE}), which can buy speed"
            )


def shuffle_quality(order: Sequence[Any], stored: Sequence[int]) -> float:
    """Were the data stored class by class: how many classes a batch would hold, as a share of a true shuffle's."""
    part = {sample_id: place * _WINDOW // len(stored) for place, sample_id in enumerate(stored)}
    # A true shuffle's window misses a part if all of its samples come from the others.
    windows = math.comb(len(stored), _WINDOW)
    ideal = sum(1 - math.comb(len(stored) - size, _WINDOW) / windows for size in Counter(part.values()).values())
    starts = range(0, len(order) - _WINDOW + 1, _WINDOW)
    return fmean(len(set(map(part.get, order[start : start + _WINDOW]))) for start in starts) / ideal


def _add_costs(task: Task, source: Source, outcome: Outcome) -> None:
    """What the answer to "is it worth converting?" needs."""
    if not (data := source.stored):
        return
    once = dict[str, float | None]()
    if data.seconds and data.disk_bytes:
        once = {"conversion_seconds": data.seconds, "disk_bytes": data.disk_bytes}
    if data.existing:
        outcome.observed[IN_PLACE] = "yes"
        once["disk_bytes"] = data.disk_bytes
    elif data.source_seconds:
        once |= {"source_read_seconds": data.source_seconds, "upload_seconds": data.uploads.get(task.remote or "")}
        if task.remote and not once["upload_seconds"]:
            outcome.unmeasured["upload_seconds"] = "the bucket already had some of the converted data"
    outcome.metrics |= (measured := {name: value for name, value in once.items() if value})
    outcome.measured_once += measured


def diagnose(opener: Opener, run: Run, consumer: Consumer, ready_batch: Any, outcome: Outcome) -> None:
    """Where an epoch's time goes, by DS-Analyzer's method: ready-made batches, cached data, and as configured.

    It runs on all ranks together. Each part is held between nothing and what is left, so that they add up to the epoch.
    """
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
        cached = replace(opener, task=warm, stand_in=_Replay)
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


class _Replay:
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
