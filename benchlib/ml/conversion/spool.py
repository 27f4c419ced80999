"""A dataset between its reader and the formats' writers, which may live in other environments."""

import os
import pickle
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from benchlib.ml import modalities
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.loading import Sample, Samples


def append(stream: IO[bytes], content: bytes | Path, label: int | bytes) -> int:
    """Add a sample, and give its place. One that is a file already is not copied."""
    place = stream.tell()
    record = pickle.dumps((content if isinstance(content, bytes) else str(content), label), protocol=4)
    stream.write(len(record).to_bytes(8) + record)
    return place


def save_order(folder: Path, places: Iterable[int]) -> None:
    """Number the samples."""
    (folder / "order").write_bytes(array("q", places).tobytes())


class Spool(Samples):
    def __init__(self, facts: Converted) -> None:
        self._descriptor = os.open(facts.folder / "samples", os.O_RDONLY)
        self._places = array("q", (facts.folder / "order").read_bytes())
        self.total_bytes, self.most_bytes = facts.source_bytes, facts.most_bytes
        self.labels, self.most_pixels = modalities.find(facts.modality).labels(facts), facts.encodings

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        content, label = self.record(index)
        return Sample(int(index), content if isinstance(content, bytes) else Path(content).read_bytes(), label)

    def record(self, index: int) -> Any:
        # pread, because a writer's forks share the descriptor's position.
        length = int.from_bytes(os.pread(self._descriptor, 8, self._places[index]))
        return pickle.loads(os.pread(self._descriptor, length, self._places[index] + 8))
