"""MosaicML Streaming's shards."""

from pathlib import Path

from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Format, Samples
from benchlib.ml.formats._shards import OWN_SHARDS, shard_bytes
from benchlib.ml.modalities.tokens import stored_ids


class Mds(Format):
    summary = "MDS shards, with the source's bytes. Tokens are a column of arrays."
    libraries = ("mosaicml-streaming",)
    imports = ("streaming",)
    options = OWN_SHARDS

    def write(self, samples: Samples, folder: Path, options: Settings) -> None:
        from streaming import MDSWriter

        # Its `jpeg` type would encode the images again.
        columns = {"id": "int", "data": "bytes", "label": "bytes" if samples.labels.is_packed else "int"}
        if blocks := stored_ids(samples.labels):
            columns["data"] = f"ndarray:{blocks.dtype}"
        limit = {"size_limit": shard_bytes(samples, options["shard_size"])} if options["shard_size"] else {}
        with MDSWriter(columns=columns, out=str(folder), **limit) as writer:
            for sample in samples:
                writer.write(sample._asdict() | ({"data": blocks.array(sample.data)} if blocks else {}))


COMPONENT = Mds()
