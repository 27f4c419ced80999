"""Hugging Face Datasets, in its iterable form, which its guide recommends for fast shuffled reading."""

from typing import Any, ClassVar

from benchlib.components.formats.arrow import Arrow
from benchlib.components.loaders._common import DATA_LOADER, SHUFFLE_BUFFER, Collate, too_few_shards, worker_arguments
from benchlib.components.loaders._resuming import WithState
from benchlib.core.contracts import Unsupported
from benchlib.core.loading import Feed, Loader, Source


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

        shards, wanted = sorted(f"{feed.location}/{path.name}" for path in feed.folder.glob("*.arrow")), feed.wanted
        if feed.url:
            rows = datasets.load_dataset("arrow", data_files=shards, split="train", streaming=True)
        else:
            table = datasets.concatenate_datasets([datasets.Dataset.from_file(shard) for shard in shards])
            rows = table.to_iterable_dataset(num_shards=len(shards))  # by default one, for one worker
        rows = split_dataset_by_node(rows, feed.rank, feed.ranks) if feed.ranks > 1 else rows
        rows = rows.filter(lambda sample_id: sample_id in wanted, input_columns="id") if feed.filtered else rows
        rows = rows.shuffle(seed=feed.seed, buffer_size=feed.options["shuffle_buffer"]) if feed.shuffle else rows
        loader = DataLoader(rows, feed.batch_size, collate_fn=Collate(feed.prepare), **worker_arguments(feed))

        def batches(number: int) -> Any:
            rows.set_epoch(number)
            return loader

        def resumable() -> WithState:
            if feed.shuffle or feed.workers:
                lacks = "the samples in its shuffle buffer" if feed.shuffle else "what its workers have read"
                raise Unsupported(f"its saved state lacks {lacks}; it resumes with `shuffle: false` and `workers: 0`")
            return WithState(loader, rows.state_dict, rows.load_state_dict)

        return Source(batches, resumable=resumable, warnings=too_few_shards(rows.num_shards * feed.ranks, feed))


COMPONENT = Datasets()
