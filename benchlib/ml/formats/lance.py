"""Lance's columnar format, made for random access."""

from pathlib import Path

from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Format, Samples
from benchlib.ml.formats._shards import OWN_SHARDS, arrow_schema, blocks


class Lance(Format):
    summary = "A Lance dataset, with the source's bytes."
    libraries = ("pylance", "pyarrow")
    imports = ("lance",)
    options = OWN_SHARDS

    def write(self, samples: Samples, folder: Path, options: Settings) -> None:
        import lance
        import pyarrow as pa

        schema = arrow_schema(samples)
        batches = (pa.record_batch(block, schema=schema) for block in blocks(samples, range(len(samples))))
        limit = {"max_rows_per_file": options["shard_size"]} if options["shard_size"] else {}
        lance.write_dataset(pa.RecordBatchReader.from_batches(schema, batches), str(folder), **limit)


COMPONENT = Lance()
