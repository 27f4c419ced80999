"""Telling a cache from a dataset among the untracked files that a trial read: a program makes its cache again.

All rivals get the user's copy of a cache, so a change to the code that makes it would go unseen.
"""

import gzip
import hashlib
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from benchlib.core.settings import digest
from benchlib.core.tasks import Outcome, Task
from benchlib.run.private_writes import OVERLAY, View, best_method
from benchlib.run.processes.isolation import root_of, sharing_of
from benchlib.run.processes.reachable import sample_of_shared
from benchlib.run.processes.reads import noting_reads
from benchlib.run.sharing import remove
from benchlib.store.checkouts import is_binary
from benchlib.store.git import INTERPRETED
from benchlib.store.inputs import expand


class SharedReads:
    """Which of the user's untracked files a task reads and leaves as they were, but for its code and its `inputs`."""

    def __init__(self, task: Task, view: View) -> None:
        self._root, self._view, self._read = root_of(task), view, set[str]()
        self._before = {name: self._stamp(name) for name in (_possible_caches(task) if task.notes_shared_reads else ())}

    @contextmanager
    def watched(self) -> Iterator[None]:
        with noting_reads([str(self._root / name) for name in self._before], self._read, self._view):
            yield

    def names(self) -> list[str]:
        read = (name for name in self._before if str(self._root / name) in self._read)
        return [name for name in read if self._stamp(name) == self._before[name]]

    def rewritten(self) -> list[str]:
        return [name for name in self._before if self._stamp(name) != self._before[name]]

    def _stamp(self, name: str) -> tuple[str, int, int] | None:
        with suppress(OSError):
            status = (path := self._view.path(self._root / name)).stat()
            return str(path), status.st_size, status.st_mtime_ns
        return None


def _possible_caches(task: Task) -> list[str]:
    if not task.checkout and (task.nodes > 1 or best_method() != OVERLAY):  # nothing else can hide the user's own files
        return []
    declared = (path for pattern in task.inputs for path in expand(pattern, task.folder).values())
    differing = (path for copies in task.copies.values() for path in copies)
    root, known = root_of(task), {*task.pinned, *map(os.path.normpath, declared), *differing}
    names = (name for name in sample_of_shared(root, sharing_of(task)) if str(root / name) not in known)
    return [name for name in names if task.checkout or Path(name).suffix[1:] not in INTERPRETED]


def stale_binary(task: Task, outcome: Outcome) -> str | None:
    """No probe finds such a file, since no trial makes it again."""
    for name in outcome.shared_read if task.compiled_change else ():
        if is_binary(root_of(task) / name):
            return (
                f"{name} is your own untracked program, the same for revisions that differ in {task.compiled_change}; "
                "let `build` make it, or list it under `inputs` if it does not come from that code"
            )
    return None


def moved_aside(task: Task, scratch: Path) -> Task:
    """Without an overlay, a task that hides files gets a copy of its checkout to take them from."""
    if not (task.hidden and task.checkout) or best_method() == OVERLAY:
        return task
    copy = shutil.copytree(task.checkout, scratch.resolve() / "checkout", symlinks=True)
    old, new = (json.dumps(str(path))[1:-1] for path in (task.checkout, copy))
    return Task(**json.loads(json.dumps(vars(task)).replace(old, new)))


def hide(task: Task, view: View) -> None:
    """The checkout's links to them go. Without a checkout, the overlay has hidden them already."""
    root = view.path(root_of(task))
    for name in task.hidden if task.checkout else ():
        for folder in reversed(Path(name).parents[:-1]):
            _replace_link(root / folder)
        remove(root / name)


def _replace_link(path: Path) -> None:
    """By a folder of links, from which one can go without a write to the user's folder."""
    if path.is_symlink():
        target = path.parent / path.readlink()
        path.unlink()
        if target.is_dir():
            path.mkdir()
            for name in os.listdir(target):
                (path / name).symlink_to(target / name)


def remade(task: Task, view: View, rewritten: Iterable[str]) -> dict[str, str]:
    """Those of its `hidden` files and folders that are there again, and the files that it wrote along with them."""
    found, root = {}, str(root_of(task))
    for name in dict.fromkeys([*task.hidden, *rewritten]) if task.hidden else ():
        # Without an overlay, the user's own copy is still in sight.
        for path in [view.path(root) / name, *([view.path(Path(root, name))] if best_method() == OVERLAY else [])]:
            files = sorted(file for file in (path, *path.rglob("*")) if file.is_file() and not file.is_symlink())
            if files and name not in found:
                found[name] = digest([[str(file.relative_to(path)), _content(file, root)] for file in files])
    return found


def _content(file: Path, root: str) -> str:
    """Archives go by what they hold, since they also note when they were made."""
    with suppress(OSError, EOFError, zlib.error), gzip.open(file) as unpacked:
        return _hash(unpacked, root)
    with suppress(OSError, EOFError, zlib.error, RuntimeError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        if min((member.header_offset for member in archive.infolist()), default=None) == 0:  # nothing comes before it
            return digest([[member.filename, _hash(archive.open(member), root)] for member in archive.infolist()])
    with file.open("rb") as stream:
        return _hash(stream, root)


def _hash(stream: IO[bytes] | gzip.GzipFile, root: str) -> str:
    """An index of files may hold their full paths, which differ between checkouts and mean the same."""
    content = hashlib.sha256()
    while line := stream.readline(1 << 24):
        content.update(line.replace(os.fsencode(root), b""))
    return content.hexdigest()
