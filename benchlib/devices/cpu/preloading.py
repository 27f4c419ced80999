"""Libraries that are imported before a fork, and what a trial must know of that."""

import importlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Inheritance:
    # The pages of library files that importing brought in. A fork maps only those that it touches itself.
    library_bytes: int = 0
    # The fork server and the trial's first process, which only watches. They hold a share of its memory.
    holders: tuple[int, ...] = ()
    # Shared by all forks of the server.
    folder: Path | None = None


INHERITED = Inheritance()


def preload(modules: Iterable[str]) -> None:
    before = _mapped_bytes()
    for module in modules:
        importlib.import_module(module)
    INHERITED.library_bytes += _mapped_bytes() - before


def _mapped_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[2]) * os.sysconf("SC_PAGE_SIZE")
