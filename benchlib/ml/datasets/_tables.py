"""What Parquet and Arrow files share."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Failure
from benchlib.core.settings import load_json
from benchlib.ml.existing.columns import Columns
from benchlib.ml.existing.dataset import Existing, Shard

ROWS_AT_A_TIME = 64


class Tables(Existing):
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
