"""One file per sample."""

from collections.abc import Iterable
from pathlib import Path

from benchlib.core.contracts import Batch, Feed, Format, Sample
from benchlib.support.files import read_json, write_json

_FILES_PER_FOLDER = 1000


def _name(sample_id: int) -> str:
    return f"{sample_id // _FILES_PER_FOLDER}/{sample_id}"


class Files(Format):
    summary = "One file per image, with the source's bytes."
    reads_in_place = True

    def write(self, samples: Iterable[Sample], count: int, folder: Path) -> None:
        labels = []
        for sample in samples:
            path = folder / _name(sample.id)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(sample.data)
            labels.append(sample.label)
        write_json(folder / "index.json", labels)


class FileDataset:
    """A map-style torch dataset over this format. Each item is a Batch of one sample."""

    def __init__(self, feed: Feed) -> None:
        self.folder = str(feed.folder)
        self.prepare = feed.prepare
        self.labels: list[int] = read_json(feed.folder / "index.json")

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Batch:
        label = self.labels[index]
        with open(f"{self.folder}/{_name(index)}", "rb") as stream:
            return self.prepare(Sample(int(index), stream.read(), label))


COMPONENT = Files()
