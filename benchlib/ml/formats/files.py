"""One file per sample."""

from itertools import chain
from pathlib import Path

from benchlib.core.contracts import Batch
from benchlib.core.settings import Settings
from benchlib.devices.cpu.parallel import in_parallel
from benchlib.ml.contracts.converted import Sample, read_labels, write_labels
from benchlib.ml.contracts.loading import Feed, Format, Samples
from benchlib.ml.formats._shards import shards
from benchlib.ml.s3 import open_stream

_FILES_PER_FOLDER = 1000
INDEX = "labels.txt"


def file_name(sample_id: int) -> str:
    return f"{sample_id // _FILES_PER_FOLDER}/{sample_id}"


class Files(Format):
    summary = "One file per image, with the source's bytes."
    reads_in_place = True

    def write(self, samples: Samples, folder: Path, options: Settings) -> None:
        def write_folder(ids: range) -> list[int | bytes]:
            (folder / file_name(ids[0])).parent.mkdir()
            return [_stored(samples[sample_id], folder) for sample_id in ids]

        labels = in_parallel(write_folder, shards(len(samples), _FILES_PER_FOLDER))
        write_labels(folder / INDEX, chain.from_iterable(labels))


def _stored(sample: Sample, folder: Path) -> int | bytes:
    with open(f"{folder}/{file_name(sample.id)}", "wb") as stream:
        stream.write(sample.data)
    return sample.label


class FileDataset:
    """A map-style torch dataset over the wanted ids, on disk or in S3. Each item is a Batch of one sample."""

    def __init__(self, feed: Feed) -> None:
        self.location, self.prepare, self.ids = feed.location, feed.prepare, feed.ids
        self.labels = read_labels(feed.folder / INDEX)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Batch:
        sample_id = self.ids[index]
        with open_stream(f"{self.location}/{file_name(sample_id)}", buffering=0) as stream:
            return self.prepare(Sample(sample_id, stream.read(), self.labels[sample_id]))


COMPONENT = Files()
