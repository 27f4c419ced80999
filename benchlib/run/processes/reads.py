"""Seeing which of some files a trial reads, in any language and at no cost to it, through inotify."""

import ctypes
import glob
import os
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from benchlib.run.private_writes import View

# Each file reports once, when it is read or closed after being opened for that, so the kernel's queue cannot overflow.
_READ, _ONCE = 0x01 | 0x10, 0x80000000
_EVENT = struct.Struct("iIII")


class Watches:
    def __init__(self) -> None:
        self._library, self._names = ctypes.CDLL(None, use_errno=True), defaultdict[int, set[str]](set)
        self._descriptor: int | None = None

    def add(self, path: Path | str, name: str) -> None:
        """A folder reports the first of its files that is read, unless it is listed before. Raises OSError."""
        if self._descriptor is None:
            self._descriptor = _checked(self._library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        watch = self._library.inotify_add_watch(self._descriptor, os.fsencode(path), ctypes.c_uint32(_READ | _ONCE))
        self._names[_checked(watch)].add(name)

    def fired(self) -> Iterator[tuple[str, bool]]:
        """Each name, and whether the event was about something within its folder."""
        with suppress(BlockingIOError):
            while self._descriptor is not None and (events := os.read(self._descriptor, 1 << 16)):
                while events:
                    watch, what, _, length = _EVENT.unpack_from(events)
                    events = events[_EVENT.size + length :]
                    yield from ((name, bool(length)) for name in self._names[watch] if what & _READ)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


@contextmanager
def noting_reads(paths: Iterable[str], read: set[str], view: View) -> Iterator[None]:
    """Adds to `read` at its end, by when the readers must have ended. An overlay's files are watched from within it."""
    with closing(Watches()) as watches:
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
