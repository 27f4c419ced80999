"""Lance's map-style dataset for torch."""

from typing import ClassVar

from benchlib.ml.contracts.loading import Feed, Loader, Source
from benchlib.ml.formats.lance import Lance as LanceFormat
from benchlib.ml.loaders._common import DATA_LOADER, Collate, sampled


class Lance(Loader):
    summary = "Lance's SafeLanceDataset, by random access. Lance is not fork-safe, so its workers are spawned."
    libraries = ("torch", "pylance", "pyarrow")
    imports = ("lance.torch.data",)
    format = "lance"
    options: ClassVar = {**DATA_LOADER, **LanceFormat.options}

    def open(self, feed: Feed) -> Source:
        from lance.torch.data import SafeLanceDataset, get_safe_loader
        from torch.utils.data import Subset

        rows = Subset(SafeLanceDataset(feed.location), feed.ids)
        return sampled(rows, feed, get_safe_loader, collate_fn=Collate(feed.prepare))


COMPONENT = Lance()
