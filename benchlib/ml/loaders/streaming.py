"""MosaicML Streaming."""

from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from benchlib.core.options import Option, whole
from benchlib.ml.contracts.loading import Feed, Loader, Source
from benchlib.ml.formats.mds import Mds
from benchlib.ml.loaders._common import DATA_LOADER, Collate, row_id, unless_filtered, worker_arguments


class Streaming(Loader):
    summary = "MosaicML's StreamingDataset over MDS shards; from S3 through a cache on disk."
    libraries = ("torch", "mosaicml-streaming")
    imports = ("streaming",)
    format = "mds"
    options: ClassVar = {
        **DATA_LOADER,
        "shuffle_buffer": Option(whole(1), "Samples within which it shuffles. Default: the library's."),
        **Mds.options,
    }

    def open(self, feed: Feed) -> Source:
        from streaming import StreamingDataLoader, StreamingDataset

        wanted, id_of = feed.wanted, row_id(feed)

        class Filtered(StreamingDataset):  # type: ignore[misc]
            def __iter__(self) -> Any:
                return (row for row in super().__iter__() if id_of(row) in wanted)

        dataset = (Filtered if feed.filtered else StreamingDataset)(
            remote=feed.url,
            local=str(_local(feed)),
            batch_size=feed.batch_size,
            shuffle=feed.shuffle,
            shuffle_seed=feed.seed,
            shuffle_block_size=feed.options["shuffle_buffer"],
        )
        collate = Collate(feed.prepare, feed.existing)
        loader = StreamingDataLoader(dataset, feed.batch_size, collate_fn=collate, **worker_arguments(feed))
        # It repeats a few samples to give the ranks equal shares.
        return Source(
            lambda number: loader, may_pad=-feed.stored % feed.ranks, resumable=lambda: unless_filtered(feed, loader)
        )


def _local(feed: Feed) -> Path:
    if not feed.existing:
        return feed.cache if feed.url else feed.folder
    # It would unpack compressed shards into the user's folder, so it gets links: from S3, only one to the index.
    for name in ["index.json", *([] if feed.url else feed.existing.shards)]:
        (feed.cache / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # another rank was first
            (feed.cache / name).symlink_to(feed.folder / name)
    return feed.cache


COMPONENT = Streaming()
