"""Did the loader do the work that it is credited with?"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any

from benchlib.core.contracts import Invalid, Outcome
from benchlib.core.settings import Settings
from benchlib.kinds.loader.counting import SAY_IT
from benchlib.kinds.loader.sources import Source
from benchlib.kinds.loader.tally import Tally
from benchlib.support.converted import Converted

# Below this many samples a fair shuffle looks sorted too often.
_FEWEST_TO_JUDGE_ORDER = 16
# Mean absolute difference of 255: room for another JPEG decoder's rounding, not for another image.
_PIXEL_TOLERANCE = 2.0
_IMAGE_CHECKS = ("labels", "shape", "dtype", "pixels")


def verify(epochs: list[Tally], source: Source, settings: Settings, bound: int | None, outcome: Outcome) -> None:
    """Raise Invalid at the first fault; else note in `outcome` what was checked and what could not be."""
    for number, epoch in enumerate(epochs, 1):
        if not sum(epoch.sizes):
            raise Invalid(f"epoch {number} delivered no samples")
        _check_no_duplicates(epoch, source)
    _check_count(epochs, source, bound, outcome)
    # A loader that states its own counts may make several samples of one item.
    if batch_size := settings["batch_size"] or (epochs[0].counted_by != "loader" and source.batch_size):
        _check_batch_size(epochs[0], batch_size, source.workers)
        outcome.checks.append("batch size")

    if not epochs[0].ids:
        outcome.unchecked |= dict.fromkeys(("ids", "order", *_IMAGE_CHECKS), "the batches carry no ids")
        return
    outcome.checks.append("ids")
    _check_order(epochs, settings["shuffle"] is not False, outcome)
    if source.data and source.data.content == "images":
        _check_images(epochs, source.data, source.image_size, outcome)
    else:
        outcome.unchecked |= dict.fromkeys(_IMAGE_CHECKS, "the samples are your own, with no reference")


def _check_no_duplicates(epoch: Tally, source: Source) -> None:
    advice = "; does every worker read the whole dataset?" if source.workers > 1 else ""
    if repeated := [sample_id for sample_id, times in Counter(epoch.ids).items() if times > 1]:
        raise Invalid(f"duplicate samples: {len(repeated)} came more than once in an epoch ({_some(repeated)}){advice}")
    # With no ids, unsharded workers still show: each sends the same first batch, and then the data moves on.
    kept = epoch.first_batches
    if len(kept) > source.workers > 1 and _same(kept[0], kept[1]) and not _same(kept[0], kept[-1]):
        raise Invalid("duplicate samples: every worker delivered the same batches; shard by get_worker_info()")


def _check_count(epochs: list[Tally], source: Source, bound: int | None, outcome: Outcome) -> None:
    whole = [epoch for epoch in epochs if len(epoch.sizes) != bound]
    counted_by = epochs[0].counted_by
    if source.samples is None or (counted_by == "loader" and not source.data):
        outcome.unchecked["count"] = "there is no length to hold the loader to"
        outcome.observed |= {"samples an epoch": sum(whole[0].sizes)} if whole else {}
        if source.streams and source.workers > 1 and counted_by != "ids":
            outcome.warnings.append("each worker may be reading the whole iterable dataset; give it a __len__ to check")
        return
    for epoch in epochs:
        if (delivered := sum(epoch.sizes)) > source.samples:
            advice = "; does every worker read the whole dataset?" if source.streams else ""
            raise Invalid(
                f"duplicate or miscounted samples: an epoch delivered {delivered} of {source.samples}{advice}"
            )
    for epoch in whole:
        _check_complete(epoch, source, source.samples)
    if not whole:
        outcome.unchecked["count"] = "the epoch was cut short by `batches`"
    elif counted_by == "sampler":
        outcome.unchecked["count"] = "no part of a batch shows its size, so it is taken from the DataLoader's sampler"
    else:
        outcome.checks.append("count")


def _check_complete(epoch: Tally, source: Source, samples: int) -> None:
    # Only stored data is sure to be numbered from 0: a user's Dataset may bring ids of its own.
    numbered = bool(epoch.ids and source.data and source.data.content != "in place")
    known = set(range(samples)) if numbered else set()
    if numbered and (strangers := set(epoch.ids) - known):
        raise Invalid(f"unknown ids: {_some(strangers)} are not in the dataset")
    if (delivered := sum(epoch.sizes)) < samples - source.droppable:
        which = f" (missing: {_some(sorted(known - set(epoch.ids)))})" if numbered else ""
        advice = "" if source.data else _advice(epoch)
        raise Invalid(f"dropped samples: an epoch delivered {delivered} of {samples}{which}{advice}")


def _check_batch_size(epoch: Tally, wanted: int, workers: int) -> None:
    largest = max(epoch.sizes)
    # Short batches are normal at the end of each worker's share, so all can be short in a small dataset.
    if largest > wanted or (largest < wanted and len(epoch.sizes) > max(workers, 1)):
        raise Invalid(
            f"wrong batch size: batch_size is {wanted}, but the batches held {largest} samples{_advice(epoch)}"
        )


def _advice(epoch: Tally) -> str:
    return f"; if that is intended, {SAY_IT}" if epoch.counted_by == "shape" else ""


def _check_order(epochs: list[Tally], shuffle: bool, outcome: Outcome) -> None:
    if not shuffle:
        outcome.unchecked["order"] = "shuffle is off"
        return
    if len(epochs[0].ids) < _FEWEST_TO_JUDGE_ORDER:
        outcome.unchecked["order"] = f"fewer than {_FEWEST_TO_JUDGE_ORDER} samples"
        return
    for epoch in epochs:
        # Workers interleave their streams; the positions of the sorted ids see through that.
        positions = sorted(range(len(epoch.ids)), key=epoch.ids.__getitem__)
        if _is_nearly_monotonic(epoch.ids) or _is_nearly_monotonic(positions):
            raise Invalid("not shuffled: samples came in their stored order; shuffle them, or set `shuffle: false`")
        if _batches_are_blocks(epoch):
            raise Invalid("not shuffled: each batch held neighbouring samples; shuffle before batching")
    if any(earlier.ids == later.ids for earlier, later in pairwise(epochs)):
        raise Invalid("not shuffled again: two epochs had the same order; reseed for each epoch")
    outcome.checks.append("order")


def _batches_are_blocks(epoch: Tally) -> bool:
    ids = iter(epoch.ids)
    # Few or small batches can be blocks by chance.
    batches = [batch for size in epoch.sizes if len(batch := list(islice(ids, size))) >= 4]
    numbered = len(batches) >= 3 and isinstance(epoch.ids[0], int)
    return numbered and all(max(batch) - min(batch) < len(batch) for batch in batches)


def _is_nearly_monotonic(values: Sequence[Any]) -> bool:
    """In a shuffle, half of the steps go up."""
    rises = sum(before < after for before, after in pairwise(values)) / max(len(values) - 1, 1)
    return not 0.1 < rises < 0.9


def _check_images(epochs: list[Tally], data: Converted, size: int, outcome: Outcome) -> None:
    truth = dict(enumerate(data.labels()))
    for epoch in epochs:
        for count, shape, dtype in epoch.layouts:
            if shape != (count, 3, size, size):
                raise Invalid(f"wrong shape: {count} ids came with inputs of {shape}, not {(count, 3, size, size)}")
            if str(dtype).removeprefix("torch.") != "uint8":
                raise Invalid(f"wrong dtype: the inputs are {dtype}, not uint8")
        if len(epoch.labels) != len(epoch.ids):
            raise Invalid(f"wrong labels: {len(epoch.ids)} samples came with {len(epoch.labels)} labels")
        if wrong := [i for i, found in zip(epoch.ids, epoch.labels, strict=True) if found != truth.get(i)]:
            raise Invalid(f"wrong labels: {len(wrong)} of {len(epoch.ids)} samples were mislabelled ({_some(wrong)})")
        _check_pixels(epoch, data, size)
    outcome.checks += ["labels", "shape", "dtype"]
    if any(epoch.pixels for epoch in epochs):
        outcome.checks.append("pixels")
    else:
        outcome.unchecked["pixels"] = "none of the sampled ids came within `batches`"


def _check_pixels(epoch: Tally, data: Converted, size: int) -> None:
    from benchlib.support import images

    for sample_id, delivered in epoch.pixels.items():
        expected = images.to_array(images.decode((data.probes / str(sample_id)).read_bytes()), size)
        difference = abs(expected.astype(float) - delivered).mean()
        if difference > _PIXEL_TOLERANCE:
            raise Invalid(f"wrong pixels: id {sample_id} differs from its source by {difference:.0f} of 255 on average")


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping):
        return _same(list(first.values()), list(second.values()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if hasattr(first, "shape"):
        return bool(first.shape == second.shape and (first == second).all())
    return isinstance(first, str | bytes | int | float) and first == second


def _some(ids: Iterable[Any]) -> str:
    shown = list(map(str, islice(ids, 4)))
    return "ids " + ", ".join(shown[:3]) + (", …" if len(shown) > 3 else "")
