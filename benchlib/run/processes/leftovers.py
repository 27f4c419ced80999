"""Removing what a task leaves: its processes, their shared memory and its temporary folder.

`python -m benchlib.run.processes.leftovers FOLDER...` does so for a task whose job was killed.
"""

import fcntl
import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from benchlib import devices
from benchlib.store.files import read_cache, write_json

# In the environment of all of a task's processes, with its folder as the value.
TAG = "BENCHLIB_TASK"
# Locked while the task's job lives.
_CLAIM = ".benchlib-task"
_SHARED_MEMORY = Path("/dev/shm")
_LIBRARY_NAMES = [r"torch_\d+_\d+.*", r"sem\.(mp|loky)-.+", "__KMP_REGISTERED_LIB_.+"]
_LIBRARY_NAMES += (name for device in devices.known().values() for name in device.shared_memory)
_TIDYING_SECONDS = 2
# A socket's path holds 107 bytes, of which we and multiprocessing add 54. With more, a DataLoader hangs.
_LONGEST_ROOT = 53


class Scratch:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # The inodes of the shared memory that its processes had open when they were ended.
        self._held: set[int] = set()

    def kill(self, processes: Iterable[psutil.Process], trackers_too: bool = False) -> None:
        """Python's resource trackers are spared at first: left alone, they free what their program made, and end."""
        for process in processes:
            with suppress(psutil.Error):
                if trackers_too or not is_tracker(process):
                    self._held |= _shared_memory_of(process.pid)
                    process.kill()

    def end(self, find: Callable[[], list[psutil.Process]]) -> None:
        deadline = time.monotonic() + _TIDYING_SECONDS
        while processes := list(filter(_is_left_to_us, find())):
            self.kill(processes, trackers_too=time.monotonic() > deadline)
            psutil.wait_procs(processes, timeout=0.1)

    def tagged(self) -> list[psutil.Process]:
        found = psutil.process_iter(["environ"])
        return [process for process in found if (process.info["environ"] or {}).get(TAG) == str(self.folder)]

    def remove(self) -> None:
        """Other files of shared memory may be the user's, so a new one goes only on evidence."""
        before = read_cache(self.folder / _CLAIM)
        new = set() if before is None else set(_shared_memory_names()) - set(before)
        in_use = cache(lambda: set[int]().union(*map(_shared_memory_of, psutil.pids())))
        for path in (_SHARED_MEMORY / name for name in new):
            with suppress(OSError):
                inode = path.lstat().st_ino
                is_suspect = inode in self._held or (re.fullmatch("|".join(_LIBRARY_NAMES), path.name) and _sees_all())
                if is_suspect and _is_own_file(path) and inode not in in_use():
                    path.unlink()
        shutil.rmtree(self.folder, ignore_errors=True)

    def sweep(self) -> None:
        self.end(self.tagged)
        self.remove()


@contextmanager
def scratch() -> Iterator[Scratch]:
    made = Scratch(Path(tempfile.mkdtemp(prefix="benchlib-", dir=_root())))
    try:
        write_json(made.folder / "claim", _shared_memory_names())
        with (made.folder / "claim").open("a") as claim:
            fcntl.flock(claim, fcntl.LOCK_EX)
            (made.folder / "claim").rename(made.folder / _CLAIM)
            yield made
    finally:
        made.remove()


def sweep_abandoned() -> None:
    """After a kill that took a task's guard too."""
    for claim in _root().glob(f"benchlib-*/{_CLAIM}"):
        with suppress(OSError), claim.open("r+") as stream:
            if _is_own_file(claim):
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                Scratch(claim.parent).sweep()


def _is_left_to_us(process: psutil.Process) -> bool:
    """Another's dead child is not: a fork server collects one only when it is asked to."""
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE or process.ppid() == os.getpid()
    return False


def _sees_all() -> bool:
    """From within a user namespace, the memory that this user's other runs have open cannot be seen."""
    mapped = Path("/proc/self/uid_map")
    return not mapped.exists() or mapped.read_text().split() == ["0", "0", str(2**32 - 1)]


def _root() -> Path:
    return Path(tempfile.gettempdir() if len(tempfile.gettempdirb()) <= _LONGEST_ROOT else "/tmp")


def _is_own_file(path: Path) -> bool:
    status = path.lstat()
    return stat.S_ISREG(status.st_mode) and status.st_uid == os.getuid()


def is_tracker(process: psutil.Process) -> bool:
    return any(".resource_tracker import main" in word for word in process.cmdline())


def _shared_memory_names() -> list[str]:
    return os.listdir(_SHARED_MEMORY) if _SHARED_MEMORY.is_dir() else []


def _shared_memory_of(pid: int) -> set[int]:
    """By inode, since a semaphore is mapped under another name than it then has."""
    inodes = set()
    with suppress(OSError):  # it ended meanwhile, or is another user's
        mapped = Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines()
        inodes |= {int(line.split()[4]) for line in mapped if f" {_SHARED_MEMORY}/" in line}
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                inodes |= {link.stat().st_ino} if os.readlink(link).startswith(f"{_SHARED_MEMORY}/") else set()
    return inodes


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        Scratch(Path(folder)).sweep()
