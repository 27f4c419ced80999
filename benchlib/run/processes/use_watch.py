"""Seeing which files, programs and models a task uses, so that a change to one of them measures it again."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from weakref import WeakValueDictionary

from benchlib.components import registry
from benchlib.components.interpreters import command_path, is_python
from benchlib.components.used import FILE, FOLDER, HUB_REF, LISTING, PROGRAM, state_of
from benchlib.core import settings
from benchlib.core.settings import digest, options_of, texts_in
from benchlib.core.tasks import Outcome, Task
from benchlib.run.private_writes import View
from benchlib.run.processes.file_watch import Watches
from benchlib.store.checkouts import holds_output
from benchlib.store.files import OUTPUT_MARKER, user_cache
from benchlib.store.hashes import Hashes
from benchlib.store.inputs import locate
from benchlib.store.ownership import written_by_benchlib

# A bounded look at what a task might use: the files under its folder, its programs, and the hub's cached refs.
# A dataset may have millions of files.
_MOST_IN_FOLDER, _MOST_ENTRIES = 2_000, 20_000
_THE_KERNELS = ("/proc/", "/sys/", "/dev/fd/")
_ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta"}


class Folder:
    def __init__(self, path: str, most: int) -> None:
        self.path, self.entries = path, list[os.DirEntry[str]]()
        with suppress(OSError), os.scandir(path) as entries:
            self.entries = sorted(islice(entries, most + 1), key=lambda entry: entry.name)
        self.is_whole = len(self.entries) <= most


# Rivals that take turns share these, since one's look into a folder would pass for the other's use of it.
_IN_USE = WeakValueDictionary[str, Folder]()


def folder_at(path: str, most: int = _MOST_IN_FOLDER) -> Folder:
    return _IN_USE.get(path) or _IN_USE.setdefault(path, Folder(path, most))


def folders_under(task: Task) -> Iterator[tuple[str, Folder, list[os.DirEntry[str]]]]:
    """Each with its name and those of its files that nothing else covers. The shallowest come first."""
    root, patterns = os.path.realpath(task.folder), _covered_patterns(task)
    named = {os.path.normpath(locate(name, task.folder)) for name in (*task.pinned, *task.watched)}
    pending, seen, left = deque([("", root)]), {root, *map(str, Path(root).parents)}, _MOST_ENTRIES
    while pending:
        name, real = pending.popleft()
        folder, files = folder_at(real, min(max(left, 0), _MOST_IN_FOLDER) if name else _MOST_ENTRIES // 2), []
        left, names = left - len(folder.entries), {entry.name for entry in folder.entries}
        if name and names & _ENVIRONMENT_MARKERS:
            continue
        for entry in folder.entries:
            inner = os.path.join(name, entry.name)
            place = os.path.join(task.spec_folder, inner)
            if patterns and any(map(Path(place).match, patterns)):
                continue
            if os.path.isfile(entry) if entry.is_symlink() else entry.is_file():
                files += [entry] if place not in named else []
            elif left > 0 and os.path.isdir(entry) and _is_the_users(entry, OUTPUT_MARKER in names):
                target = os.path.realpath(entry) if entry.is_symlink() else entry.path
                if target not in seen and not f"{target}/".startswith(_THE_KERNELS):
                    seen.add(target)
                    pending.append((inner, target))
        yield name, folder, files


def _is_the_users(folder: os.DirEntry[str], lies_in_results: bool) -> bool:
    if folder.name.startswith((".", "__pycache__")) or (lies_in_results and folder.name in ("trials", "traces")):
        return False
    return not written_by_benchlib(Path(folder.path))


def _covered_patterns(task: Task) -> list[str]:
    """Files, folders and globs that already count by their content."""
    patterns = [*task.inputs, *(name for name, is_deep in task.watched.items() if is_deep)]
    for setting in ("dataset", "validation") if task.data or task.spool else ():
        patterns += texts_in(options_of(task.settings, setting))
    return [os.path.normpath(locate(pattern, task.folder)) for pattern in patterns]


def programs(task: Task) -> dict[str, os.DirEntry[str]]:
    folders = (os.path.realpath(task.folder / folder) for folder in command_path(task.settings, task.folder).split(":"))
    return {entry.name: entry for folder in reversed(list(folders)) for entry in _programs_in(folder)}


@cache
def _programs_in(folder: str) -> list[os.DirEntry[str]]:
    return [entry for entry in Folder(folder, _MOST_ENTRIES).entries if os.path.isfile(entry)]


def hub_refs(task: Task) -> list[Path]:
    variables = os.environ | settings.environment(task.settings)
    home = variables.get("HF_HOME") or user_cache() / "huggingface"
    cached = variables.get("HF_HUB_CACHE") or variables.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return list(filter(os.path.isfile, locate(cached, task.folder).glob("models--*/refs/**/*")))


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
        self._folders: list[Folder] = []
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
        for name, folder, files in folders_under(task):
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
                self._folders.append(bytecode := folder_at(f"{folder.path}/__pycache__"))
                sources = ((f"{entry.name.partition('.')[0]}.py", entry) for entry in bytecode.entries)
                yield from ((things[source], self._place_of(entry)) for source, entry in sources if source in things)
            elif name:
                yield self._noted(f"{LISTING}:{name}", folder.path), self._place(folder.path)
        # Where planning has found Python code, the key covers the interpreter and the libraries that matter.
        knows_python = registry.kind(task.kind).trial or any(path.endswith(".py") for path in task.pinned)
        for name, entry in programs(task).items():
            if not (knows_python and is_python(name)):
                yield self._noted(f"{PROGRAM}:{name}", entry.path), self._place_of(entry)
        for ref in map(str, hub_refs(task)):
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
        refs = {f"{HUB_REF}:{ref}" for ref in hub_refs(self._task)}
        self._used |= refs & changed | refs - self._before.keys()
        changed -= refs
        outcome.written += sorted(changed)
        for thing in sorted(self._used & {*self._before, *refs}):
            outcome.used[thing] = _UNKNOWN if thing in changed else state_of(thing, self._task, hashes)


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        return (stat := os.stat(path)).st_size, stat.st_mtime_ns
    return None
