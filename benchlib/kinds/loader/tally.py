"""What an epoch delivered. This runs on the clock, so it only copies; judging comes afterwards."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from benchlib.core.contracts import Batch
from benchlib.kinds.loader.counting import find_counter
from benchlib.kinds.loader.source import Source


@dataclass
class Delivery:
    """One epoch's samples, of one rank or of all."""

    sizes: list[int] = field(default_factory=list)
    # Who says how many samples there were: their ids, the loader by a Batch, the batches' shapes, or a sampler.
    counted_by: Literal["ids", "loader", "shape", "sampler"] = "ids"
    ids: list[Any] = field(default_factory=list)
    # Each sample's class, or the classes of its boxes.
    labels: list[Any] = field(default_factory=list)
    # Each distinct (number of ids, shape, dtype).
    layouts: set[tuple[int, tuple[int, ...], str]] = field(default_factory=set)
    # The inputs and targets of some ids.
    probed: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    # Each worker sent the same first batch, and then the data moved on.
    workers_repeat: bool = False

    @classmethod
    def of_all(cls, ranks: list[Self]) -> Self:
        whole = cls(counted_by=ranks[0].counted_by, workers_repeat=any(rank.workers_repeat for rank in ranks))
        for rank in ranks:
            whole.sizes += rank.sizes
            whole.ids += rank.ids
            whole.labels += rank.labels
            whole.layouts |= rank.layouts
            whole.probed |= rank.probed
        return whole


class Tally:
    def __init__(self, source: Source) -> None:
        self._source, self._delivery = source, Delivery()
        self._probes = source.images.probe_ids() if source.images else None
        self._has_boxes = bool(source.images and source.images.most_boxes)
        self._first_batches: list[Any] = []
        self._count: Callable[[Any], int] | None = None
        # The type of batches that need only be counted, while they are no larger than the sampler's full ones.
        self._plain: type | None = None
        is_sampled = source.share and source.batch_size
        self._full_size = source.batch_size or 0 if is_sampled else sys.maxsize
        self._full_batches = (source.share or 0) // self._full_size if is_sampled else sys.maxsize

    def add(self, batch: Any) -> int:
        """Gives the batch's size."""
        sizes, count = self._delivery.sizes, self._count
        is_plain = type(batch) is self._plain and len(sizes) < self._full_batches
        if is_plain and count and (size := count(batch)) <= self._full_size:
            sizes.append(size)
            return size
        if isinstance(batch, Batch) and batch.ids is not None:
            self._add_identified(batch)
            return sizes[-1]
        if isinstance(batch, Batch):
            self._delivery.counted_by = "loader"
            sizes.append(len(batch.inputs))
        else:
            self._add_unknown(batch)
        if self._source.streams and len(self._first_batches) <= self._source.workers:
            self._first_batches.append(batch)
        elif not isinstance(batch, Batch):
            self._plain = type(batch)
        return sizes[-1]

    def finish(self) -> Delivery:
        kept = self._first_batches
        enough = len(kept) > self._source.workers > 1
        self._delivery.workers_repeat = enough and _same(kept[0], kept[1]) and not _same(kept[0], kept[-1])
        return self._delivery

    def _add_unknown(self, batch: Any) -> None:
        delivery = self._delivery
        sampled = self._sampled_size(len(delivery.sizes))
        if not delivery.sizes:
            self._count = find_counter(batch, sampled or self._source.batch_size, exact=sampled is not None)
            delivery.counted_by = "shape"
        size = self._count(batch) if self._count else None
        if sampled is not None and (size is None or size > sampled) and delivery.counted_by != "sampler":
            # The first dimension is something else, such as time steps or a graph's nodes.
            delivery.counted_by, self._count = "sampler", None
            delivery.sizes[:] = [self._sampled_size(index) or 0 for index in range(len(delivery.sizes))]
        delivery.sizes.append((sampled if delivery.counted_by == "sampler" else size) or 0)

    def _sampled_size(self, index: int) -> int | None:
        share, batch_size = self._source.share, self._source.batch_size
        return min(batch_size, share - index * batch_size) if share and batch_size else None

    def _add_identified(self, batch: Batch) -> None:
        # Copies, because a loader may reuse its buffers, and a kept shared tensor holds a file open.
        delivery, ids = self._delivery, _as_list(batch.ids)
        delivery.sizes.append(len(ids))
        delivery.ids += ids
        if self._probes is None:
            return
        delivery.labels += _as_list(batch.targets[:, :, 4] if self._has_boxes else batch.targets)
        shape = tuple(getattr(batch.inputs, "shape", ()))
        delivery.layouts.add((len(ids), shape, dtype_name(batch.inputs)))
        if shape[:1] == (len(ids),):
            for sample_id in self._probes.intersection(ids):
                place = ids.index(sample_id)
                boxes = _copied(batch.targets[place]) if self._has_boxes else None
                delivery.probed[sample_id] = _copied(batch.inputs[place]), boxes


def dtype_name(values: Any) -> str:
    return str(getattr(values, "dtype", None)).removeprefix("torch.")


def as_array(values: Any) -> Any:
    if not hasattr(values, "detach"):
        return values
    return (values.float() if dtype_name(values) == "bfloat16" else values).detach().cpu().numpy()


def _as_list(values: Any) -> list[Any]:
    if hasattr(values, "tolist"):
        return list(values.tolist())
    return [value.item() if hasattr(value, "item") else value for value in values or []]


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping):
        return _same(list(first.values()), list(second.values()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if hasattr(first, "shape"):
        return bool(first.shape == second.shape and (first == second).all())
    return isinstance(first, str | bytes | int | float) and first == second


def _copied(values: Any) -> Any:
    import numpy as np

    return np.array(as_array(values))
