"""A revision's own folder: where it lies, and whether trials can run in it."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

from benchlib.core.tasks import Task
from benchlib.store.files import OUTPUT_MARKER
from benchlib.store.git import Revision
from benchlib.store.ownership import written_by_benchlib
from benchlib.store.paths import Store
from benchlib.store.typed import read_if_whole, write_typed

NEVER_SHARED = (".git", "__pycache__", ".snakemake")
MOST_COPIED_FILES = 5_000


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
    toolchain: str = ""


@dataclass
class Sharing:
    """What a checkout has of the user's untracked files, by their names from the repository's root."""

    repository: str
    # Links through which writes are meant to reach the user's files.
    writable: list[str]
    # Links that must be guarded.
    links: list[str] = field(default_factory=list)
    copies: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, root: Path) -> Self | None:
        return read_if_whole(root / ".git" / "sharing.json", cls)

    def save(self, root: Path) -> None:
        write_typed(root / ".git" / "sharing.json", self)

    def holds(self, name: str) -> bool:
        return any(map(Path(name).is_relative_to, [*self.links, *self.copies, *self.writable]))

    def outdated(self, root: Path) -> list[str]:
        """Those that the user has changed or removed since, or that a trial has replaced."""
        theirs = Path(self.repository)
        links = [name for name in self.links if not ((root / name).is_symlink() and os.path.lexists(theirs / name))]
        return links + [name for name in self.copies if stamps(root / name) != stamps(theirs / name)]


@dataclass
class Checkout:
    revision: Revision
    root: Path
    # Where the spec's folder lies in it.
    folder: Path
    # A task whose `command` is the build.
    build: Task | None
    # What the spec lists under these settings, from the repository's root.
    writable: list[str]
    unshared: list[str]
    # A hash of the compilers that its build would use, and of their options.
    toolchain: str

    @property
    def receipt_file(self) -> Path:
        return self.root.with_suffix(".json")

    @property
    def log(self) -> Path:
        return self.root.with_suffix(".log")

    def receipt(self) -> Receipt | None:
        receipt = read_if_whole(self.receipt_file, Receipt) if self.root.is_dir() else None
        return receipt if receipt and receipt.toolchain == self.toolchain else None

    def missing(self, untracked: Iterable[str], folders: set[str]) -> Iterator[str]:
        """Those of the user's untracked files and folders that cannot be reached from it yet."""
        is_mixed = cache(holds_output)
        for name in untracked:
            theirs, ours = self.revision.repository.root / name, self.root / name
            if theirs.name in NEVER_SHARED or any(map(Path(name).is_relative_to, [*self.unshared, *self.writable])):
                continue
            if (is_mixed(theirs.parent) or is_mixed(theirs)) and written_by_benchlib(theirs):
                continue
            if (name in folders or is_mixed(theirs)) and theirs.is_dir():
                yield from self.missing((f"{name}/{inner}" for inner in os.listdir(theirs)), folders)
            elif not os.path.lexists(ours) and has_room_for(self.root, name):
                yield name

    def unlinked_writable(self) -> list[str]:
        theirs = self.revision.repository.root
        return [
            name
            for name in self.writable
            if not (theirs / name).exists() or (has_room_for(self.root, name) and not (self.root / name).is_symlink())
        ]


def holds_output(folder: Path) -> bool:
    """Whether benchlib writes to it. It may hold files of the user's as well."""
    if os.path.exists(folder / OUTPUT_MARKER):
        return True
    if not os.path.exists(folder.parent / OUTPUT_MARKER):
        return False
    store = Store(folder.parent.parent, folder.parent.name)
    fixed = (store.data, store.trials, store.trace("any").parent, store.entries_csv.parent)
    return folder in fixed or any(map(written_by_benchlib, store.tables(folder.name)))


def is_binary(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"\x7fELF"
    return False


def has_room_for(root: Path, name: str) -> bool:
    """A revision may have a file or a link where the working tree has a folder."""
    return not any((root / folder).is_symlink() or (root / folder).is_file() for folder in Path(name).parents[:-1])


def stamps(path: Path) -> dict[str, tuple[int, int] | None] | None:
    """The size and time of each file at or under a path, through links, and None for each folder, parents first.

    It is None itself if there are too many to copy, or some cannot be read.
    """
    found: dict[str, tuple[int, int] | None] = {}
    pending = [""]
    try:
        while pending and len(found) + len(pending) <= MOST_COPIED_FILES:
            inner = path / (name := pending.pop())
            if inner.name in NEVER_SHARED or not inner.exists():
                continue
            if not os.access(inner, os.R_OK):
                return None
            if stat.S_ISDIR((status := inner.stat()).st_mode):
                found[name] = None
                pending += (os.path.join(name, entry) for entry in os.listdir(inner))
            elif stat.S_ISREG(status.st_mode):
                found[name] = status.st_size, status.st_mtime_ns
    except OSError:
        return None
    return None if pending else found
