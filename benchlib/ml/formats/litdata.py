"""LitData's chunks."""

from pathlib import Path
from typing import ClassVar

from benchlib.core.settings import Settings
from benchlib.ml.contracts.converted import write_labels
from benchlib.ml.contracts.loading import Format, Samples
from benchlib.ml.formats._shards import OWN_SHARDS
from benchlib.ml.formats.files import INDEX
from benchlib.ml.modalities.tokens import stored_ids


class LitData(Format):
    summary = "LitData chunks, with the source's bytes. Tokens are written for its TokensLoader."
    libraries = ("litdata",)
    imports = ("litdata",)
    variables: ClassVar = {"LITDATA_DISABLE_VERSION_CHECK": "1", "LITDATA_CACHE_DIR": "{private}/litdata"}
    options = OWN_SHARDS

    def write(self, samples: Samples, folder: Path, options: Settings) -> None:
        # optimize() wraps this writer in spawned processes, and switches its caller to spawning too.
        from litdata.streaming import Cache, TokensLoader

        blocks, size = stored_ids(samples.labels), options["shard_size"]
        # It measures a chunk of tokens in tokens.
        limit = {"chunk_size": size * (blocks.length if blocks else 1)} if size else {"chunk_bytes": "64MB"}
        writer = Cache(str(folder), item_loader=TokensLoader() if blocks else None, **limit)
        for sample in samples:
            # Its reader cuts a chunk into equal blocks and drops the rest, so each block is stored with its padding.
            writer[sample.id] = blocks.filled(blocks.array(sample.data), blocks.dtype) if blocks else sample._asdict()
        if blocks:  # such chunks hold nothing but tokens
            write_labels(folder / INDEX, (sample.label for sample in samples))
        writer.done()
        writer.merge()


COMPONENT = LitData()
