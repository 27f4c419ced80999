"""torch.utils.data.DataLoader over image files."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from benchlib.core.contracts import Feed, Loader
from benchlib.core.options import Option, whole
from benchlib.formats.files import FileDataset


class PyTorch(Loader):
    summary = "PyTorch's DataLoader, reading one file per image."
    libraries = ("torch",)
    format = "files"
    options: ClassVar = {"prefetch": Option(whole(1), "Batches that each worker keeps ready.", 2)}

    def open(self, feed: Feed) -> Callable[[int], Iterable[Any]]:
        import torch
        from torch.utils.data import DataLoader, IterableDataset

        dataset: Any = FileDataset(feed) if feed.in_place is None else feed.in_place
        loader = DataLoader(
            dataset,
            batch_size=feed.batch_size,
            shuffle=feed.shuffle and not isinstance(dataset, IterableDataset),
            num_workers=feed.workers,
            prefetch_factor=feed.options["prefetch"] if feed.workers else None,
            generator=torch.Generator().manual_seed(feed.seed),
        )
        return lambda epoch: loader


COMPONENT = PyTorch()
