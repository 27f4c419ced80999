"""The user's own Arrow files, or a folder that Hugging Face's `save_to_disk` wrote."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Failure
from benchlib.core.settings import load_json
from benchlib.ml.contracts.columns import Columns
from benchlib.ml.existing import Existing, Place, Shard

ROWS_AT_A_TIME = 64
_FILE_FORM = b"ARROW1"


class Tables(Existing):
    """What Parquet and Arrow files share."""

    format = "arrow"
    extra = "datasets"
    libraries = ("pyarrow",)
    imports = ("pyarrow.parquet",)

    @abstractmethod
    def schema(self, file: Path) -> Any: ...

    @abstractmethod
    def batches(self, file: Path, names: list[str]) -> Iterator[Any]:
        """Small record batches of these columns."""

    def rows(self, file: Path, shard: Shard, wanted: Columns) -> Iterator[Any]:
        unread = dict.fromkeys(names := self.schema(file).names)  # a message names them all
        for batch in self.batches(file, wanted.among(names) or names):
            batch.validate(full=True)
            yield from (unread | row for row in batch.to_pylist())

    def reading_notes(self, files: Sequence[Path], shards: Sequence[Shard]) -> dict[str, Any]:
        return {"columns": self.schema(files[0]).names}

    def label_names(self, file: Path, wanted: Columns) -> Mapping[int, str]:
        """Those of Hugging Face's ClassLabel."""
        try:
            features = load_json((self.schema(file).metadata or {}).get(b"huggingface", "{}")).get("info", {})
        except ValueError as error:
            raise Failure(f"the Hugging Face metadata of {file} is not JSON ({error}); write the file again") from None
        feature: dict[str, Any] = next(filter(None, map(features.get("features", {}).get, wanted.label)), {})
        return dict(enumerate(feature.get("names", [])))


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
