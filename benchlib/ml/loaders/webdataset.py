"""WebDataset over tar shards."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, ClassVar

from benchlib.core.contracts import Batch, Unsupported
from benchlib.ml.contracts.converted import Sample
from benchlib.ml.contracts.loading import Feed, Loader, Source
from benchlib.ml.formats.tar import Tar
from benchlib.ml.loaders._common import DATA_LOADER, SHUFFLE_BUFFER, shard_locations, streamed, too_few_shards
from benchlib.ml.s3 import open_stream


class WebDataset(Loader):
    summary = "WebDataset, streaming tar shards and batching inside the workers."
    libraries = ("torch", "webdataset")
    imports = ("torch", "webdataset")
    format = "tar"
    takes_turns = True
    options: ClassVar = {**DATA_LOADER, **SHUFFLE_BUFFER, **Tar.options}

    def open(self, feed: Feed) -> Source:
        import webdataset as wds
        from torch.utils.data import default_collate

        shards, wanted = shard_locations(feed, ".tar"), feed.wanted
        # A smoke run takes few of the user's shards, and must not refuse what a full one would not.
        if (shortage := too_few_shards(len(shards), feed)) and not (feed.existing and feed.existing.is_cut):
            raise Unsupported(shortage[0])  # as the library's own WebDataset class refuses to

        def prepare(members: dict[str, Any]) -> Batch:
            label = members[feed.labels.suffix]
            label = label if feed.labels.is_packed else int(label)
            return feed.prepare(Sample(int(members["__key__"]), members["data"], label))

        def numbered(rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
            assert feed.existing
            for sample_id, data, label in map(feed.existing.sample, rows):
                yield {"__key__": sample_id, "data": data, feed.labels.suffix: label}

        def batches(number: int) -> Any:
            seed = feed.seed + number
            choosing = [wds.select(lambda members: int(members["__key__"]) in wanted)] if feed.filtered else []
            # The buffer comes before decoding, so that it holds small encoded samples.
            mixing = [wds.shuffle(feed.options["shuffle_buffer"], seed=seed)] if feed.shuffle else []
            return wds.DataPipeline(
                wds.SimpleShardList(shards, seed=seed if feed.shuffle else None),
                wds.split_by_node,
                wds.split_by_worker,
                _open_shards,
                wds.tariterators.tar_file_expander,
                wds.tariterators.group_by_keys,
                *([numbered] if feed.existing else []),
                *choosing,
                *mixing,
                wds.map(prepare),
                wds.batched(feed.batch_size, collation_fn=default_collate),
            )

        return replace(streamed(batches, feed, wds.WebLoader), warnings=shortage)


def _open_shards(shards: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    # The library's opener reads a path as a URL, which cuts it at `#`, `?` or `;`, and needs a program for S3.
    for shard in shards:
        with closing(open_stream(shard["url"])) as stream:
            yield shard | {"stream": stream}


COMPONENT = WebDataset()
