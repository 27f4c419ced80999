"""LitData's chunks."""

from pathlib import Path
from typing import ClassVar

from benchlib.components.formats._shards import OWN_SHARDS
from benchlib.core.loading import Format, Samples
from benchlib.core.settings import Settings


class LitData(Format):
    summary = "LitData chunks, with the source's bytes."
    libraries = ("litdata",)
    imports = ("litdata",)
    variables: ClassVar = {"LITDATA_DISABLE_VERSION_CHECK": "1", "LITDATA_CACHE_DIR": "{private}/litdata"}
    options = OWN_SHARDS

    def write(self, samples: Samples, folder: Path, options: Settings) -> None:
        # optimize() wraps this writer in spawned processes, and switches its caller to spawning too.
        from litdata.streaming import Cache

        limit = {"chunk_size": options["shard_size"]} if options["shard_size"] else {"chunk_bytes": "64MB"}
        writer = Cache(str(folder), **limit)
        for sample in samples:
            writer[sample.id] = sample._asdict()
        writer.done()
        writer.merge()


COMPONENT = LitData()
