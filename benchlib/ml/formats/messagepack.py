"""Squirrel's MessagePack shards."""

from pathlib import Path

from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Format, Samples
from benchlib.ml.formats._shards import EVEN_SHARDS, shards, write_shards


class MessagePack(Format):
    summary = "MessagePack shards, with the source's bytes."
    libraries = ("squirrel-core",)
    imports = ("squirrel.serialization",)
    options = EVEN_SHARDS

    def write(self, samples: Samples, folder: Path, options: Settings) -> None:
        from squirrel.serialization import MessagepackSerializer

        # The store's own set() wants a whole shard in memory. It names them .gz even when they are not compressed.
        def write_shard(file: Path, ids: range) -> None:
            rows = (samples[sample_id]._asdict() for sample_id in ids)
            MessagepackSerializer.serialize_shard_to_file(rows, str(file), compression=None)

        write_shards(write_shard, folder, ".gz", shards(len(samples), options["shard_size"]))


COMPONENT = MessagePack()
