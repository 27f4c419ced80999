"""Datasets in a published layout, which are read where they lie or downloaded on request."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from benchlib.core.options import FLAG, TEXT, Option, choice
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Dataset, Download, Items
from benchlib.store.inputs import locate


def published_options(name: str, *splits: str) -> dict[str, Option]:
    return {
        "path": Option(TEXT, "Where it lies, or is downloaded to.", f"~/.cache/benchlib/{name}", is_path=True),
        "split": Option(choice(*splits), "Which part.", splits[0]),
        "download": Option(FLAG, "Fetch the publisher's archives if the data is not there.", False, is_path=True),
        "mirror": Option(TEXT, "A URL under which the same archives lie.", is_path=True),
        "checksums": Option(
            {"type": "object", "additionalProperties": TEXT},
            "Checksums by file name, for repacked archives.",
            is_path=True,
        ),
    }


class Published(Dataset):
    # The layout, for a message.
    expected: ClassVar[str]

    @abstractmethod
    def archives(self, options: Settings) -> dict[str, str]:
        """The checksum of each URL."""

    @abstractmethod
    def find(self, root: Path, options: Settings) -> Sequence[Path]:
        """Its parts under `root`, unpacked or not; none unless all are there."""

    @abstractmethod
    def generated(self, options: Settings) -> Items:
        """Items of its shape, and others for each split."""

    def splits(self, options: Settings, folder: Path) -> tuple[Settings, Settings] | None:
        training, held_out = self.options["split"].schema["enum"]
        return ({}, {"split": held_out}) if options["split"] == training else None

    def stand_in(self, options: Settings, folder: Path) -> Items | None:
        # A mirror is near, and is part of what the spec has to get right.
        return None if options["mirror"] or self.parts(options, folder) else self.generated(options)

    def parts(self, options: Settings, folder: Path) -> Sequence[Path]:
        return self.find(locate(options["path"], folder), options)

    def files(self, options: Settings, folder: Path) -> dict[str, Path]:
        return {part.name: part for part in self.parts(options, folder)}

    def downloads(self, options: Settings, folder: Path) -> list[Download]:
        root, wanted = locate(options["path"], folder), []
        for url, checksum in self.archives(options).items() if options["download"] else ():
            name = url.rpartition("/")[2]
            url = f"{options['mirror'].rstrip('/')}/{name}" if options["mirror"] else url
            wanted.append(Download(url, (options["checksums"] or {}).get(name, checksum).lower(), root / name))
        unpacked = set(self.parts(options, folder)) - {download.path for download in wanted}
        return [] if unpacked else wanted

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        if not options["download"] and not self.parts(options, folder):
            lacking = f"{locate(options['path'], folder)} does not hold {self.expected.format(**options)}"
            yield "path", f"{lacking}; set `path` to where the data lies, or add `download: true`"
        if options["mirror"] and not options["mirror"].startswith(("http://", "https://", "file://")):
            yield "mirror", "mirror is not a URL; begin it with https://"


def first_with(folders: Sequence[Path], *spellings: Sequence[str]) -> list[Path]:
    """From the first folder that has them all, a file for each list of names, in any letter case."""
    for folder in filter(Path.is_dir, folders):
        present = {path.name.lower(): path for path in folder.iterdir() if path.is_file()}
        found = [[present[name] for name in names if name in present] for names in spellings]
        if all(found):
            return [paths[0] for paths in found]
    return []
