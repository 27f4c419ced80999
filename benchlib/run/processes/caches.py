"""The search for caches among the untracked files that a trial read, by probes: runs of its task without some of them.

All rivals get the user's copy of a cache, so a change to the code that makes it would go unseen. A program makes its
cache again, which tells it from a dataset.
"""

import gzip
import hashlib
import json
import os
import re
import shutil
import socket
import threading
import zipfile
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from benchlib.components.plugins import import_root
from benchlib.core.settings import digest
from benchlib.core.tasks import UNCHECKED, Outcome, Task
from benchlib.run.private_writes import OVERLAY, View, best_method
from benchlib.run.processes.isolation import remove, root_of, sample_of_shared, sharing_of, sort_of
from benchlib.run.processes.watching import Snapshot, noting_reads
from benchlib.store.checkouts import is_binary
from benchlib.store.files import Hashes
from benchlib.store.git import INTERPRETED
from benchlib.store.inputs import expand

_MOST_PROBES, _MOST_PARTS = 24, 4
_NUMBER = re.compile(r"[0-9a-f]{8,}|\d+")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy")


def note_derived(task: Task, outcome: Outcome, run: Callable[[Task], Outcome], hashes: Hashes) -> None:
    """They go by their paths from the spec's folder. A change to the user's copy of one measures the trial again."""
    root, derived = root_of(task), _Search(task, run).among(outcome.shared_read)
    outcome.derived = {os.path.relpath(root / name, task.folder): content for name, content in derived.items()}
    for path in (root / name for name in outcome.shared_read if any(map(Path(name).is_relative_to, derived))):
        with suppress(OSError):
            outcome.imports[os.path.relpath(path, import_root(task.settings, task.folder))] = hashes.of(path)


class _Search:
    """Each probe also lacks the caches found so far, which brings out those that they are made from."""

    def __init__(self, task: Task, run: Callable[[Task], Outcome]) -> None:
        self._task, self._run, self._probes = task, run, 0
        self._read, self._caches, self._unchecked = set[str](), list[str](), list[str]()
        # Files to hide together, and whether they are all of their sort. Folders wait for the files.
        self._groups, self._folders = deque[tuple[list[str], bool]](), deque[str]()
        # What a probe made that lacked all caches and no data. It is empty until there has been one.
        self._made: dict[str, str] = {}
        # Caches that the task writes when another is missing. They count as one, since only all can be `unshared`.
        self._together: list[list[str]] = []

    def among(self, read: list[str]) -> dict[str, str]:
        """Gives each cache with a hash of what the task makes of it, and what could not be checked."""
        self._add(read)
        while self._groups or self._folders or (self._caches and not self._made):
            if self._groups:
                self._check(*self._groups.popleft())
            elif self._folders:
                folder = self._folders.popleft()
                if not any(Path(name).is_relative_to(folder) for name in self._caches):
                    self._check([folder], False)
            elif not self._probe([]):
                break
        for names in self._together if self._made else ():
            self._made |= dict.fromkeys(names, digest([self._made.get(name) for name in sorted(names)]))
        unchecked = [name for name in self._unchecked if not self._is_cache(name)]
        return dict.fromkeys(unchecked if self._made else [*unchecked, *self._caches], UNCHECKED) | self._made

    def _add(self, read: list[str]) -> None:
        root, differing = root_of(self._task), {path for copies in self._task.copies.values() for path in copies}
        new = [name for name in read if name not in self._read and str(root / name) not in differing]
        sorts = _grouped(new, sort_of)
        self._groups += [(names, True) for names in sorts]
        # Some programs ask only whether the cache's folder exists.
        folders = {sort_of(name)[0] for name in new} - {sort_of(name)[0] for name in self._read}
        self._folders += filter(sharing_of(self._task).holds, sorted(folders))
        self._read.update(new)

    def _is_cache(self, name: str) -> bool:
        return any(map(Path(name).is_relative_to, self._caches))

    def _check(self, names: list[str], is_whole_sort: bool) -> None:
        if not (names := [name for name in names if not self._is_cache(name)]):
            return
        if self._probes >= _MOST_PROBES:
            self._unchecked += self._read_within(names)
            return
        made = self._probe(names)
        rest = [name for name in names if not self._is_cache(name)]
        # Without its data, a program may fail, or just find nothing to make a cache of.
        if len(parts := _parts(rest)) > 1 and (made is None or is_whole_sort or rest != names):
            self._groups += [(part, False) for part in parts]

    def _read_within(self, names: list[str]) -> list[str]:
        return [name for name in sorted(self._read) if {name, *map(str, Path(name).parents)}.intersection(names)]

    def _probe(self, names: list[str]) -> dict[str, str] | None:
        """Gives what the task makes without these and the caches, or None if it cannot do without them."""
        task, hidden = self._task, [*self._caches, *names]
        self._probes += 1
        with _counting_downloads() as (variables, downloads):
            probe = replace(task, settings=task.settings | variables, hidden=hidden, forks=False, copies={})
            outcome = self._run(replace(probe, notes_shared_reads=True))
        if outcome.status in ("timeout", "oom") and not downloads and len(_parts(names)) == 1:
            self._unchecked += self._read_within(names)  # it may have been making them
        if outcome.status != "ok" or downloads:
            return None
        made = {name: content for name, content in outcome.derived.items() if name in hidden or name in self._read}
        if new := [name for name in made if not self._is_cache(name)]:
            self._caches, self._made = [*self._caches, *new], {}
            self._together += [new] if set(new) - set(names) else []
        if made.keys() >= set(names):
            self._made = made
        self._add(outcome.shared_read)
        return made


def _parts(names: list[str]) -> list[list[str]]:
    """Files whose names differ only in numbers have one origin. The youngest come first, so halves differ in age."""
    series = _grouped(names, lambda name: _NUMBER.sub("0", name))
    middle = len(series) // 2
    halves = (series[:middle], series[middle:])
    return series if len(series) <= _MOST_PARTS else [[name for run in half for name in run] for half in halves]


def _grouped(names: Iterable[str], key: Callable[[str], object]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return list(groups.values())


@contextmanager
def _counting_downloads() -> Iterator[tuple[dict[str, str], list[object]]]:
    """A program may fetch a dataset that it misses. It gets a proxy that only hangs up."""
    attempts: list[object] = []

    def hang_up() -> None:
        with suppress(OSError):
            while connection := proxy.accept()[0]:
                attempts.append(connection)
                connection.close()

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        (thread := threading.Thread(target=hang_up)).start()
        variables = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        variables["no_proxy"] = "localhost,127.0.0.1,::1"
        try:
            yield {f"env.{key}": value for name, value in variables.items() for key in (name, name.upper())}, attempts
        finally:
            proxy.shutdown(socket.SHUT_RDWR)
            thread.join()


class SharedReads:
    """Which of the user's untracked files a task reads and leaves as they were, but for its code and its `inputs`."""

    def __init__(self, task: Task, view: View) -> None:
        self._root, self._view, self._read = root_of(task), view, set[str]()
        names = _possible_caches(task) if task.notes_shared_reads else []
        self._snapshot = Snapshot(lambda: {name: [view.path(self._root / name)] for name in names})

    def watched(self) -> AbstractContextManager[None]:
        return noting_reads([str(self._root / name) for name in self._snapshot.stamps], self._read, self._view)

    def names(self) -> list[str]:
        rewritten = set(self.rewritten())
        return [
            name for name in self._snapshot.stamps if str(self._root / name) in self._read and name not in rewritten
        ]

    def rewritten(self) -> list[str]:
        return self._snapshot.changed()


def _possible_caches(task: Task) -> list[str]:
    if not task.checkout and (task.nodes > 1 or best_method() != OVERLAY):  # nothing else can hide the user's own files
        return []
    declared = (path for pattern in task.inputs for path in expand(pattern, task.folder).values())
    differing = (path for copies in task.copies.values() for path in copies)
    root, known = root_of(task), {*task.pinned, *map(os.path.normpath, declared), *differing}

    def may_be_cache(name: str) -> bool:
        return str(root / name) not in known and bool(task.checkout or Path(name).suffix[1:] not in INTERPRETED)

    return sample_of_shared(root, sharing_of(task), may_be_cache)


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
