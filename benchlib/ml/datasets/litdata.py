"""The user's own folder of LitData chunks."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Failure
from benchlib.ml.contracts.columns import KEPT_AS_BYTES, TOKENS_ADVICE, Columns
from benchlib.ml.existing import Existing, Place, Shard
from benchlib.ml.formats.litdata import LitData as LitDataFormat


class LitData(Existing):
    summary = "Your own folder of LitData chunks, which the `litdata` loader reads in place."
    format = "litdata"
    extra = "litdata"
    libraries = ("litdata",)
    imports = ("litdata",)
    variables = LitDataFormat.variables
    index = "index.json"

    def listed(self, index: Any, place: Place) -> list[Shard]:
        config = index["config"] if index["chunks"] else None
        if config and config.get("item_loader") == "TokensLoader":
            raise Failure(f"{place.root} holds tokens, and this dataset reads only images; {TOKENS_ADVICE}")
        return [Shard(chunk["filename"], chunk["chunk_size"], None, (chunk, config)) for chunk in index["chunks"]]

    def rows(self, file: Path, shard: Shard, wanted: Columns) -> Iterator[Any]:
        from litdata import StreamingDataset

        chunk, config = shard.entry
        size, is_packed = file.stat().st_size, _is_packed(config)
        # A copy, because the library deletes a packed chunk once it has unpacked it, and refuses a link.
        with tempfile.TemporaryDirectory() as folder:
            shutil.copyfile(file, Path(folder, file.name))
            # It would wait for a short chunk to grow.
            own = chunk | {"filename": file.name} | ({} if is_packed else {"chunk_bytes": size})
            Path(folder, "index.json").write_text(json.dumps({"chunks": [own], "config": config}))
            yield from StreamingDataset(folder, serializers=as_bytes(), batch_decode=1)
        if size < chunk["chunk_bytes"] and not is_packed:
            raise ValueError(f"it has {size} bytes, and index.json gives it {chunk['chunk_bytes']}")

    def reading_notes(self, files: Sequence[Path], shards: Sequence[Shard]) -> dict[str, Any]:
        return {"unpacks": _is_packed(shards[0].entry[1]), "has_links": any(map(Path.is_symlink, files))}


def _is_packed(config: dict[str, Any]) -> bool:
    """As a whole file. The other levels are unpacked in memory."""
    return bool(config["compression"]) and config.get("compression_level") not in ("batch", "sample")


def as_bytes() -> dict[str, Any]:
    """Serializers that leave the decoding to the transform that all loaders run."""
    from litdata.streaming.serializers import BytesSerializer

    return {name: BytesSerializer() for name in KEPT_AS_BYTES}


COMPONENT = LitData()
