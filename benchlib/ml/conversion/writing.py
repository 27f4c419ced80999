"""The second half of a conversion, in the library's environment: from a spool to one format, on the clock."""

import os
import pickle
import shutil
from array import array
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from benchlib.components import registry
from benchlib.core.clock import time
from benchlib.core.contracts import Unsupported
from benchlib.core.tasks import Outcome, Task
from benchlib.ml import catalog, modalities
from benchlib.ml.contracts.converted import Converted, Sample
from benchlib.ml.contracts.loading import Samples
from benchlib.ml.conversion import existing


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
    """A dataset between its reader and the formats' writers, which may live in other environments."""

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


def write(task: Task) -> Outcome:
    assert task.spool and task.data and task.format
    source = Converted.find(Path(task.spool))
    assert source
    data = replace(source, folder=Path(task.data))
    if source.is_encoded:
        shutil.copytree(source.probes, data.probes)
        shutil.copy(source.labels_file, data.labels_file)
        shutil.copy(source.digests_file, data.digests_file)
    if task.format == existing.INDEX:
        existing.write_index(source, data)
        return Outcome()

    data_format, data.existing = catalog.data_format(task.format), {}
    if source.stream and (task.settings["dataset.limit"] or not data_format.reads_in_place):
        raise Unsupported("an iterable dataset has no ids, so it cannot be converted or given a limit")
    if not source.is_encoded and data_format.reads_in_place:
        replace(data, content="in place").save()
        return Outcome()

    data.payload.mkdir()
    registry.import_libraries(data_format)
    started = time.perf_counter()
    data.caveats = data_format.write(Spool(source), data.payload, task.format_options) or []
    data.seconds = time.perf_counter() - started
    data.save()
    return Outcome()
