"""The user's own Arrow files, or a folder that Hugging Face's `save_to_disk` wrote."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchlib.ml.datasets._tables import ROWS_AT_A_TIME, Tables
from benchlib.ml.existing.dataset import Shard
from benchlib.ml.existing.places import Place

_FILE_FORM = b"ARROW1"


class Arrow(Tables):
    summary = "Your own Arrow files, which the `datasets` loader reads in place."
    suffixes = (".arrow", ".feather")
    index = "state.json"

    def listed(self, index: Any, place: Place) -> list[Shard]:
        return [Shard(entry["filename"]) for entry in index["_data_files"]]

    def schema(self, file: Path) -> Any:
        return _reader(file).schema

    def batches(self, file: Path, names: list[str]) -> Iterator[Any]:
        reader = _reader(file)
        for batch in reader if _is_stream(file) else map(reader.get_batch, range(reader.num_record_batches)):
            yield from (batch.select(names).slice(at, ROWS_AT_A_TIME) for at in range(0, len(batch), ROWS_AT_A_TIME))

    def reading_notes(self, files: Sequence[Path], shards: Sequence[Shard]) -> dict[str, Any]:
        # Hugging Face maps only the stream form into memory.
        return super().reading_notes(files, shards) | {"builder": "arrow", "maps": all(map(_is_stream, files))}


def _is_stream(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(_FILE_FORM)) != _FILE_FORM


def _reader(file: Path) -> Any:
    import pyarrow as pa

    return (pa.ipc.open_stream if _is_stream(file) else pa.ipc.open_file)(pa.OSFile(str(file)))


COMPONENT = Arrow()
