"""One loader trial, inside its own process."""

import time
from collections.abc import Iterable
from itertools import islice, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

from benchlib.core.contracts import Outcome, Task, Unsupported
from benchlib.kinds.loader.checks import verify
from benchlib.kinds.loader.sources import Source, open_source
from benchlib.kinds.loader.tally import Tally
from benchlib.support import measure as meters
from benchlib.support.converted import Converted
from benchlib.support.files import walk
from benchlib.support.plugins import seed_libraries

_SMOKE_BATCHES = 8
_NEGLIGIBLE_SETUP_SECONDS = 0.001


def measure(task: Task) -> Outcome:
    settings = task.settings
    source = open_source(task, Converted.find(Path(task.data)) if task.data else None)
    stored = source.data if source.data and source.data.content != "in place" else None
    if settings["cache"] == "cold" and not stored:
        raise Unsupported("`cache: cold` needs data that benchlib stores; it cannot tell which files your code reads")
    bound = settings["batches"]
    if task.smoke and not stored:
        bound = min(bound or _SMOKE_BATCHES, _SMOKE_BATCHES)
    probes = {int(path.name) for path in stored.probes.iterdir()} if stored and stored.content == "images" else None

    seed_libraries(task.seed)
    tallies, waits, seconds, reads = [], [], [], []
    for number in range(1 if task.smoke else settings["epochs"]):
        if stored:
            (meters.evict if settings["cache"] == "cold" else meters.warm)(walk(stored.payload))
        tallies.append(Tally(source, probes))
        read_before = meters.storage_read_bytes()
        epoch_seconds, epoch_waits = _timed_epoch(source.epoch(number), bound, tallies[-1])
        if read_before is not None:
            reads.append(max((meters.storage_read_bytes() or 0) - read_before, 0))
        seconds.append(epoch_seconds)
        waits.append(epoch_waits)

    outcome = Outcome(caveats=source.caveats)
    verify(tallies, source, settings, bound, outcome)
    outcome.observed["batch_size"] = source.batch_size or max(tallies[0].sizes)
    outcome.observed["workers"] = settings["workers"] or source.workers
    if source.setup_seconds > max(seconds[0], _NEGLIGIBLE_SETUP_SECONDS):
        outcome.caveats.append(
            "took longer to set up, which is not timed, than to iterate; if it loads batches then, yield them"
        )
    samples = [sum(tally.sizes) for tally in tallies]
    outcome.metrics = {
        "samples_per_s": sum(samples) / sum(seconds),
        "first_batch_seconds": fmean(epoch[0] for epoch in waits),
        "samples": sum(samples),
    }
    if reads:
        outcome.metrics["storage_read_bytes"] = sum(reads)
    outcome.series = {"epoch_seconds": seconds, "epoch_samples": samples, "batch_wait_seconds": waits}
    if not stored:
        outcome.unchecked["cache"] = "your code reads its own files, which benchlib cannot warm"
    if not task.smoke:
        outcome.warnings += _warnings(source, len(waits[0]), settings["cache"] == "cold" and not any(reads))
    return outcome


def _timed_epoch(batches: Iterable[Any], bound: int | None, tally: Tally) -> tuple[float, list[float]]:
    """The epoch's seconds, from starting the workers to their end, and the wait for each batch."""
    marks = [meters.synchronised_clock()]
    iterator = iter(batches)
    for batch in islice(iterator, bound):
        marks.append(time.perf_counter())
        tally.add(batch)
    seconds = meters.synchronised_clock() - marks[0]
    return seconds, [round(later - earlier, 9) for earlier, later in pairwise(marks)]


def _warnings(source: Source, batches: int, cold_but_cached: bool) -> list[str]:
    warnings = []
    if source.workers * source.prefetch >= batches:
        warnings.append(
            f"prefetch covers the whole epoch of {batches} batches, so this mostly times start-up; "
            "use more samples or smaller batches"
        )
    if cold_but_cached:
        warnings.append("a cold trial was not seen to read from storage; put `data_dir` on a local disk")
    return warnings
