"""Watching the user's files across a task, so that no result is stored under content that it did not see."""

import ctypes
import glob
import importlib.util
import os
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from benchlib.components.plugins import import_root
from benchlib.core.tasks import Outcome, Task
from benchlib.run.private_writes import View
from benchlib.store.hashes import Hashes
from benchlib.store.inputs import expand, named_files


class FileWatch:
    def __init__(self, task: Task, hashes: Hashes) -> None:
        self._task, self._hashes = task, hashes
        named = self._named()
        self._stamps = {name: _stamps(files) for name, files in named.items()}
        self._contents = {name: hashes.of_files(files) for name, files in named.items()}
        for path in task.pinned:
            _drop_outdated_bytecode(path)

    def conclude(self, outcome: Outcome, read: set[str]) -> Outcome:
        """`read` are the paths of those of the task's `copies` that it read."""
        task = self._task
        if edited := self._hashes.changed(task.pinned, task.folder):
            return Outcome("error", f"{edited[0]} was edited during the run; run again to measure the new code")
        outcome.written += [name for name, files in self._named().items() if _stamps(files) != self._stamps[name]]
        for place, (name, content) in enumerate(self._contents.items()):
            # A word that names no file may be a secret, so it goes by its place.
            outcome.files[name if self._stamps[name] or name in outcome.written else f"#{place}"] = content
        outcome.unsteady += [
            pattern
            for pattern, content in task.inputs.items()
            if self._hashes.of_files(expand(pattern, task.folder)) != content
        ]
        for name in dict.fromkeys(outcome.unsteady):
            outcome.caveats.append(f"ran while {name} changed, so it will be measured again")
        self._note_copies(outcome, read)
        return outcome

    def _note_copies(self, outcome: Outcome, read: set[str]) -> None:
        task, root = self._task, import_root(self._task.settings, self._task.folder).resolve()
        for name, copies in task.copies.items():
            for path in sorted(read & copies.keys()):
                outcome.read.setdefault(name, []).append(copies[path])
                # An edit to it must measure again, unless the trials themselves write to it.
                if path not in task.pinned and not self._hashes.changed({path: copies[path]}, task.folder):
                    outcome.imports[os.path.relpath(path, root)] = copies[path]

    def _named(self) -> dict[str, dict[str, Path]]:
        return {name: named_files(name, self._task.folder, deep) for name, deep in self._task.watched.items()}


def _stamps(files: dict[str, Path]) -> list[tuple[Path, int, int]]:
    return [(path, (stat := path.stat()).st_size, stat.st_mtime_ns) for path in files.values()]


def _drop_outdated_bytecode(source: str) -> None:
    """Python trusts bytecode by the source's size and modification time, which an edit can leave as they were."""
    cached = Path(importlib.util.cache_from_source(source))
    with suppress(OSError):
        for file in cached.parent.glob(f"{Path(source).stem}.*.pyc"):
            if file.stat().st_mtime_ns < os.stat(source).st_ctime_ns:
                file.unlink()


# Seeing which of some files a trial reads, in any language and at no cost to it, through inotify.
# Each file reports once, when it is read or closed after being opened for that, so the kernel's queue cannot overflow.
_READ, _ONCE = 0x01 | 0x10, 0x80000000
_EVENT = struct.Struct("iIII")


class Watches:
    def __init__(self) -> None:
        self._library, self._names = ctypes.CDLL(None, use_errno=True), defaultdict[int, set[str]](set)
        self._descriptor: int | None = None

    def add(self, path: Path | str, name: str) -> None:
        """A folder reports the first of its files that is read, unless it is listed before. Raises OSError."""
        if self._descriptor is None:
            self._descriptor = _checked(self._library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        watch = self._library.inotify_add_watch(self._descriptor, os.fsencode(path), ctypes.c_uint32(_READ | _ONCE))
        self._names[_checked(watch)].add(name)

    def fired(self) -> Iterator[tuple[str, bool]]:
        """Each name, and whether the event was about something within its folder."""
        with suppress(BlockingIOError):
            while self._descriptor is not None and (events := os.read(self._descriptor, 1 << 16)):
                while events:
                    watch, what, _, length = _EVENT.unpack_from(events)
                    events = events[_EVENT.size + length :]
                    yield from ((name, bool(length)) for name in self._names[watch] if what & _READ)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


@contextmanager
def noting_reads(paths: Iterable[str], read: set[str], view: View) -> Iterator[None]:
    """Adds to `read` at its end, by when the readers must have ended. An overlay's files are watched from within it."""
    with closing(Watches()) as watches:
        for path in (path for path in paths if os.path.isfile(view.path(path))):
            for file in (view.path(path), *_bytecode_of(view.path(Path(path).parent) / Path(path).name)):
                watches.add(file, path)
        yield
        read.update(path for path, _ in watches.fired())


def _bytecode_of(source: Path) -> Iterable[Path]:
    """Python reads this in place of the source."""
    return source.parent.glob(f"__pycache__/{glob.escape(source.stem)}.*.pyc") if source.suffix == ".py" else ()


def _checked(result: int) -> int:
    if result < 0:
        cause = os.strerror(ctypes.get_errno())
        raise OSError(
            0, f"the files that differ between the sides cannot be watched ({cause}); raise fs.inotify's limits"
        )
    return result
