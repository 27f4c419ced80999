"""Seeing which of some files a trial reads, in any language and at no cost to it, through inotify."""

import ctypes
import glob
import os
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchlib.run.private_writes import View

# Each file reports once, when it is read or closed after being opened for that, so the kernel's queue cannot overflow.
_READ, _ONCE = 0x01 | 0x10, 0x80000000
_EVENT = struct.Struct("iIII")


@contextmanager
def noting_reads(paths: Iterable[str], read: set[str], view: View) -> Iterator[None]:
    """Adds to `read` at its end, by when the readers must have ended. An overlay's files are watched from within it."""
    library = ctypes.CDLL(None, use_errno=True)
    descriptor, watched = _checked(library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)), defaultdict(set)
    try:
        for path in (path for path in paths if os.path.isfile(view.path(path))):
            for file in (view.path(path), *_bytecode_of(view.path(Path(path).parent) / Path(path).name)):
                mask = ctypes.c_uint32(_READ | _ONCE)
                watched[_checked(library.inotify_add_watch(descriptor, bytes(file), mask))].add(path)
        yield
        with suppress(BlockingIOError):
            while events := os.read(descriptor, 1 << 16):
                seen = (watch for watch, what, *_ in _EVENT.iter_unpack(events) if what & _READ)
                read.update(path for watch in seen for path in watched[watch])
    finally:
        os.close(descriptor)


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
