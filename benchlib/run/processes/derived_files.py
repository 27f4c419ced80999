"""Telling a cache from a dataset among the untracked files that a trial read: a program makes its cache again.

All rivals get the user's copy of a cache, so a change to the code that makes it would go unseen.
"""

import hashlib
import json
import os
import shutil
import socket
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from benchlib.components.plugins import import_root
from benchlib.core.settings import digest
from benchlib.core.tasks import Outcome, Task
from benchlib.run.private_writes import OVERLAY, View, best_method
from benchlib.run.processes.isolation import root_of, sharing_of
from benchlib.run.processes.reachable import sample_of_shared, sort_of
from benchlib.run.processes.reads import noting_reads
from benchlib.run.sharing import remove
from benchlib.store.checkouts import is_binary
from benchlib.store.git import INTERPRETED
from benchlib.store.hashes import Hashes
from benchlib.store.inputs import expand

_MOST_PROBES = 8
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy")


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


def note_derived(task: Task, outcome: Outcome, run: Callable[[Task], Outcome], hashes: Hashes) -> None:
    """They go by their paths from the spec's folder. A change to the user's copy of one measures the trial again."""
    root, derived = root_of(task), _find_derived(task, outcome.shared_read, run)
    outcome.derived = {os.path.relpath(root / name, task.folder): content for name, content in derived.items()}
    for path in (root / name for name in outcome.shared_read if any(map(Path(name).is_relative_to, derived))):
        with suppress(OSError):
            outcome.imports[os.path.relpath(path, import_root(task.settings, task.folder))] = hashes.of(path)


def _find_derived(task: Task, read: list[str], run: Callable[[Task], Outcome]) -> dict[str, str]:
    """Runs the task without each sort of file in turn. Gives what it then makes, with a hash of the content."""
    sorts = defaultdict(list)
    for name in read:
        sorts[sort_of(name)].append(name)
    sharing, derived = sharing_of(task), dict[str, str]()
    # Some programs ask only whether the cache's folder exists.
    folders = [[folder] for folder in dict.fromkeys(folder for folder, _ in sorts) if sharing.holds(folder)]
    for hidden in [*sorts.values(), *folders][:_MOST_PROBES]:
        if not any(Path(name).is_relative_to(hidden[0]) for name in derived):
            with _counting_downloads() as (variables, downloads):
                probe = replace(task, settings=task.settings | variables, hidden=hidden, forks=False, copies={})
                outcome = run(probe)
            derived |= outcome.derived if outcome.status == "ok" and not downloads else {}
    return derived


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


def remade(task: Task, view: View) -> dict[str, str]:
    """Those of its `hidden` files and folders that are there again."""
    found, root = {}, str(root_of(task))
    for name in task.hidden:
        # Without an overlay, the user's own copy is still in sight.
        for path in [view.path(root) / name, *([view.path(Path(root, name))] if best_method() == OVERLAY else [])]:
            files = sorted(file for file in (path, *path.rglob("*")) if file.is_file() and not file.is_symlink())
            if files and name not in found:
                found[name] = digest([[str(file.relative_to(path)), _content(file, root)] for file in files])
    return found


def _content(file: Path, root: str) -> str:
    """An index of files may hold their full paths, which differ between checkouts and mean the same."""
    content = hashlib.sha256()
    with file.open("rb") as stream:
        while line := stream.readline(1 << 24):
            content.update(line.replace(os.fsencode(root), b""))
    return content.hexdigest()
