"""What an epoch delivered. This runs on the clock, so it only copies; judging comes afterwards."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal

from benchlib.core.contracts import Batch
from benchlib.kinds.loader.counting import find_counter
from benchlib.kinds.loader.sources import Source


@dataclass
class Tally:
    source: Source
    # Ids whose pixels to keep; None where the batches are not the spec's images.
    probes: Collection[int] | None
    sizes: list[int] = field(default_factory=list)
    # Who says how many samples there were: their ids, the loader by a Batch, the batches' shapes, or a sampler.
    counted_by: Literal["ids", "loader", "shape", "sampler"] = "ids"
    ids: list[Any] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    # Each distinct (number of ids, shape, dtype).
    layouts: set[tuple[int, tuple[int, ...], Any]] = field(default_factory=set)
    pixels: dict[int, Any] = field(default_factory=dict)
    first_batches: list[Any] = field(default_factory=list)
    _count: Callable[[Any], int] | None = None

    def add(self, batch: Any) -> None:
        if isinstance(batch, Batch) and batch.ids is not None:
            self._add_identified(batch)
            return
        if isinstance(batch, Batch):
            self.counted_by = "loader"
            self.sizes.append(len(batch.inputs))
        else:
            self._add_unknown(batch)
        if self.source.streams and len(self.first_batches) <= self.source.workers:
            self.first_batches.append(batch)

    def _add_unknown(self, batch: Any) -> None:
        sampled = self._sampled_size(len(self.sizes))
        if not self.sizes:
            self._count = find_counter(batch, sampled or self.source.batch_size, exact=sampled is not None)
            self.counted_by = "shape"
        size = self._count(batch) if self._count else None
        if sampled is not None and (size is None or size > sampled) and self.counted_by != "sampler":
            # The first dimension is something else, such as time steps or a graph's nodes.
            self.counted_by, self._count = "sampler", None
            self.sizes = [self._sampled_size(index) or 0 for index in range(len(self.sizes))]
        self.sizes.append((sampled if self.counted_by == "sampler" else size) or 0)

    def _sampled_size(self, index: int) -> int | None:
        samples, batch_size = self.source.samples, self.source.batch_size
        if not (self.source.sampled and samples and batch_size):
            return None
        return min(batch_size, samples - index * batch_size)

    def _add_identified(self, batch: Batch) -> None:
        # Copies, because a loader may reuse its buffers, and a kept shared tensor holds a file open.
        ids = _as_list(batch.ids)
        self.sizes.append(len(ids))
        self.ids += ids
        if self.probes is None:
            return
        self.labels += _as_list(batch.targets)
        shape = tuple(getattr(batch.inputs, "shape", ()))
        self.layouts.add((len(ids), shape, getattr(batch.inputs, "dtype", None)))
        if shape[:1] == (len(ids),):
            for position, sample_id in enumerate(ids):
                if sample_id in self.probes:
                    self.pixels[sample_id] = _as_array(batch.inputs[position]).copy()


def _as_list(values: Any) -> list[Any]:
    if hasattr(values, "tolist"):
        return list(values.tolist())
    return [value.item() if hasattr(value, "item") else value for value in values or []]


def _as_array(image: Any) -> Any:
    return image.detach().cpu().numpy() if hasattr(image, "detach") else image
