"""Reading, hashing and atomically writing files, and telling the user's own from the rest."""

import errno
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from benchlib.core.settings import digest

# Marks folders that benchlib fills, so that they never count as anybody's input.
OUTPUT_MARKER = ".benchlib-output"
DRAFT_NAME = re.compile(r"\..+\.(csv|figures|html|json|pickle|stamp)\.\d+\.draft")
PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY, _BENCHLIB = Path(os.__file__).parent, Path(__file__).parents[1]
# A write that failed may have freed a little again.
_FULL_BYTES = 1 << 20
_REMEDY = "free some space, and the same command carries on"

# A file can change twice within one tick of its file system's clock, so young files are always read.
_SETTLED_NS = 2_000_000_000


@cache
def is_users(file: str | Path) -> bool:
    """Whether a file is the user's own, and not part of Python, of an installed library or of benchlib."""
    path = Path(file)
    is_installed = PACKAGE_FOLDERS.intersection(path.parts) or str(file).startswith("<frozen")
    return not (is_installed or path.is_relative_to(_STANDARD_LIBRARY) or path.is_relative_to(_BENCHLIB))


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encoded(text))


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def write_bytes(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def remove_drafts(folder: Path) -> None:
    """Those that a kill has left of `write_text`."""
    for draft in folder.glob(".*.draft"):
        if DRAFT_NAME.fullmatch(draft.name):
            draft.unlink(missing_ok=True)


def remove_tree(folder: Path) -> None:
    """If it is there. A build may leave folders that cannot be written to, as Go's does."""
    for parent, inner, _ in os.walk(folder):
        for subfolder in (Path(parent, name) for name in inner):
            with suppress(OSError):
                if not subfolder.is_symlink():
                    subfolder.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_cache(path: Path) -> Any:
    """JSON that can be made again: None where it is absent or damaged."""
    try:
        return read_json(path)
    except (OSError, ValueError):
        return None


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def mark_as_output(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / OUTPUT_MARKER).touch()


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def full_disk(*folders: Path) -> str | None:
    """What to tell the user, if one of these folders or the temporary one has no room."""
    for folder in (*folders, Path(tempfile.gettempdir())):
        if folder.is_dir() and shutil.disk_usage(folder).free < _FULL_BYTES:
            return f"the disk of {folder.absolute()} is full; {_REMEDY}"
    return None


def is_out_of_room(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def complaint(error: OSError) -> str:
    remedy = f"; {_REMEDY}" if is_out_of_room(error) else ""
    return f"{error.filename or 'benchlib'}: {error.strerror or error}{remedy}"


class Hashes:
    """Content hashes of the user's files, remembered so that unchanged files are not read again."""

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
