"""Does a call fetch something from outside its process? A memo there outlives the trial that filled it."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from benchlib.kinds.function.state import is_users

_CONNECTIONS = ("sqlite3", "_socket", "socket", "ssl", "_ssl")
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib")
_LONGEST_PATH = 4096


@dataclass
class Fetches:
    # Those that the call has not written itself.
    files: list[Path] = field(default_factory=list)
    uses_connection: bool = False


def fetches(call: Callable[[], Any]) -> Fetches:
    found, opened, profiler = Fetches(), _opened(), sys.getprofile()

    def notice(_frame: Any, event: str, function: Any) -> None:
        if event == "c_call" and type(function.__self__).__module__ in _CONNECTIONS:
            found.uses_connection = True

    opened.append(log := list[tuple[Any, int]]())
    sys.setprofile(notice)
    try:
        call()
    finally:
        sys.setprofile(profiler)
        opened.pop()
    first_flags = {Path(os.path.realpath(os.fsdecode(name))): flags for name, flags in reversed(log)}
    for file, flags in first_flags.items():
        is_read = not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
        if is_read and os.path.isfile(file) and is_users(str(file)) and not any(map(file.is_relative_to, _SYSTEM)):
            found.files.append(file)
    return found


@cache
def _opened() -> list[list[tuple[Any, int]]]:
    """The logs that are being kept. An audit hook cannot be removed, so there is only one."""
    logs: list[list[tuple[Any, int]]] = []

    def hook(event: str, details: tuple[Any, ...]) -> None:
        if logs and event == "open" and not isinstance(details[0], int):
            logs[-1].append((details[0], details[2]))

    sys.addaudithook(hook)
    return logs


def not_named(files: list[Path], given: Iterable[Any]) -> list[Path]:
    """The files that no value names, by themselves or by a folder."""
    named = {Path(os.path.realpath(path)) for path in _paths(given, 3)} if files else set()
    return [file for file in files if named.isdisjoint([file, *file.parents])]


def _paths(values: Iterable[Any], levels: int) -> Iterator[str]:
    for value in values:
        if isinstance(value, str | Path):
            yield from [text] if len(text := str(value)) < _LONGEST_PATH and os.path.exists(text) else ()
        elif levels and isinstance(value, list | tuple | set | dict):
            yield from _paths(value.values() if isinstance(value, dict) else value, levels - 1)
