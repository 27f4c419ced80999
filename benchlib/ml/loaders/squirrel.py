"""Squirrel over MessagePack shards."""

from typing import Any, ClassVar

from benchlib.ml.contracts.loading import Feed, Loader, Source
from benchlib.ml.formats.messagepack import MessagePack
from benchlib.ml.loaders._common import DATA_LOADER, SHUFFLE_BUFFER, Collate, streamed, too_few_shards


class Squirrel(Loader):
    summary = "Squirrel, streaming MessagePack shards and batching inside the workers."
    libraries = ("torch", "squirrel-core", "s3fs")
    imports = ("squirrel.driver", "squirrel.iterstream.torch_composables")
    format = "messagepack"
    options: ClassVar = {**DATA_LOADER, **SHUFFLE_BUFFER, **MessagePack.options}

    def open(self, feed: Feed) -> Source:
        from squirrel.driver import MessagepackDriver
        from squirrel.iterstream.torch_composables import SplitByRank, SplitByWorker
        from torch.utils.data import DataLoader

        keys, wanted = sorted(path.stem for path in feed.folder.glob("*.gz")), feed.wanted

        def batches(number: int) -> Any:
            rows = MessagepackDriver(feed.location).get_iter(
                keys_iterable=keys,
                shuffle_key_buffer=len(keys) if feed.shuffle else 1,
                # Unseeded, each worker would take its share of another order: some shards twice, others never.
                key_shuffle_kwargs={"seed": feed.seed + number},
                key_hooks=[SplitByRank, SplitByWorker],
                max_workers=0,  # or it starts threads of its own
                get_kwargs={"compression": None},
            )
            rows = rows.filter(lambda row: row["id"] in wanted) if feed.filtered else rows
            size = feed.options["shuffle_buffer"] if feed.shuffle else 1
            rows = rows.shuffle(size, seed=feed.seed + number)
            return rows.batched(feed.batch_size, Collate(feed.prepare), drop_last_if_not_full=False)

        source = streamed(batches, feed, DataLoader)
        source.warnings += too_few_shards(len(keys), feed)
        return source


COMPONENT = Squirrel()
