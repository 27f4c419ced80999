"""The user's own Parquet files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchlib.ml.datasets.arrow import ROWS_AT_A_TIME, Tables
from benchlib.ml.existing import Shard


class Parquet(Tables):
    summary = "Your own Parquet files, which the `datasets` loader reads in place."
    suffixes = (".parquet", ".pq")

    def schema(self, file: Path) -> Any:
        import pyarrow.parquet as pq

        return pq.read_schema(file)

    def batches(self, file: Path, names: list[str]) -> Iterator[Any]:
        import pyarrow.parquet as pq

        # With a buffer it holds a page at a time, and not a whole row group.
        with pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True) as table:
            yield from table.iter_batches(ROWS_AT_A_TIME, columns=names, use_threads=False)

    def reading_notes(self, files: Sequence[Path], shards: Sequence[Shard]) -> dict[str, Any]:
        return super().reading_notes(files, shards) | {"builder": "parquet", "maps": False}


COMPONENT = Parquet()
