"""WebDataset over tar shards."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, ClassVar

from benchlib.core.contracts import Batch, Feed, Loader, Sample, Unsupported
from benchlib.core.options import Option, whole


class WebDataset(Loader):
    summary = "WebDataset, streaming tar shards and batching inside the workers."
    libraries = ("torch", "webdataset")
    format = "tar"
    options: ClassVar = {
        "prefetch": Option(whole(1), "Batches that each worker keeps ready.", 2),
        "shuffle_buffer": Option(whole(1), "Samples that each worker holds to shuffle.", 1000),
    }

    def open(self, feed: Feed) -> Callable[[int], Iterable[Any]]:
        import webdataset as wds
        from torch.utils.data import default_collate

        shards = sorted(map(str, feed.folder.glob("*.tar")))
        if feed.workers > len(shards):
            raise Unsupported(f"{feed.workers} workers cannot share {len(shards)} shards; use fewer workers")

        def epoch(number: int) -> Iterable[Any]:
            seed = feed.seed + number
            # The buffer comes before decoding, so that it holds small encoded samples.
            mixing = [wds.shuffle(feed.options["shuffle_buffer"], seed=seed)] if feed.shuffle else []
            pipeline = wds.DataPipeline(
                wds.SimpleShardList(shards, seed=seed if feed.shuffle else None),
                wds.split_by_worker,
                _open_shards,
                wds.tariterators.tar_file_expander,
                wds.tariterators.group_by_keys,
                *mixing,
                wds.map(partial(_prepare, feed.prepare)),
                wds.batched(feed.batch_size, collation_fn=default_collate),
            )
            prefetch = feed.options["prefetch"] if feed.workers else None
            loader: Iterable[Any] = wds.WebLoader(
                pipeline, batch_size=None, num_workers=feed.workers, prefetch_factor=prefetch
            )
            return loader

        return epoch


def _open_shards(shards: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    # The library's opener reads a path as a URL, which cuts it at `#`, `?` or `;`.
    for shard in shards:
        with open(shard["url"], "rb") as stream:
            yield shard | {"stream": stream}


def _prepare(prepare: Callable[[Sample], Batch], members: dict[str, Any]) -> Batch:
    return prepare(Sample(int(members["__key__"]), members["data"], int(members["cls"])))


COMPONENT = WebDataset()
