"""A converted dataset on disk: the format's files, and the truth that trials are checked against."""

import shutil
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from benchlib.core.tasks import Task
from benchlib.store.files import read_cache, write_json

# The first ids are always probes, so that one small batch can show the pixels with the random steps off.
LEADING_PROBES = 16
# What a trial observes if it reads existing shards where they lie.
IN_PLACE = "in place"


class Sample(NamedTuple):
    id: int
    data: bytes
    label: int | bytes


@dataclass
class Converted:
    folder: Path
    # Encoded samples with labels, pickled items of a user's Dataset, or nothing: that Dataset is read in place.
    content: Literal["encoded", "objects", "in place"]
    samples: int = 0
    source_bytes: int = 0
    modality: str = "items"
    # Of the largest sample, and of the longest packed label.
    most_bytes: int = 0
    most_label_bytes: int = 0
    # The side of the images, when all are squares of one size.
    side: int | None = None
    # Each distinct file format and colour mode, such as "JPEG RGB", with the most pixels that such an image has.
    encodings: dict[str, int] = field(default_factory=dict)
    # The ids of the images that not every decoder reads, by their encoding.
    unusual: dict[str, list[int]] = field(default_factory=dict)
    # One more than the highest label, and the labels' names.
    classes: int = 0
    class_names: dict[str, str] = field(default_factory=dict)
    # A user's Dataset that can only be iterated.
    stream: bool = False
    # Whether the samples hold anything for `transform` to work on.
    takes_transform: bool = False
    # Whatever else its modality has noted.
    details: dict[str, Any] = field(default_factory=dict)
    # How long the format's writer took, and what it left.
    seconds: float | None = None
    disk_bytes: int | None = None
    # For a conversion of existing shards: how long reading them took, and each whole upload, by its URL.
    source_seconds: float | None = None
    uploads: dict[str, float] = field(default_factory=dict)
    # For existing shards that are read in place: what `InPlace` needs.
    existing: dict[str, Any] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unsteady: list[str] = field(default_factory=list)
    imports: dict[str, str] = field(default_factory=dict)
    used: dict[str, str] = field(default_factory=dict)

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        facts = read_cache(folder / "facts.json")
        return cls(folder, **facts) if facts and "modality" in facts else None  # older data is converted again

    @classmethod
    def of(cls, task: Task) -> Self | None:
        return cls.find(Path(task.data)) if task.data else None

    @staticmethod
    def remove(folder: Path) -> None:
        (folder / "facts.json").unlink(missing_ok=True)  # first, so that a half-removed one is not found
        shutil.rmtree(folder, ignore_errors=True)

    def save(self) -> None:
        write_json(self.folder / "facts.json", {k: v for k, v in asdict(self).items() if k != "folder"})

    @property
    def is_encoded(self) -> bool:
        return self.content == "encoded"

    @property
    def payload(self) -> Path:
        return self.folder / "payload"

    def files(self) -> list[Path]:
        return sorted(path for path in self.payload.rglob("*") if path.is_file())

    @property
    def probes(self) -> Path:
        """The source's bytes for some ids, written past the format so that they can test it."""
        return self.folder / "probes"

    def probe_ids(self) -> set[int]:
        return {int(path.name) for path in self.probes.iterdir()}

    def probe(self, sample_id: int) -> bytes:
        return (self.probes / str(sample_id)).read_bytes()

    @property
    def labels_file(self) -> Path:
        return self.folder / "labels.txt"

    @property
    def digests_file(self) -> Path:
        return self.folder / "digests.txt"

    def digests(self) -> list[str]:
        """Of each sample's bytes, in no particular order."""
        return self.digests_file.read_text().split()

    def labels(self) -> list[int | bytes]:
        return read_labels(self.labels_file)


def write_labels(path: Path, labels: Iterable[int | bytes]) -> None:
    with path.open("w") as stream:
        stream.writelines(f"x{label.hex()}\n" if isinstance(label, bytes) else f"{label}\n" for label in labels)


def read_labels(path: Path) -> list[int | bytes]:
    return [bytes.fromhex(line[1:]) if line[0] == "x" else int(line) for line in path.read_text().splitlines()]
