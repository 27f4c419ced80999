"""The search for caches among the files that a trial read, by probes: runs of its task without some of them."""

import os
import re
import socket
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from benchlib.components.plugins import import_root
from benchlib.core.settings import digest
from benchlib.core.tasks import UNCHECKED, Outcome, Task
from benchlib.run.processes.isolation import root_of, sharing_of
from benchlib.run.processes.reachable import sort_of
from benchlib.store.hashes import Hashes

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
