"""A bounded look at what a task might use: the files under its folder, its programs, and the hub's cached refs."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from weakref import WeakValueDictionary

from benchlib.components.interpreters import command_path
from benchlib.core import placeholders
from benchlib.core.settings import options_of, texts_in
from benchlib.core.tasks import Task
from benchlib.store.files import OUTPUT_MARKER, user_cache
from benchlib.store.inputs import locate
from benchlib.store.ownership import written_by_benchlib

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
    variables = os.environ | placeholders.environment(task.settings)
    home = variables.get("HF_HOME") or user_cache() / "huggingface"
    cached = variables.get("HF_HUB_CACHE") or variables.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return list(filter(os.path.isfile, locate(cached, task.folder).glob("models--*/refs/**/*")))
