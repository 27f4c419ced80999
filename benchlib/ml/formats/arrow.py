"""Arrow shards, which Hugging Face Datasets maps into memory."""

from pathlib import Path
from typing import ClassVar

from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Format, Samples
from benchlib.ml.formats._shards import EVEN_SHARDS, arrow_schema, blocks, shards, write_shards


class Arrow(Format):
    summary = "Arrow stream files, with the source's bytes."
    libraries = ("datasets", "pyarrow")
    imports = ("datasets",)
    variables: ClassVar = {
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_CACHE": "{private}/datasets",
    }
    options = EVEN_SHARDS

    def write(self, samples: Samples, folder: Path, options: Settings) -> None:
        from datasets.arrow_writer import ArrowWriter

        def write_shard(file: Path, ids: range) -> None:
            with file.open("wb") as stream:
                writer = ArrowWriter(schema=arrow_schema(samples), stream=stream)
                for block in blocks(samples, ids):
                    writer.write_batch(block)
                writer.finalize()

        write_shards(write_shard, folder, ".arrow", shards(len(samples), options["shard_size"]))


COMPONENT = Arrow()
