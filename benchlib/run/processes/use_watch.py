"""Seeing which files, programs and models a task uses, so that a change to one of them measures it again."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchlib.components import registry
from benchlib.components.interpreters import is_python
from benchlib.components.used import FILE, FOLDER, HUB_REF, LISTING, PROGRAM, state_of
from benchlib.core.settings import digest
from benchlib.core.tasks import Outcome, Task
from benchlib.run.private_writes import View
from benchlib.run.processes import nearby
from benchlib.run.processes.reads import Watches
from benchlib.store.checkouts import holds_output
from benchlib.store.hashes import Hashes
from benchlib.store.ownership import written_by_benchlib

# Beyond these, each folder is watched as a whole.
_MOST_FILES = 4_000
# An event costs the reader some microseconds, so a job watches nothing that a configuration is known to use.
_KNOWN = defaultdict[str, set[str]](set)
_UNKNOWN = "changed meanwhile"


class UseWatch:
    def __init__(self, task: Task, view: View) -> None:
        self._task, self._view, self._watches = task, view, Watches()
        self._used = _KNOWN[digest([task.spec_folder, task.settings, bool(task.spool)])]
        # Where each thing lies, and its size and time before the task.
        self._before: dict[str, tuple[str, object]] = {}
        self._places: dict[str, str] = {}
        self._folders: list[nearby.Folder] = []
        # Looking into a folder fires its watch, so all looking comes first.
        for thing, place in list(self._candidates()):
            if thing not in self._used:
                try:
                    self._watches.add(place, thing)
                except OSError:  # the system's limit is reached, so it may have been used
                    self._used |= {thing} if os.access(place, os.R_OK) else set()

    def _candidates(self) -> Iterator[tuple[str, str]]:
        """Each thing, with the files whose reading shows its use."""
        task, room = self._task, _MOST_FILES
        for name, folder, files in nearby.folders_under(task):
            self._folders.append(folder)
            if name and (not folder.is_whole or len(files) > room):
                yield self._noted(f"{FOLDER}:{name}", folder.path), self._place(folder.path)
                continue
            room -= len(files)
            things = {
                entry.name: self._noted(f"{FILE}:{os.path.join(name, entry.name)}", entry.path) for entry in files
            }
            yield from ((things[entry.name], self._place_of(entry)) for entry in files)
            if any(entry.name.endswith(".py") for entry in folder.entries):  # Python lists it for any import
                self._folders.append(bytecode := nearby.folder_at(f"{folder.path}/__pycache__"))
                sources = ((f"{entry.name.partition('.')[0]}.py", entry) for entry in bytecode.entries)
                yield from ((things[source], self._place_of(entry)) for source, entry in sources if source in things)
            elif name:
                yield self._noted(f"{LISTING}:{name}", folder.path), self._place(folder.path)
        # Where planning has found Python code, the key covers the interpreter and the libraries that matter.
        knows_python = registry.kind(task.kind).trial or any(path.endswith(".py") for path in task.pinned)
        for name, entry in nearby.programs(task).items():
            if not (knows_python and is_python(name)):
                yield self._noted(f"{PROGRAM}:{name}", entry.path), self._place_of(entry)
        for ref in map(str, nearby.hub_refs(task)):
            yield self._noted(f"{HUB_REF}:{ref}", ref), self._place(ref)

    def _noted(self, thing: str, path: str) -> str:
        self._before[thing] = path, _stamp(path)
        return thing

    def _place(self, path: str) -> str:
        if path not in self._places:
            self._places[path] = str(self._view.path(path))
        return self._places[path]

    def _place_of(self, entry: os.DirEntry[str]) -> str:
        """Resolving each of thousands of paths would take too long."""
        if entry.is_symlink() and self._view.enter:
            return self._place(entry.path)
        return f"{self._place(os.path.dirname(entry.path))}/{entry.name}"

    def close(self) -> None:
        self._watches.close()
        self._folders.clear()

    def conclude(self, outcome: Outcome, hashes: Hashes) -> None:
        fired = dict(self._watches.fired())
        things = {thing for thing, is_inner in fired.items() if not (is_inner and thing.startswith(LISTING))}
        files = {thing for thing in things if thing.startswith(FILE)}
        own = {thing for thing in files if written_by_benchlib(Path(self._before[thing][0]))}
        # Each run adds to benchlib's own folders, so their listing counts only where a user's file was read too.
        visited = {f"{LISTING}:{os.path.dirname(thing.partition(':')[2])}" for thing in (files - own) | self._used}
        listed = (thing for thing in things - visited if thing.startswith(LISTING))
        self._used |= things - own - {thing for thing in listed if holds_output(Path(self._before[thing][0]))}
        changed = {thing for thing, (path, stamp) in self._before.items() if _stamp(path) != stamp}
        # A download moves or makes its ref.
        refs = {f"{HUB_REF}:{ref}" for ref in nearby.hub_refs(self._task)}
        self._used |= refs & changed | refs - self._before.keys()
        changed -= refs
        outcome.written += sorted(changed)
        for thing in sorted(self._used & {*self._before, *refs}):
            outcome.used[thing] = _UNKNOWN if thing in changed else state_of(thing, self._task, hashes)


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        return (stat := os.stat(path)).st_size, stat.st_mtime_ns
    return None
