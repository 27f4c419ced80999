"""torch's DataLoader over one file that NumPy maps into memory."""

from collections.abc import Sequence
from typing import Any

from benchlib.core.contracts import Batch
from benchlib.ml.contracts.converted import Sample, read_labels
from benchlib.ml.contracts.loading import Feed, Loader, Source
from benchlib.ml.formats.files import INDEX
from benchlib.ml.formats.flat import DATA, PLACES
from benchlib.ml.loaders._common import DATA_LOADER, sampled
from benchlib.ml.modalities.tokens import Blocks, stored_ids, tokens_in


class Memmap(Loader):
    summary = "PyTorch's DataLoader over one memory-mapped file. It gathers a batch of tokens in one step."
    libraries = ("torch",)
    imports = ("torch",)
    format = "flat"
    local_only = "memmap maps a local file into memory, and cannot read from S3"
    takes_turns = True
    options = DATA_LOADER

    def open(self, feed: Feed) -> Source:
        if blocks := stored_ids(feed.labels):
            return sampled(_Rows(feed, blocks), feed, collate_fn=Batch._make)
        return sampled(_Slices(feed), feed)


class _Slices:
    def __init__(self, feed: Feed) -> None:
        import numpy as np

        self._data = np.asarray(np.memmap(feed.folder / DATA, mode="r"))
        self._places = np.fromfile(feed.folder / PLACES, "q")
        self._ids, self._labels, self._prepare = feed.ids, read_labels(feed.folder / INDEX), feed.prepare

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: int) -> Batch:
        sample_id = self._ids[index]
        data = self._data[self._places[sample_id] : self._places[sample_id + 1]]
        return self._prepare(Sample(sample_id, data.tobytes(), self._labels[sample_id]))


class _Rows:
    def __init__(self, feed: Feed, blocks: Blocks) -> None:
        import numpy as np
        import torch

        # As a plain array, because indexing a memmap runs Python code.
        self._rows = np.asarray(np.memmap(feed.folder / DATA, blocks.dtype, "r")).reshape(-1, blocks.length)
        self._ids, self._lengths = np.array(feed.ids), tokens_in(np.array(read_labels(feed.folder / INDEX)))
        self._tensor = torch.from_numpy

    def __len__(self) -> int:
        return len(self._ids)

    def __getitems__(self, indices: Sequence[int]) -> tuple[Any, Any, Any]:
        ids = self._ids[indices]
        # Only the tokens are a tensor, since a worker pays for shared memory with each one that it sends.
        return ids, self._tensor(self._rows[ids].astype("int64")), self._lengths[ids]


COMPONENT = Memmap()
