"""A converted dataset on disk: the format's files, and the truth that trials are checked against."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

from benchlib.support.files import read_cache, read_json, write_json


@dataclass
class Converted:
    folder: Path
    # Encoded images with labels, pickled items of a user's Dataset, or nothing: that Dataset is read in place.
    content: Literal["images", "objects", "in place"]
    samples: int = 0
    # The side of the images, when all are squares of one size.
    side: int | None = None
    warnings: list[str] = field(default_factory=list)
    unsteady: list[str] = field(default_factory=list)
    imports: dict[str, str] = field(default_factory=dict)

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        facts = read_cache(folder / "facts.json")
        return cls(folder, **facts) if facts else None

    def save(self) -> None:
        write_json(self.folder / "facts.json", {k: v for k, v in asdict(self).items() if k != "folder"})

    @property
    def payload(self) -> Path:
        return self.folder / "payload"

    @property
    def probes(self) -> Path:
        """The source's bytes for some ids, written past the format so that they can test it."""
        return self.folder / "probes"

    def save_labels(self, labels: list[int]) -> None:
        write_json(self.folder / "labels.json", labels)

    def labels(self) -> list[int]:
        labels: list[int] = read_json(self.folder / "labels.json")
        return labels
