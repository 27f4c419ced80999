"""What an epoch delivered. This runs on the clock, so it only copies; judging comes afterwards."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from benchlib.core.contracts import Batch
from benchlib.kinds.loader.counting import find_counter


@dataclass
class Tally:
    batch_size: int | None
    # Ids whose pixels to keep; None where the batches are not the spec's images.
    probes: Collection[int] | None
    batches_to_keep: int = 0
    sizes: list[int] = field(default_factory=list)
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
        if self._count is None:
            self._count = _count_inputs if isinstance(batch, Batch) else find_counter(batch, self.batch_size)
        self.sizes.append(self._count(batch))
        if len(self.first_batches) < self.batches_to_keep:
            self.first_batches.append(batch)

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


def _count_inputs(batch: Batch) -> int:
    return len(batch.inputs)


def _as_list(values: Any) -> list[Any]:
    if hasattr(values, "tolist"):
        return list(values.tolist())
    return [value.item() if hasattr(value, "item") else value for value in values or []]


def _as_array(image: Any) -> Any:
    return image.detach().cpu().numpy() if hasattr(image, "detach") else image
