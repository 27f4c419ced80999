"""One loader trial, inside its own process."""

import copy
import gc
import os
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from typing import Any

from benchlib.core.contracts import Invalid, Unsupported
from benchlib.core.tasks import TIMED, Outcome, Task
from benchlib.devices.cpu.usage import Sampler
from benchlib.kinds.loader.checks import stop_and_resume
from benchlib.kinds.loader.metrics import add_metrics, diagnose
from benchlib.measure.effective_settings import EffectiveSettings
from benchlib.measure.launch import run_ranks
from benchlib.measure.ranks import Group
from benchlib.measure.turns import turns_of
from benchlib.ml.contracts.converted import Converted, Sample
from benchlib.ml.contracts.loading import Source
from benchlib.ml.loading import checks, loader_warnings
from benchlib.ml.loading.checks import verify_content
from benchlib.ml.loading.consumers import make_consumer
from benchlib.ml.loading.opening import Opener
from benchlib.ml.loading.tally import Tally
from benchlib.ml.loading.timing import Run, close, run_epochs

_NEGLIGIBLE_SETUP_SECONDS = 0.001
_WARM_UP_STEPS = 2


def measure(task: Task) -> Outcome:
    # First, because this process cannot fork once the sampler's thread runs.
    resumed = stop_and_resume(task) if task.settings.get("resume") else Outcome()
    if resumed.status != "ok":
        return loader_warnings.with_remedy(resumed)
    sampler = Sampler()
    outcome = run_ranks(task.settings["ranks"] or 1, partial(_as_rank, task, sampler), sampler.start)
    if outcome.status == "ok":
        outcome.metrics |= resumed.metrics
        outcome.checks += resumed.checks
        outcome.unchecked |= resumed.unchecked
    return loader_warnings.with_remedy(outcome)


def _as_rank(task: Task, sampler: Sampler, group: Group) -> Outcome:
    settings, cores = task.settings, len(os.sched_getaffinity(0))
    opener = Opener(task, Converted.of(task), group)
    opener.for_each_epoch = settings["cache"] == "cold" and not opener.own_loader
    # A user's loader that is written for ranks asks torch about them, even when it is the only one.
    group.join(settings["target"], even_alone=bool(opener.own_loader and settings["ranks"]))
    effective = EffectiveSettings(settings)
    consumer = make_consumer(task, opener.data, group)
    source = opener.open()
    if settings["cache"] == "cold" and not source.stored:
        raise Unsupported("`cache: cold` needs data that benchlib stores; it cannot tell which files your code reads")
    ready = _ready_batch(opener, source, consumer.computes)
    source.warnings += loader_warnings.check_shared_memory(source, group.local_size, ready, consumer.computes)
    with consumer.epoch():  # a model's first steps allocate and tune, which is not the loader's doing
        for _ in range(_WARM_UP_STEPS if consumer.computes else 0):
            consumer.step(ready, source.batch_size or Tally(source).add(ready))

    gc.collect()  # a forked worker would hang on freeing a decoder whose threads it lacks
    run = run_epochs(opener, source, consumer, sampler, turns_of(task, group))
    outcome = Outcome()
    effective.report(outcome, group)
    checks.verify_samples(run, settings, outcome)
    consumer.verify(outcome)
    if settings["diagnose"] or (settings["diagnose"] is None and consumer.computes):
        diagnose(opener, run, consumer, ready, outcome)
    group.leave()
    if group.rank:
        return Outcome(series={TIMED: run.spans})

    verify_content(opener, run, outcome)
    snapshots = [
        snapshot
        for snapshot in sampler.snapshots()
        if any(epoch.started <= snapshot.started and snapshot.finished <= epoch.finished for epoch in run.epochs)
    ]
    add_metrics(task, run, snapshots, outcome)
    _describe(task, run, outcome)
    if not task.smoke:
        outcome.warnings += loader_warnings.warnings(task, run, snapshots, cores)
    return outcome


def _ready_batch(opener: Opener, source: Source, for_model: bool) -> Any:
    """A batch like the loader's, made off the clock. Only a model is worth opening the loader again for."""
    if source.encoded and source.feed and source.batch_size and (for_model or (source.workers and not source.threaded)):
        from torch.utils.data import default_collate

        labels, data = source.encoded.labels(), source.encoded
        items = [
            source.feed.prepare(Sample(index, data.probe(index), labels[index])) for index in range(min(4, len(labels)))
        ]
        return default_collate(list(islice(cycle(items), min(source.batch_size, len(source.feed.ids)))))
    if not for_model:
        return None
    again = opener.open()
    if isinstance(batches := again.epoch(0), Iterator) and batches is source.epoch(0):
        raise Unsupported("this loader can be iterated only once; with a model, name a function that makes it")
    batch = copy.deepcopy(next(iter(batches), None))
    close(again)
    if batch is None:
        raise Invalid("epoch 1 delivered no samples")
    return batch


def _describe(task: Task, run: Run, outcome: Outcome) -> None:
    source = run.source
    outcome.caveats += source.caveats
    outcome.warnings += source.warnings
    outcome.observed["batch_size"] = source.batch_size or max(run.epochs[0].delivery.sizes)
    outcome.observed["workers"] = task.settings["workers"] or source.workers
    checks.note_samples(source, [epoch.delivery for epoch in run.epochs], outcome)  # also if `batches` cut them short
    if disks := loader_warnings.disks(task, source):
        outcome.observed["disk"] = disks
    if source.may_preload and source.startup_seconds > max(run.epochs[0].seconds, _NEGLIGIBLE_SETUP_SECONDS):
        outcome.caveats.append(
            "took longer to set up, which is not timed, than to iterate; if it loads batches then, yield them"
        )
    if not source.stored:
        outcome.unchecked["cache"] = "your code reads its own files, which benchlib cannot warm"
