"""The user's own folder of MDS shards."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchlib.ml.contracts.columns import KEPT_AS_BYTES, Columns
from benchlib.ml.existing import Existing, Place, Shard


class Mds(Existing):
    summary = "Your own folder of MDS shards, which the `streaming` loader reads in place."
    format = "mds"
    extra = "streaming"
    libraries = ("mosaicml-streaming",)
    imports = ("streaming",)
    index = "index.json"

    def listed(self, index: Any, place: Place) -> list[Shard]:
        return [_shard(entry, place) for entry in index["shards"]]

    def rows(self, file: Path, shard: Shard, wanted: Columns) -> Iterator[Any]:
        from streaming.base.compression import decompress
        from streaming.base.format import reader_from_json

        with tempfile.TemporaryDirectory() as folder:
            (raw := Path(folder, shard.entry["raw_data"]["basename"])).parent.mkdir(parents=True, exist_ok=True)
            if shard.entry["compression"]:
                raw.write_bytes(decompress(shard.entry["compression"], file.read_bytes()))
            else:
                raw.symlink_to(file)
            yield from reader_from_json(folder, None, shard.entry)

    def own_index(self, shards: Sequence[Shard]) -> Any:
        return {"version": 2, "shards": [shard.entry for shard in shards]}

    def reading_notes(self, files: Sequence[Path], shards: Sequence[Shard]) -> dict[str, Any]:
        return {"unpacks": any(shard.entry["compression"] for shard in shards)}


def _shard(entry: dict[str, Any], place: Place) -> Shard:
    entry["column_encodings"] = ["bytes" if name in KEPT_AS_BYTES else name for name in entry["column_encodings"]]
    if place.has(entry["raw_data"]["basename"]):  # an earlier reader has unpacked it, and the library would take that
        entry |= {"compression": None, "zip_data": None}
    stored = entry["zip_data"] or entry["raw_data"]
    return Shard(stored["basename"], entry["samples"], stored["bytes"], entry)


COMPONENT = Mds()
