"""LitData's StreamingDataset and StreamingDataLoader."""

from collections.abc import Iterator
from typing import Any, ClassVar

from benchlib.core.contracts import Unsupported
from benchlib.core.options import Option, whole
from benchlib.ml import s3
from benchlib.ml.contracts.converted import read_labels
from benchlib.ml.contracts.loading import Feed, Loader, Source
from benchlib.ml.datasets.litdata import as_bytes
from benchlib.ml.formats.files import INDEX
from benchlib.ml.formats.litdata import LitData as LitDataFormat
from benchlib.ml.loaders._common import DATA_LOADER, Collate, row_id, unless_filtered, worker_arguments
from benchlib.ml.modalities.tokens import stored_ids


def _item_loader(feed: Feed) -> Any:
    """Its TokensLoader, with each block in a row like that of any other sample. None unless the samples are tokens."""
    if not (blocks := stored_ids(feed.labels)):
        return None
    import litdata
    import numpy as np

    labels = np.array(read_labels(feed.folder / INDEX))

    # LitData holds the class's name against the one that wrote the chunks.
    class TokensLoader(litdata.TokensLoader):  # type: ignore[misc]
        def load_item_from_chunk(self, index: int, *place: Any) -> dict[str, Any]:
            return {"id": int(index), "data": super().load_item_from_chunk(index, *place), "label": int(labels[index])}

    return TokensLoader(blocks.length)


class LitData(Loader):
    summary = "LitData, streaming its chunks; from S3 through a cache on disk."
    libraries = ("torch", "litdata")
    imports = ("litdata",)
    variables = LitDataFormat.variables
    format = "litdata"
    options: ClassVar = {
        **DATA_LOADER,
        "shuffle_buffer": Option(whole(1), "Neighbouring samples that it shuffles as a block. Default: the library's."),
        **LitDataFormat.options,
    }

    def open(self, feed: Feed) -> Source:
        from litdata import StreamingDataLoader, StreamingDataset
        from litdata.streaming import downloader

        if feed.url and s3.credentials().get("endpoint_url", "").startswith("http:"):
            downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no public switch for this
        wanted, id_of = feed.wanted, row_id(feed)

        class Filtered(StreamingDataset):  # type: ignore[misc]
            def __next__(self) -> Any:
                while id_of(row := super().__next__()) not in wanted:
                    pass
                return row

        dataset = (Filtered if feed.filtered else StreamingDataset)(
            **_source(feed),
            item_loader=_item_loader(feed),
            shuffle=feed.shuffle,
            seed=feed.seed,
            item_shuffle_window=feed.options["shuffle_buffer"],
            batch_decode=1,  # its choice for images, which it cannot tell that these bytes are
            drop_last=False,  # with several ranks its default drops up to a batch for each
        )
        if feed.existing:  # a limit takes the first chunks
            del dataset.subsampled_files[len(feed.existing.shards) :]
            del dataset.region_of_interest[len(feed.existing.shards) :]
        collate = Collate(feed.prepare, feed.existing)
        arguments = worker_arguments(feed) | {"batch_size": feed.batch_size, "collate_fn": collate}
        loader = StreamingDataLoader(dataset, **arguments)

        def end_workers() -> None:
            loader._iterator = None  # the two refer to each other, and the collector would take 5 s for each worker

        def batches(number: int) -> Iterator[Any]:
            try:
                yield from loader
            except GeneratorExit:  # a kept worker counts only the epochs that it finishes, and would repeat this one
                end_workers()
                raise

        return Source(batches, close=end_workers, resumable=lambda: unless_filtered(feed, loader))


def _source(feed: Feed) -> dict[str, Any]:
    if not feed.existing:
        return {"input_dir": feed.location, "cache_dir": str(feed.cache) if feed.url else None}
    if feed.existing.notes["has_links"]:
        raise Unsupported("litdata does not follow links to its chunks; name a folder that holds the files themselves")
    # It would unpack compressed chunks in the user's folder, and delete them there. With `local:` it works on copies.
    fetched = feed.url or (f"local:{feed.existing.root}" if feed.existing.notes["unpacks"] else None)
    cache = str(feed.cache) if fetched else None
    return {"input_dir": fetched or feed.existing.root, "cache_dir": cache, "serializers": as_bytes()}


COMPONENT = LitData()
