"""Hub 3, an alias of Deep Lake 3, through its open-source .pytorch() loader."""

from typing import Any, ClassVar

from benchlib.core.contracts import Batch
from benchlib.core.options import Option, whole
from benchlib.ml import s3
from benchlib.ml.contracts.converted import Sample
from benchlib.ml.contracts.loading import Feed, Loader, Source
from benchlib.ml.formats.deeplake import OFFLINE
from benchlib.ml.formats.hub import Hub as HubFormat
from benchlib.ml.loaders._common import DECODER, PIN_MEMORY, pins_memory, too_few_shards


class Hub(Loader):
    summary = "Hub 3's .pytorch(). It reports to Sentry; benchlib blocks that with a dead proxy."
    libraries = ("torch", "hub", "deeplake")
    imports = ("torch", "hub")
    variables = OFFLINE
    format = "hub"
    options: ClassVar = {
        **PIN_MEMORY,
        **DECODER,
        "shuffle_buffer_mb": Option(whole(0), "Megabytes of prepared samples that it holds to shuffle.", 2048),
        **HubFormat.options,
    }

    def open(self, feed: Feed) -> Source:
        import hub
        from torch.utils.data import default_collate

        dataset = hub.load(feed.location, read_only=True, verbose=False, creds=s3.credentials() if feed.url else None)
        chunks = dataset["data"].chunk_engine.num_chunks

        def prepare(row: Any) -> dict[str, Any]:
            label = feed.labels.from_array(row["label"])
            # Its shuffle buffer can weigh only a dictionary.
            return feed.prepare(Sample(int(row["id"][0]), row["data"].tobytes(), label))._asdict()

        loader = (dataset[list(feed.ids)] if feed.filtered else dataset).pytorch(
            transform=prepare,
            num_workers=feed.workers,
            batch_size=feed.batch_size,
            collate_fn=lambda rows: default_collate([Batch(**row) for row in rows]),
            pin_memory=pins_memory(feed),
            shuffle=feed.shuffle,
            buffer_size=feed.options["shuffle_buffer_mb"],
            return_index=False,
        )
        # Ranks get equal shares, and the rest is left out. A rank's workers then take whole chunks.
        warnings = too_few_shards(chunks * feed.ranks, feed) if feed.shuffle else []
        return Source(lambda number: loader, may_drop=len(feed.ids) % feed.ranks, warnings=warnings)


COMPONENT = Hub()
