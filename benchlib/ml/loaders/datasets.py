"""Hugging Face Datasets, in its iterable form, which its guide recommends for fast shuffled reading."""

import glob
from typing import Any, ClassVar

from benchlib.core.contracts import Unsupported
from benchlib.ml.contracts.loading import Feed, Loader, Source
from benchlib.ml.formats._shards import shards as even_shards
from benchlib.ml.formats.arrow import Arrow
from benchlib.ml.loaders._common import (
    DATA_LOADER,
    SHUFFLE_BUFFER,
    Collate,
    WithState,
    shard_locations,
    too_few_shards,
    worker_arguments,
)


class Datasets(Loader):
    summary = "Hugging Face's IterableDataset over Arrow shards, mapped into memory or streamed from S3."
    libraries = ("torch", "datasets", "pyarrow", "s3fs")
    imports = ("torch", "datasets.distributed")
    variables = Arrow.variables
    format = "arrow"
    options: ClassVar = {**DATA_LOADER, **SHUFFLE_BUFFER, **Arrow.options}

    def open(self, feed: Feed) -> Source:
        import datasets
        from datasets.distributed import split_dataset_by_node
        from torch.utils.data import DataLoader

        shards, wanted = shard_locations(feed, ".arrow"), feed.wanted
        if feed.existing:
            rows = _in_place(shards, feed)
        elif feed.url:
            rows = datasets.load_dataset("arrow", data_files=shards, split="train", streaming=True)
        else:
            table = datasets.concatenate_datasets([datasets.Dataset.from_file(shard) for shard in shards])
            rows = table.to_iterable_dataset(num_shards=len(shards))  # by default one, for one worker
        rows = split_dataset_by_node(rows, feed.rank, feed.ranks) if feed.ranks > 1 else rows
        if feed.filtered and (existing := feed.existing):
            rows = rows.filter(lambda row: existing.id_of(row) in wanted)
        elif feed.filtered:
            rows = rows.filter(lambda sample_id: sample_id in wanted, input_columns="id")
        rows = rows.shuffle(seed=feed.seed, buffer_size=feed.options["shuffle_buffer"]) if feed.shuffle else rows
        collate = Collate(feed.prepare, feed.existing)
        loader = DataLoader(rows, feed.batch_size, collate_fn=collate, **worker_arguments(feed))

        def batches(number: int) -> Any:
            rows.set_epoch(number)
            return loader

        def resumable() -> WithState:
            if feed.shuffle or feed.workers:
                lacks = "the samples in its shuffle buffer" if feed.shuffle else "what its workers have read"
                raise Unsupported(f"its saved state lacks {lacks}; it resumes with `shuffle: false` and `workers: 0`")
            return WithState(loader, rows.state_dict, rows.load_state_dict)

        warnings = too_few_shards(rows.num_shards * feed.ranks, feed)
        return Source(batches, resumable=resumable, caveats=_pauses(feed), warnings=warnings)


def _in_place(shards: list[str], feed: Feed) -> Any:
    """The two columns of the user's files, left undecoded for the transform that all loaders run."""
    import datasets

    assert feed.existing
    builder, names = feed.existing.notes["builder"], feed.existing.columns.among(feed.existing.notes["columns"])
    if feed.existing.notes["maps"] and not feed.url:
        table = datasets.concatenate_datasets([datasets.Dataset.from_file(shard) for shard in shards])
        # A mapped table can be divided anywhere, so it gets as many shards as a conversion would.
        rows = table.select_columns(names).to_iterable_dataset(num_shards=len(even_shards(len(table), None)))
    else:
        files = {"data_files": list(map(glob.escape, shards)), "split": "train", "streaming": True}
        if builder == "parquet":
            rows = datasets.load_dataset(builder, **files, columns=names)
            rows = rows.reshard() if too_few_shards(len(shards), feed) else rows  # by row groups
        else:
            rows = datasets.load_dataset(builder, **files).select_columns(names)
    return rows.decode(False)


def _pauses(feed: Feed) -> list[str]:
    """Its users wait for this too, so it stays on the clock. On little data it is most of an epoch."""
    import datasets

    if not (feed.shuffle and feed.existing and feed.existing.notes["builder"] == "parquet"):
        return []
    seconds = datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN
    return [f"sleeps {seconds} s in each shuffled epoch of Parquet files, however few, for Arrow's threads to end"]


COMPONENT = Datasets()
