"""A revision's own folder: where it lies, and whether trials can run in it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchlib.core.tasks import Task
from benchlib.store.files import OUTPUT_MARKER
from benchlib.store.git import Revision
from benchlib.store.typed import read_if_whole

_NEVER_SHARED = (".git", "__pycache__", ".snakemake")


@dataclass
class Receipt:
    """It is written last, so a checkout without one is what a kill or a failed build has left."""

    # git's hash of each tracked file.
    files: dict[str, str]
    # Those that were there before the build. What the build made is never mixed with the user's own builds.
    folders: list[str]
    # A hash of its untracked code, and for a working tree with changes its content. An edit leaves it of no use.
    loose_code: str
    uncommitted: str | None


@dataclass
class Checkout:
    revision: Revision
    root: Path
    # Where the spec's folder lies in it.
    folder: Path
    # A task whose `command` is the build.
    build: Task | None

    @property
    def receipt_file(self) -> Path:
        return self.root.with_suffix(".json")

    @property
    def log(self) -> Path:
        return self.root.with_suffix(".log")

    def receipt(self) -> Receipt | None:
        return read_if_whole(self.receipt_file, Receipt) if self.root.is_dir() else None

    def missing_links(self, untracked: Iterable[str], folders: set[str]) -> Iterator[str]:
        """Those of the user's untracked files and folders that cannot be reached from it yet."""
        for name in untracked:
            theirs, ours = self.revision.repository.root / name, self.root / name
            if theirs.name in _NEVER_SHARED or os.path.exists(theirs / OUTPUT_MARKER):
                continue
            if name in folders and theirs.is_dir():
                yield from self.missing_links((f"{name}/{each}" for each in os.listdir(theirs)), folders)
            elif not os.path.lexists(ours) and self._has_room_for(name):
                yield name

    def _has_room_for(self, name: str) -> bool:
        """A revision may have a file or a link where the working tree has a folder."""
        above = (self.root / each for each in Path(name).parents[:-1])
        return not any(each.is_symlink() or each.is_file() for each in above)
