"""Content hashes of the user's files, remembered so that unchanged files are not read again."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from benchlib.support.files import hash_file, read_cache, write_json

# A file can change twice within one tick of its file system's clock, so young files are always read.
_SETTLED_NS = 2_000_000_000


class Hashes:
    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._known: dict[str, list[str]] = read_cache(cache) or {}
        self._changed = False

    def of(self, path: Path) -> str:
        stat = path.stat()
        # The change time catches edits that put the modification time back.
        stamp = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"
        known = self._known.get(str(path))
        if known and known[0] == stamp:
            return known[1]
        content = hash_file(path)
        if time.time_ns() - stat.st_ctime_ns > _SETTLED_NS:
            self._known[str(path)] = [stamp, content]
            self._changed = True
        return content

    def if_file(self, path: Path) -> str | None:
        return self.of(path) if os.path.isfile(path) else None

    def changed(self, recorded: Mapping[str, str | None], folder: Path) -> list[str]:
        """The names whose files differ from what was recorded. None records that there was no file."""
        return [name for name, before in recorded.items() if self.if_file(folder / name) != before]

    def save(self) -> None:
        if self._changed:
            write_json(self._cache, self._known)
