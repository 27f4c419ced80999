"""Did the loader deliver the samples that it is credited with: once each, shuffled, and with the source's content?"""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, pairwise
from statistics import fmean
from typing import Any

from benchlib.core.contracts import Batch, Invalid
from benchlib.core.settings import Settings
from benchlib.core.tasks import INAPPLICABLE, Outcome
from benchlib.ml import modalities
from benchlib.ml.contracts.columns import twins_in
from benchlib.ml.contracts.converted import LEADING_PROBES, Converted, Sample
from benchlib.ml.contracts.loading import Draw, Feed, Source
from benchlib.ml.loading import feeds
from benchlib.ml.loading.counting import SAY_IT
from benchlib.ml.loading.opening import Opener
from benchlib.ml.loading.tally import Delivery, Tally, as_array, blocks_of, dtype_name
from benchlib.ml.loading.timing import Run, close
from benchlib.ml.modalities import named_inputs

# Below this many samples a fair shuffle looks sorted too often.
_NO_IDS = "the batches carry no ids; yield them in a `benchlib.Batch`"
_FEWEST_TO_JUDGE_ORDER = 16
_CHECKS = ("labels", "shape", "dtype", "pixels")


def tell_twins_apart(run: Run) -> None:
    """Equal rows all came with the first one's id. Each arrival gets another of their ids, while there are any left.

    So one too many is a duplicate, and one too few is missing, as for any other row.
    """
    data, feed = run.source.data, run.source.feed
    if not (data and feed and data.existing and (twins := twins_in(data.folder))):
        return
    for number, epoch in enumerate(run.epochs):
        # Handed out in ascending order, they would make a fair shuffle look sorted.
        mix = random.Random(number).sample
        unused = {ids[0]: cycle(mix(ids, len(ids)) if feed.shuffle else ids) for ids in twins}
        for rank in epoch.ranks:
            rank.ids = [next(unused[sample_id]) if sample_id in unused else sample_id for sample_id in rank.ids]
        epoch.delivery.ids = [sample_id for rank in epoch.ranks for sample_id in rank.ids]


def verify_samples(run: Run, settings: Settings, outcome: Outcome) -> None:
    """Raise Invalid at the first fault; else note in `outcome` what was checked and what could not be."""
    tell_twins_apart(run)
    source, first, ranks = run.source, run.epochs[0].delivery, len(run.epochs[0].ranks)
    for number, epoch in enumerate(run.epochs, 1):
        if not sum(epoch.delivery.sizes):
            raise Invalid(f"epoch {number} delivered no samples")
        _check_no_duplicates(epoch.delivery, source, ranks)
        if settings.get("count") and not (epoch.delivery.tokens or (source.encoded and epoch.delivery.ids)):
            raise Invalid(f"epoch {number} delivered no tokens in {settings['count']}, or only padding")
    _check_count(run, outcome)
    # A loader that states its own counts may make several samples of one item.
    if batch_size := settings["batch_size"] or (first.counted_by != "loader" and source.batch_size):
        _check_batch_size(first, batch_size, ranks * max(source.workers, 1))
        outcome.checks.append("batch size")
    if first.ids:
        outcome.checks.append("ids")
        _check_order([epoch.ranks for epoch in run.epochs], settings["shuffle"] is not False, outcome)
    else:
        outcome.unchecked |= dict.fromkeys(("ids", "order"), _NO_IDS)


def note_samples(source: Source, epochs: list[Delivery], outcome: Outcome) -> None:
    """Rivals whose epochs differ get a note, but not for the padding or dropping that their libraries document."""
    if epochs[0].places:  # one loader's sample may be a document, and another's a block
        outcome.observed["tokens an epoch"] = round(fmean(epoch.tokens for epoch in epochs))
        return
    count = round(fmean(sum(epoch.sizes) for epoch in epochs))
    if source.samples and -source.may_drop <= count - source.samples <= source.may_pad:
        count = source.samples
    outcome.observed["samples an epoch"] = count


def _check_no_duplicates(epoch: Delivery, source: Source, ranks: int) -> None:
    if len(epoch.ids) - len(set(epoch.ids)) > source.may_pad:
        repeated = [sample_id for sample_id, times in Counter(epoch.ids).items() if times > 1]
        reader = "rank" if ranks > 1 else "worker" if source.workers > 1 and not source.threaded else None
        advice = f"; does every {reader} read the whole dataset?" if reader else ""
        raise Invalid(f"duplicate samples: {len(repeated)} came more than once in an epoch ({some(repeated)}){advice}")
    if source.unsharded and not epoch.ids:
        raise Invalid("duplicate samples: every rank reads the whole dataset; use a DistributedSampler, or take `rank`")
    if epoch.workers_repeat:
        raise Invalid("duplicate samples: every worker delivered the same batches; shard by get_worker_info()")
    if not epoch.ids:
        _check_draws(epoch.draws)


def _check_draws(draws: list[Draw]) -> None:
    for (share, shares), ranks in Counter((draw.share, draw.shares) for draw in draws).items():
        if ranks > 1:
            raise Invalid(
                f"duplicate samples: {ranks} ranks have a DistributedSampler with num_replicas={shares} and "
                f"rank={share}; leave both out, since LOCAL_RANK repeats on each node, or yield ids if the data differs"
            )
    if len({draw.seed for draw in draws}) > 1 and draws[0].shares > 1:
        raise Invalid("duplicate samples: the ranks' DistributedSamplers shuffle differently; give all the same seed")


def _check_count(run: Run, outcome: Outcome) -> None:
    source, counted_by = run.source, run.epochs[0].delivery.counted_by
    whole = [epoch.delivery for epoch in run.epochs if all(len(rank.sizes) != run.bound for rank in epoch.ranks)]
    if whole:
        note_samples(source, whole, outcome)
    if source.samples is None or (counted_by == "loader" and not source.data):
        outcome.unchecked["count"] = "there is no length to hold the loader to"
        if source.streams and source.workers > 1 and counted_by != "ids":
            outcome.warnings.append("each worker may be reading the whole iterable dataset; give it a __len__ to check")
        if run.epochs[0].ranks[1:] and counted_by != "ids" and not source.draw:
            outcome.caveats.append("may read the whole dataset on every rank; use a DistributedSampler, or yield ids")
        return
    # Only stored data is sure to be numbered by benchlib: a user's Dataset may bring ids of its own.
    known = set(source.feed.ids) if source.feed and source.stored and counted_by == "ids" else None
    for epoch in (epoch.delivery for epoch in run.epochs):
        if known and (strangers := set(epoch.ids) - known):
            raise Invalid(f"unknown ids: {some(strangers)} are not in the dataset, or not of the classes asked for")
        if (delivered := sum(epoch.sizes)) > source.samples + source.may_pad:
            advice = "; does every worker read the whole dataset?" if source.streams else ""
            raise Invalid(
                f"duplicate or miscounted samples: an epoch delivered {delivered} of {source.samples}{advice}"
            )
    for epoch in whole:
        if (delivered := len(set(epoch.ids)) or sum(epoch.sizes)) < source.samples - source.may_drop:
            which = f" (missing: {some(sorted(known - set(epoch.ids)))})" if known else ""
            advice = "" if source.data else _advice(epoch)
            raise Invalid(f"dropped samples: an epoch delivered {delivered} of {source.samples}{which}{advice}")
    if not whole:
        outcome.unchecked["count"] = "the epoch was cut short by `batches`; remove it for a whole epoch"
    elif counted_by == "sampler":
        outcome.unchecked["count"] = "no part of a batch shows its size, so it is taken from the DataLoader's sampler"
    else:
        outcome.checks.append("count")


def _check_batch_size(epoch: Delivery, wanted: int, readers: int) -> None:
    largest = max(epoch.sizes)
    # Short batches are normal at the end of each worker's share, so all can be short in a small dataset.
    if largest > wanted or (largest < wanted and len(epoch.sizes) > readers):
        raise Invalid(
            f"wrong batch size: batch_size is {wanted}, but the batches held {largest} samples{_advice(epoch)}"
        )


def _advice(epoch: Delivery) -> str:
    return f"; if that is intended, {SAY_IT}" if epoch.counted_by == "shape" else ""


def _check_order(epochs: list[list[Delivery]], shuffle: bool, outcome: Outcome) -> None:
    """Of each rank in each epoch."""
    if not shuffle:
        outcome.unchecked["order"] = INAPPLICABLE + "shuffle is off"
        return
    judged = [rank for ranks in epochs for rank in ranks if len(rank.ids) >= _FEWEST_TO_JUDGE_ORDER]
    if not judged:
        outcome.unchecked["order"] = f"fewer than {_FEWEST_TO_JUDGE_ORDER} samples"
        return
    for epoch in judged:
        # Workers interleave their streams; the positions of the sorted ids see through that.
        positions = sorted(range(len(epoch.ids)), key=epoch.ids.__getitem__)
        if _is_nearly_monotonic(epoch.ids) or _is_nearly_monotonic(positions):
            raise Invalid("not shuffled: samples came in their stored order; shuffle them, or set `shuffle: false`")
        if _batches_are_blocks(epoch):
            raise Invalid("not shuffled: each batch held neighbouring samples; shuffle before batching")
    if any(earlier == later for earlier, later in pairwise([rank.ids for rank in ranks] for ranks in epochs)):
        raise Invalid("not shuffled again: two epochs had the same order; reseed for each epoch")
    outcome.checks.append("order")


def _batches_are_blocks(epoch: Delivery) -> bool:
    ids = iter(epoch.ids)
    # Few or small batches can be blocks by chance.
    batches = [batch for size in epoch.sizes if len(batch := list(islice(ids, size))) >= 4]
    numbered = len(batches) >= 3 and isinstance(epoch.ids[0], int)
    return numbered and all(max(batch) - min(batch) < len(batch) for batch in batches)


def _is_nearly_monotonic(values: Sequence[Any]) -> bool:
    """In a shuffle, half of the steps go up."""
    rises = sum(before < after for before, after in pairwise(values)) / max(len(values) - 1, 1)
    return not 0.1 < rises < 0.9


def some(ids: Iterable[Any]) -> str:
    shown = list(map(str, islice(ids, 4)))
    return "ids " + ", ".join(shown[:3]) + (", …" if len(shown) > 3 else "")


def _check_layout(count: int, parts: Sequence[tuple[str, tuple[int, ...], str]], example: Any) -> None:
    """`parts` has the name, shape and dtype of each part of a batch of `count`. `example` is one sample's inputs."""
    wanted, names = named_inputs(example), sorted(name for name, _, _ in parts)
    if names != sorted(wanted):
        raise Invalid(f"wrong parts: a batch held {', '.join(names) or 'nothing'}, not {', '.join(sorted(wanted))}")
    for name, shape, dtype in parts:
        what = f"`{name}` inputs" if wanted is example else "inputs"
        if shape != (count, *wanted[name].shape):
            raise Invalid(f"wrong shape: {count} ids came with {what} of {shape}, not {(count, *wanted[name].shape)}")
        if dtype != dtype_name(wanted[name]):
            raise Invalid(f"wrong dtype: the {what} are {dtype}, not {dtype_name(wanted[name])}")


def verify_content(opener: Opener, run: Run, outcome: Outcome) -> None:
    data, feed, epochs = run.source.encoded, run.source.feed, [epoch.delivery for epoch in run.epochs]
    if not (epochs[0].ids and data and feed):
        why = "the samples are your own, with no reference" if epochs[0].ids else _NO_IDS
        content = "tokens" if blocks_of(run.source) or epochs[0].places else _CHECKS[-1]
        outcome.unchecked |= dict.fromkeys((*_CHECKS[:-1], content), why)
        return
    labels, prepare = data.labels(), feeds.make_transform(feeds.without_random_steps(opener.task), data)
    for epoch in epochs:
        _check_labels(epoch, labels, feed)
    outcome.checks.append("labels")
    example = prepare(Sample(0, data.probe(0), labels[0])).inputs
    if not (hasattr(example, "shape") or modalities.find(data.modality).has_named_inputs):
        outcome.unchecked |= dict.fromkeys(_CHECKS[1:], "your transform gives something else than one array")
        return
    for count, parts in (layout for epoch in epochs for layout in epoch.layouts):
        _check_layout(count, parts, example)
    outcome.checks += ["shape", "dtype"]

    def expected(sample_id: int) -> Batch:
        return Batch(*map(as_array, prepare(Sample(sample_id, data.probe(sample_id), labels[sample_id]))))

    timed, again = [epoch.probed for epoch in epochs], partial(_without_random_steps, opener, data)
    probes = modalities.Probes(data, timed, expected, again, feed.standard, run.source.own_pixels, prepare)
    modalities.find(data.modality).verify(probes, outcome)
    if run.audits:
        _check_every_token(run, outcome)


def _check_every_token(run: Run, outcome: Outcome) -> None:
    seen = sum(audit.blocks for audit in run.audits)
    changed = [block for audit in run.audits for block in audit.changed]
    if changed:
        raise Invalid(f"changed tokens: {len(changed)} of {seen} blocks differ from the source ({some(changed)})")
    if seen < (1 if run.bound else sum(run.epochs[0].delivery.sizes)):
        outcome.unchecked["tokens"] = f"the further pass that checks them delivered only {seen} blocks"
    else:
        outcome.checks.append("tokens")


def _check_labels(epoch: Delivery, labels: list[Any], feed: Feed) -> None:
    if len(epoch.labels) != len(epoch.ids):
        raise Invalid(f"wrong labels: {len(epoch.ids)} samples came with {len(epoch.labels)} labels")
    pairs = zip(epoch.ids, epoch.labels, strict=True)
    if wrong := [id_ for id_, found in pairs if not feed.labels.matches(labels[id_], found, bool(feed.standard))]:
        raise Invalid(f"wrong labels: {len(wrong)} of {len(epoch.ids)} samples were mislabelled ({some(wrong)})")


def _without_random_steps(opener: Opener, data: Converted) -> modalities.Probed:
    task, ids = feeds.without_random_steps(opener.task), range(min(LEADING_PROBES, data.samples))
    changes = {} if opener.own_loader else {"shuffle": False, "workers": 0, "batch_size": len(ids)}
    source = replace(opener, task=replace(task, settings=task.settings | changes), ids=ids).open()
    tally, count = Tally(source), 0
    for batch in source.epoch(0):
        if (count := count + tally.add(batch)) >= len(ids):
            break
    close(source)
    return tally.finish().probed
