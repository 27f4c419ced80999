"""Watching the user's files across a task, so that no result is stored under content that it did not see."""

import importlib.util
import os
from contextlib import suppress
from pathlib import Path

from benchlib.components.plugins import import_root
from benchlib.core.tasks import Outcome, Task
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
