"""What an epoch delivered. This runs between batches, so it only copies; judging comes afterwards."""

import mmap
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import gt
from typing import Any, Literal, Self

from benchlib.core.clock import time
from benchlib.core.contracts import Batch, Invalid
from benchlib.ml.contracts.loading import Draw, Labels, Source
from benchlib.ml.loading.counting import Elements, find_counter
from benchlib.ml.modalities import named_inputs
from benchlib.ml.modalities.tokens import Blocks, tokens_in

_LARGE_BYTES = 1 << 16
# The name, shape and dtype of each part of the inputs, as their library gives them.
_Layout = tuple[tuple[str, Any, Any], ...]


@dataclass
class Delivery:
    """One epoch's samples, of one rank or of all."""

    sizes: list[int] = field(default_factory=list)
    # Who says how many samples there were: their ids, the loader by a Batch, the batches' shapes, or a sampler.
    counted_by: Literal["ids", "loader", "shape", "sampler"] = "ids"
    ids: list[Any] = field(default_factory=list)
    # What `Labels.delivered` keeps of each sample's target.
    labels: list[Any] = field(default_factory=list)
    # Each distinct number of ids, with the name, shape and dtype of each part of the inputs.
    layouts: set[tuple[int, tuple[tuple[str, tuple[int, ...], str], ...]]] = field(default_factory=set)
    # The inputs and targets of some ids.
    probed: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    # Each worker sent the same first batch, and then the data moved on.
    workers_repeat: bool = False
    draws: list[Draw] = field(default_factory=list)
    # The elements of the part that `count` names, those of them that are no padding, and whether a mask said so.
    places: int = 0
    tokens: int = 0
    has_mask: bool = True

    @classmethod
    def of_all(cls, ranks: list[Self]) -> Self:
        whole = cls(counted_by=ranks[0].counted_by, workers_repeat=any(rank.workers_repeat for rank in ranks))
        for rank in ranks:
            whole.sizes += rank.sizes
            whole.ids += rank.ids
            whole.draws += rank.draws
            whole.labels += rank.labels
            whole.layouts |= rank.layouts
            whole.probed |= rank.probed
            whole.places += rank.places
            whole.tokens += rank.tokens
            whole.has_mask &= rank.has_mask
        return whole


class Tally:
    def __init__(self, source: Source, count: str | None = None) -> None:
        self._source, self._delivery = source, Delivery(draws=[source.draw] if source.draw else [])
        self._elements = Elements(count) if count else None
        self._layouts: set[tuple[int, _Layout]] = set()
        self._probes = source.encoded.probe_ids() if source.encoded else None
        self._labels = source.feed.labels if source.feed else Labels()
        self._first_batches: list[Any] = []
        self._count: Callable[[Any], int] | None = None
        # The type of batches that need only be counted.
        self._plain: type | None = None
        self._shards = source.feed and source.feed.existing
        if self._shards:
            self._shards.seconds = 0

    @property
    def recognising_seconds(self) -> float:
        return self._shards.seconds if self._shards else 0

    def add(self, batch: Any) -> int:
        """Gives the batch's size."""
        sizes = self._delivery.sizes
        if isinstance(batch, Batch) and batch.ids is not None:
            self._add_identified(batch)
            return sizes[-1]
        if self._elements:
            self._elements.add(batch)
        if not self._count:
            self._count = self._choose_counter(batch)
        sizes.append(self._count(batch))
        if self._source.streams and len(self._first_batches) <= self._source.workers:
            self._first_batches.append(batch)
        elif not (isinstance(batch, Batch) or self._elements):  # a later Batch may carry ids
            self._plain = type(batch)
        sampled = None if isinstance(batch, Batch) else self._sampled_size(len(sizes) - 1)
        return sizes[-1] if sampled is None else min(sizes[-1], sampled)

    def take(
        self, batches: Iterable[Any], step: Callable[[Any, int], None] | None, arrivals: list[float], ends: list[float]
    ) -> None:
        """Add each and step on it, noting when it came and when that was over."""
        clock, sizes, plain, count = time.perf_counter, self._delivery.sizes, None, self._count
        for batch in batches:
            arrivals.append(now := clock())
            if type(batch) is plain and count:  # too little work to read the clock again
                sizes.append(count(batch))
                ends.append(now)
                continue
            size = self.add(batch)
            if step:
                step(batch, size)
            else:
                plain, count = self._plain, self._count
            ends.append(clock())

    def finish(self) -> Delivery:
        delivery, kept = self._delivery, self._first_batches
        delivery.layouts = {
            (count, tuple((name, tuple(shape), _without_library(dtype)) for name, shape, dtype in parts))
            for count, parts in self._layouts
        }
        if counted := self._elements:
            delivery.places, delivery.tokens, delivery.has_mask = counted.places, counted.tokens, counted.has_mask
        enough = len(kept) > self._source.workers > 1
        delivery.workers_repeat = enough and _same(kept[0], kept[1]) and not _same(kept[0], kept[-1])
        if delivery.counted_by == "shape" and self._sampled_size(0) is not None:
            sampled = [self._sampled_size(index) or 0 for index in range(len(delivery.sizes))]
            # The first dimension is something else, such as time steps or a graph's nodes.
            if any(map(gt, delivery.sizes, sampled)):
                delivery.counted_by, delivery.sizes = "sampler", sampled
        return delivery

    def _choose_counter(self, first: Any) -> Callable[[Any], int]:
        if isinstance(first, Batch):
            self._delivery.counted_by = "loader"
            return lambda batch: len(batch.inputs)
        self._delivery.counted_by, sampled = "shape", self._sampled_size(0)
        try:
            found = find_counter(first, sampled or self._source.batch_size, exact=sampled is not None)
        except Invalid:
            if not self._elements:
                raise
            found = self._elements.rows
        return found or (lambda _: sys.maxsize)  # which leaves it to the sampler

    def _sampled_size(self, index: int) -> int | None:
        share, batch_size = self._source.share, self._source.batch_size
        return min(batch_size, share - index * batch_size) if share and batch_size else None

    def _add_identified(self, batch: Batch) -> None:
        # Copies, because a loader may reuse its buffers, and a kept shared tensor holds a file open.
        delivery, ids = self._delivery, as_list(batch.ids)
        delivery.sizes.append(count := len(ids))
        delivery.ids += ids
        if self._probes is None:
            if self._elements:
                self._elements.add(batch)
            return
        delivery.labels += as_list(self._labels.delivered(batch.targets))
        inputs = batch.inputs
        # Batches of tokens come so quickly that asking each whether it is a Mapping would show.
        if (shape := getattr(inputs, "shape", None)) is not None:
            self._layouts.add((count, (("inputs", shape, getattr(inputs, "dtype", None)),)))
        else:
            self._layouts.add((count, _layout_of(inputs)))
        if not self._probes.isdisjoint(ids):
            self._keep_probes(batch, ids, self._probes)

    def _keep_probes(self, batch: Batch, ids: list[Any], probes: set[int]) -> None:
        parts = named_inputs(batch.inputs)
        if all(tuple(shape)[:1] == (len(ids),) for _, shape, _ in _layout_of(parts)):
            for sample_id in probes.intersection(ids):
                place = ids.index(sample_id)
                target = _copied(batch.targets[place]) if self._labels.is_packed else None
                copies = {name: _copied(part[place]) for name, part in parts.items()}
                self._delivery.probed[sample_id] = copies if parts is batch.inputs else copies["inputs"], target


def _layout_of(inputs: Any) -> _Layout:
    parts = named_inputs(inputs).items()
    return tuple((name, getattr(part, "shape", ()), getattr(part, "dtype", None)) for name, part in parts)


def dtype_name(values: Any) -> str:
    return _without_library(getattr(values, "dtype", None))


def _without_library(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def as_array(values: Any) -> Any:
    if not hasattr(values, "detach"):
        return values
    return (values.float() if dtype_name(values) == "bfloat16" else values).detach().cpu().numpy()


def as_list(values: Any) -> list[Any]:
    if hasattr(values, "tolist"):
        return values.tolist()  # type: ignore[no-any-return]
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
    """Outside the heap, where it would take pages that the loader reuses, and so make the loader fault in new ones."""
    import numpy as np

    array = np.asarray(as_array(values))
    if array.nbytes < _LARGE_BYTES or array.dtype.hasobject:
        return array.copy()
    pages = mmap.mmap(-1, array.nbytes, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
    (copy := np.ndarray(array.shape, array.dtype, pages))[...] = array
    return copy


@dataclass
class Audit:
    """One rank's."""

    blocks: int = 0
    # The ids of those that differ from the source.
    changed: list[Any] = field(default_factory=list)


def blocks_of(source: Source) -> Blocks | None:
    """Their layout, if it reads the spec's tokens."""
    return source.feed.labels if source.feed and isinstance(source.feed.labels, Blocks) else None


def audit(source: Source, batches: Iterable[Any]) -> Audit:
    """Holds every token to the source. A checksum takes much of a quick loader's time, so it gets its own pass."""
    blocks, result = blocks_of(source), Audit()
    assert blocks and source.encoded
    labels = source.encoded.labels()
    for batch in batches:
        if getattr(batch, "ids", None) is None:
            raise Invalid("some batches carry ids, and others do not")
        for block, tokens in zip(as_list(batch.ids), as_array(batch.inputs), strict=False):
            result.blocks += 1
            label = labels[block] if block in range(len(labels)) and hasattr(tokens, "tobytes") else 0
            if not label or blocks.label(tokens, tokens_in(label)) != label:
                result.changed.append(block)
    return result
