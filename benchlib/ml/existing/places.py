"""A folder of shards, on this machine or in S3, and the files that a spec's `path` chooses in it."""

import glob
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from benchlib.core.contracts import Failure
from benchlib.store.hashes import hash_shards
from benchlib.store.inputs import locate

_WILDCARD = re.compile(r"[*?[]")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_MOST_NAMED = 1_000_000


class Place(ABC):
    """Names are relative to `root`. An empty `pattern` stands for the folder itself."""

    root: str
    pattern: str

    @abstractmethod
    def listed(self, depth: int) -> Collection[str]:
        """The files that lie so many folders down."""

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def local(self, name: str) -> Path:
        """The file on this machine, which is only to be read."""

    @abstractmethod
    def fingerprint(self, names: Sequence[str]) -> str: ...

    def require(self, names: Sequence[str], lister: str) -> None:
        if lost := [(number, name) for number, name in enumerate(names) if not self.has(name)]:
            more = f", and so are {len(lost) - 1} more" if lost[1:] else ""
            raise Failure(
                f"{self.root}/{lost[0][1]} is missing{more}; it is file {lost[0][0] + 1} of {len(names)} "
                f"in {lister}. Restore it, or name only the files that you have"
            )

    def matching(self, suffixes: tuple[str, ...]) -> list[str]:
        found = []
        for pattern in _expanded(self.pattern or "*"):
            if _WILDCARD.search(pattern):
                names = (name for name in sorted(self.listed(pattern.count("/"))) if PurePosixPath(name).match(pattern))
                found += [name for name in names if name.lower().endswith(suffixes) and not _is_hidden(name)]
            else:
                found.append(pattern)
        self.require(found := list(dict.fromkeys(found)), "`path`" if self.pattern else "the folder")
        return found


class Folder(Place):
    def __init__(self, path: str, folder: Path) -> None:
        named = locate(path, folder)
        if named.is_file():
            root, self.pattern = named.parent, glob.escape(named.name)
        elif named.is_dir():
            root, self.pattern = named, ""
        else:
            head, self.pattern = split_at_pattern(path)
            root = locate(head, folder)
        self.root = str(root.resolve())

    def listed(self, depth: int) -> Collection[str]:
        names = glob.iglob("*/" * depth + "*", root_dir=self.root)
        return [name for name in names if not self.local(name).is_dir()]

    def has(self, name: str) -> bool:
        return os.path.isfile(self.local(name))

    def read(self, name: str) -> bytes:
        return self.local(name).read_bytes()

    def local(self, name: str) -> Path:
        return Path(self.root, name)

    def fingerprint(self, names: Sequence[str]) -> str:
        return hash_shards(self.root, {name: self.local(name) for name in names})


def split_at_pattern(path: str) -> tuple[str, str]:
    """The folders before the first wildcard or brace, or else before the last name; and the rest."""
    parts = path.split("/")
    first = next((at for at, part in enumerate(parts) if is_pattern(part)), len(parts) - 1)
    return "/".join(parts[:first]) or ("/" if first else "."), "/".join(parts[first:])


def is_pattern(text: str) -> bool:
    return bool(_WILDCARD.search(text) or _BRACES.search(text))


def _expanded(pattern: str) -> Iterator[str]:
    """As a shell expands {000..009} and {a,b}."""
    if not (braces := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, listed = braces.groups()
    if not listed and not 0 <= int(last) - int(first) < _MOST_NAMED:
        raise Failure(f"{braces[0]} is no range of shards; write it like {{000..099}}")
    words = listed.split(",") if listed else [str(n).zfill(len(first)) for n in range(int(first), int(last) + 1)]
    for word in words:
        yield from _expanded(pattern[: braces.start()] + word + pattern[braces.end() :])


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") for part in name.split("/"))
