"""What a task turned out to use besides what its key covers, and the state that such a thing is in now."""

import os
from contextlib import suppress
from pathlib import Path

from benchlib.components.interpreters import find_program, interpreter, is_python, python_path
from benchlib.core.settings import digest
from benchlib.core.tasks import Task
from benchlib.store.files import Hashes

# A record calls each thing `SORT:NAME`. A LISTING is the names in a folder, and a FOLDER also the content of its files.
# A HUB_REF is the file in which Hugging Face's cache notes the commit that a branch or tag resolved to.
FILE, LISTING, FOLDER, PROGRAM, HUB_REF = "file", "listing", "folder", "program", "hub"
# Beyond this, files go by their sizes and times, since a trial may have read only a little of them.
_MOST_HASHED_BYTES = 64 << 20
_LEAST_BYTES_OF_FILE = 16 << 10


def state_of(thing: str, task: Task, hashes: Hashes) -> str:
    """It is empty if the thing has gone."""
    sort, _, name = thing.partition(":")
    path = task.folder / (name if sort != PROGRAM else find_program(name, task.settings, task.folder) or "")
    with suppress(OSError):
        if sort == HUB_REF:
            return path.read_text().strip()
        if sort == PROGRAM and is_python(name) and path.is_file():  # environments share their binary
            python = interpreter(str(path), python_path(task.settings, task.folder), task.folder)
            return digest([python.version, python.installed])
        if sort in (FILE, PROGRAM):
            return _content([path], hashes) if path.is_file() else ""
        names = sorted(name for name in os.listdir(path) if not name.startswith((".", "__pycache__")))
        files = [path / name for name in names if sort == FOLDER and os.path.isfile(path / name)]
        return digest([names, _content(files, hashes)])
    return ""


def _content(files: list[Path], hashes: Hashes) -> str:
    stats = [file.stat() for file in files]
    if sum(max(stat.st_size, _LEAST_BYTES_OF_FILE) for stat in stats) > _MOST_HASHED_BYTES:
        return digest([[stat.st_size, stat.st_mtime_ns] for stat in stats])
    # Some of the kernel's files claim to be empty, and never end.
    return digest([stat.st_size and hashes.of(file) for file, stat in zip(files, stats, strict=True)])


def repository_and_revision(ref: str) -> tuple[str, str]:
    repository, _, revision = ref.rpartition("/models--")[2].partition("/refs/")
    return repository.replace("--", "/"), revision


def in_words(thing: str) -> str:
    sort, _, name = thing.partition(":")
    if sort == HUB_REF:
        return f"the commit of {repository_and_revision(name)[0]}"
    return {FILE: name, PROGRAM: f"the program {name}"}.get(sort, f"the folder {name}")
