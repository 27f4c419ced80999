"""Content hashes of the user's files, remembered so that unchanged files are not read again."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from benchlib.core.settings import digest
from benchlib.store.files import hash_file, read_cache, user_cache, write_json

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

    def of_files(self, files: Mapping[str, Path]) -> str:
        return digest({name: self.of(path) for name, path in files.items()})

    def changed(self, recorded: Mapping[str, str], folder: Path) -> list[str]:
        """The names whose files are gone, or differ from what was recorded."""
        return [name for name in recorded if not (folder / name).is_file() or self.of(folder / name) != recorded[name]]

    def save(self) -> None:
        if self._changed:
            write_json(self._cache, self._known)


def hash_shards(root: str, files: Mapping[str, Path]) -> str:
    """Remembered outside the project, which `benchlib plan` does not write to, so that each is read only once."""
    hashes = Hashes(user_cache() / "benchlib" / "shards" / f"{digest(root)}.json")
    content = hashes.of_files(files)
    with suppress(OSError):  # a home folder may be read-only
        hashes.save()
    return content
