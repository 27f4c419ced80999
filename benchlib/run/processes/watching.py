"""Watching files across a task: which it read, and which changed meanwhile.

A result must not be stored under content that it did not see, and a change to something that it used must measure it
again. Reads are seen through inotify, in any language and at next to no cost to the task.
"""

import ctypes
import glob
import importlib.util
import os
import struct
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from weakref import WeakValueDictionary

from benchlib.components import registry
from benchlib.components.interpreters import command_path, is_python
from benchlib.components.plugins import import_root
from benchlib.components.used import FILE, FOLDER, HUB_REF, LISTING, PROGRAM, state_of
from benchlib.core import settings
from benchlib.core.settings import digest, options_of, texts_in
from benchlib.core.tasks import Outcome, Task
from benchlib.run.private_writes import View
from benchlib.store.checkouts import holds_output
from benchlib.store.files import OUTPUT_MARKER, Hashes, user_cache
from benchlib.store.inputs import expand, locate, named_files
from benchlib.store.ownership import written_by_benchlib

# Each file reports once, when it is read or closed after being opened for that, so the kernel's queue cannot overflow.
_READ, _ONCE = 0x01 | 0x10, 0x80000000
_EVENT = struct.Struct("iIII")
_LIBC = ctypes.CDLL(None, use_errno=True)
# The look at what a task might use is bounded, since a dataset may have millions of files.
_MOST_IN_FOLDER, _MOST_ENTRIES = 2_000, 20_000
# Beyond these, each folder is watched as a whole.
_MOST_FILES = 4_000
_THE_KERNELS = ("/proc/", "/sys/", "/dev/fd/")
_ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta"}
_UNKNOWN = "changed meanwhile"
# An event costs the reader some microseconds, so a job watches nothing that a configuration is known to use.
_KNOWN = defaultdict[str, set[str]](set)
# Rivals that take turns share these, since one's look into a folder would pass for the other's use of it.
_IN_USE = WeakValueDictionary[str, "_Folder"]()
# Taking down the watches on thousands of programs costs more than renewing them, so a job's tasks hand them on.
_IDLE: list["_Watches"] = []
os.register_at_fork(after_in_child=_IDLE.clear)  # or two processes would take each other's events


class Snapshot:
    """The sizes and times of files. `find` gives the files of each name, and is asked again for every comparison."""

    def __init__(self, find: Callable[[], Mapping[str, Iterable[Path | str]]]) -> None:
        self._find = find
        self.stamps = self._take()

    def changed(self) -> list[str]:
        """The names of which a file was written, made or removed since."""
        return [name for name, stamps in self._take().items() if stamps != self.stamps[name]]

    def _take(self) -> dict[str, list[tuple[Path | str, int, int]]]:
        return {name: list(filter(None, map(_stamp, paths))) for name, paths in self._find().items()}


def _stamp(path: Path | str) -> tuple[Path | str, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return path, status.st_size, status.st_mtime_ns


class _Watches:
    def __init__(self) -> None:
        self._names = defaultdict[int, set[str]](set)
        self._descriptor: int | None = None
        # Each path's last watch, and the watches that have ended. A file that is replaced ends its watch too.
        self._armed, self._spent = dict[str, int](), set[int]()

    def add(self, path: Path | str, name: str, may_keep: bool = False) -> None:
        """A folder reports the first of its files that is read, unless it is listed before. Raises OSError."""
        if may_keep and (watch := self._armed.get(str(path))) and watch not in self._spent:
            self._names[watch].add(name)
            return
        if self._descriptor is None:
            self._descriptor = _checked(_LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        watch = _LIBC.inotify_add_watch(self._descriptor, os.fsencode(path), ctypes.c_uint32(_READ | _ONCE))
        self._names[_checked(watch)].add(name)
        self._armed[str(path)] = watch

    def fired(self) -> Iterator[tuple[str, bool]]:
        """Each name, and whether the event was about something within its folder."""
        with suppress(BlockingIOError):
            while self._descriptor is not None and (events := os.read(self._descriptor, 1 << 16)):
                while events:
                    watch, what, _, length = _EVENT.unpack_from(events)
                    events = events[_EVENT.size + length :]
                    self._spent.add(watch)
                    yield from ((name, bool(length)) for name in self._names[watch] if what & _READ)

    @contextmanager
    def renewed(self) -> Iterator[None]:
        """Drops the events so far, and at its end the watches that were not added again."""
        list(self.fired())
        earlier, self._names = self._names, defaultdict(set)
        yield
        for watch in earlier.keys() - self._names.keys():
            _LIBC.inotify_rm_watch(self._descriptor, watch)
            self._spent.add(watch)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


@contextmanager
def noting_reads(paths: Iterable[str], read: set[str], view: View) -> Iterator[None]:
    """Adds to `read` at its end, by when the readers must have ended. An overlay's files are watched from within it."""
    with closing(_Watches()) as watches:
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


class FileWatch:
    """The files that a task's spec names, and the code that its key covers."""

    def __init__(self, task: Task, hashes: Hashes) -> None:
        self._task, self._hashes = task, hashes
        self._files: dict[str, dict[str, Path]] = {}
        self._snapshot = Snapshot(self._find)
        self._contents = {name: hashes.of_files(files) for name, files in self._files.items()}
        for path in task.pinned:
            _drop_outdated_bytecode(path)

    def conclude(self, outcome: Outcome, read: set[str]) -> Outcome:
        """`read` are the paths of those of the task's `copies` that it read."""
        task = self._task
        if edited := self._hashes.changed(task.pinned, task.folder):
            return Outcome("error", f"{edited[0]} was edited during the run; run again to measure the new code")
        outcome.written += self._snapshot.changed()
        for place, (name, content) in enumerate(self._contents.items()):
            # A word that names no file may be a secret, so it goes by its place.
            is_file = self._snapshot.stamps[name] or name in outcome.written
            outcome.files[name if is_file else f"#{place}"] = content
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

    def _find(self) -> Mapping[str, Iterable[Path]]:
        self._files = {name: named_files(name, self._task.folder, deep) for name, deep in self._task.watched.items()}
        return {name: files.values() for name, files in self._files.items()}


def _drop_outdated_bytecode(source: str) -> None:
    """Python trusts bytecode by the source's size and modification time, which an edit can leave as they were."""
    cached = Path(importlib.util.cache_from_source(source))
    with suppress(OSError):
        for file in cached.parent.glob(f"{Path(source).stem}.*.pyc"):
            if file.stat().st_mtime_ns < os.stat(source).st_ctime_ns:
                file.unlink()


class UseWatch:
    """The other files, the programs and the hub's models that a task turns out to use."""

    def __init__(self, task: Task, view: View) -> None:
        self._task, self._view, self._watches = task, view, _IDLE.pop() if _IDLE else _Watches()
        self._used = _KNOWN[digest([task.spec_folder, task.settings, bool(task.spool)])]
        self._paths: dict[str, str] = {}
        self._has_overlay = view.root != Path("/")
        self._places: dict[str, str] = {}
        self._folders: list[_Folder] = []
        # Looking into a folder fires its watch, so all looking comes first.
        candidates = list(self._candidates())
        # Programs are thousands, so only those that it used are looked at, afterwards.
        others = {thing: (path,) for thing, path in self._paths.items() if not thing.startswith(PROGRAM)}
        self._snapshot, self._started_ns = Snapshot(lambda: others), time.time_ns()
        with self._watches.renewed():
            for thing, place in (candidate for candidate in candidates if candidate[0] not in self._used):
                try:
                    self._watches.add(place, thing, may_keep=thing.startswith(PROGRAM) and not self._has_overlay)
                except OSError:  # the system's limit is reached, so it may have been used
                    self._used |= {thing} if os.access(place, os.R_OK) else set()

    def _candidates(self) -> Iterator[tuple[str, str]]:
        """Each thing, with the files whose reading shows its use."""
        task, room = self._task, _MOST_FILES
        for name, folder, files in _folders_under(task):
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
                self._folders.append(bytecode := _folder_at(f"{folder.path}/__pycache__"))
                sources = ((f"{entry.name.partition('.')[0]}.py", entry) for entry in bytecode.entries)
                yield from ((things[source], self._place_of(entry)) for source, entry in sources if source in things)
            elif name:
                yield self._noted(f"{LISTING}:{name}", folder.path), self._place(folder.path)
        # Where planning has found Python code, the key covers the interpreter and the libraries that matter.
        knows_python = registry.kind(task.kind).trial or any(path.endswith(".py") for path in task.pinned)
        folders = (os.path.realpath(task.folder / name) for name in command_path(task.settings, task.folder).split(":"))
        for thing, entry in _programs(tuple(folders), bool(knows_python)).items():
            yield self._noted(thing, entry.path), self._place_of(entry)
        for ref in map(str, _hub_refs(task)):
            yield self._noted(f"{HUB_REF}:{ref}", ref), self._place(ref)

    def _noted(self, thing: str, path: str) -> str:
        self._paths[thing] = path
        return thing

    def _place(self, path: str) -> str:
        if path not in self._places:
            self._places[path] = str(self._view.path(path))
        return self._places[path]

    def _place_of(self, entry: os.DirEntry[str]) -> str:
        """Resolving each of thousands of paths would take too long."""
        if not self._has_overlay:
            return entry.path
        if entry.is_symlink():
            return self._place(entry.path)
        return f"{self._place(os.path.dirname(entry.path))}/{entry.name}"

    def _is_newer(self, thing: str) -> bool:
        with suppress(OSError):
            return os.stat(self._paths[thing]).st_ctime_ns > self._started_ns
        return True

    def close(self) -> None:
        _IDLE.append(self._watches)
        self._folders.clear()

    def conclude(self, outcome: Outcome, hashes: Hashes) -> None:
        fired = dict(self._watches.fired())
        things = {thing for thing, is_inner in fired.items() if not (is_inner and thing.startswith(LISTING))}
        files = {thing for thing in things if thing.startswith(FILE)}
        own = {thing for thing in files if written_by_benchlib(Path(self._paths[thing]))}
        # Each run adds to benchlib's own folders, so their listing counts only where a user's file was read too.
        visited = {f"{LISTING}:{os.path.dirname(thing.partition(':')[2])}" for thing in (files - own) | self._used}
        listed = (thing for thing in things - visited if thing.startswith(LISTING))
        self._used |= things - own - {thing for thing in listed if holds_output(Path(self._paths[thing]))}
        programs = (thing for thing in self._used & self._paths.keys() if thing.startswith(PROGRAM))
        changed = {*self._snapshot.changed(), *filter(self._is_newer, programs)}
        # A download moves or makes its ref.
        refs = {f"{HUB_REF}:{ref}" for ref in _hub_refs(self._task)}
        self._used |= refs & changed | refs - self._paths.keys()
        changed -= refs
        outcome.written += sorted(changed)
        for thing in sorted(self._used & {*self._paths, *refs}):
            outcome.used[thing] = _UNKNOWN if thing in changed else state_of(thing, self._task, hashes)


class _Folder:
    def __init__(self, path: str, most: int) -> None:
        self.path, self.entries = path, list[os.DirEntry[str]]()
        with suppress(OSError), os.scandir(path) as entries:
            self.entries = sorted(islice(entries, most + 1), key=lambda entry: entry.name)
        self.is_whole = len(self.entries) <= most


def _folder_at(path: str, most: int = _MOST_IN_FOLDER) -> _Folder:
    return _IN_USE.get(path) or _IN_USE.setdefault(path, _Folder(path, most))


def _folders_under(task: Task) -> Iterator[tuple[str, _Folder, list[os.DirEntry[str]]]]:
    """Each with its name and those of its files that nothing else covers. The shallowest come first."""
    root, patterns = os.path.realpath(task.folder), _covered_patterns(task)
    named = {os.path.normpath(locate(name, task.folder)) for name in (*task.pinned, *task.watched)}
    pending, seen, left = deque([("", root)]), {root, *map(str, Path(root).parents)}, _MOST_ENTRIES
    while pending:
        name, real = pending.popleft()
        folder, files = _folder_at(real, min(max(left, 0), _MOST_IN_FOLDER) if name else _MOST_ENTRIES // 2), []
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


@cache
def _programs(folders: tuple[str, ...], but_python: bool) -> dict[str, os.DirEntry[str]]:
    """Those that a PATH of these folders gives. A job lists them once."""
    entries = (entry for folder in reversed(folders) for entry in _programs_in(folder))
    return {f"{PROGRAM}:{entry.name}": entry for entry in entries if not (but_python and is_python(entry.name))}


@cache
def _programs_in(folder: str) -> list[os.DirEntry[str]]:
    return [entry for entry in _Folder(folder, _MOST_ENTRIES).entries if os.path.isfile(entry)]


def _hub_refs(task: Task) -> list[Path]:
    variables = os.environ | settings.environment(task.settings)
    home = variables.get("HF_HOME") or user_cache() / "huggingface"
    cached = variables.get("HF_HUB_CACHE") or variables.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return list(filter(os.path.isfile, locate(cached, task.folder).glob("models--*/refs/**/*")))
