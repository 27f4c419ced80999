"""Putting files into the page cache, and taking them out."""

import ctypes
import mmap
import os
import re
from collections.abc import Iterator
from io import FileIO
from pathlib import Path


def warm(folder: Path) -> None:
    for stream in _opened(folder):
        while stream.read(1 << 20):
            pass


def evict(folder: Path) -> None:
    for stream in _opened(folder):
        os.fsync(stream)  # the kernel keeps pages that it has not written yet
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _opened(folder: Path) -> Iterator[FileIO]:
    """This precedes every epoch, and a list of millions of paths would be slow and count as the trial's memory."""
    for parent, _, names in os.walk(folder):
        for name in names:
            with FileIO(f"{parent}/{name}") as stream:
                yield stream


def unmap(folder: Path, has_links: bool = False) -> None:
    """Let go of the pages that this process has mapped from files in a folder, which `evict` could not drop."""
    prefix = f"{folder.resolve()}/"
    linked = {os.path.realpath(path) for path in folder.rglob("*") if path.is_symlink()} if has_links else set()
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        span, permissions, *_, name = line.split(maxsplit=5)
        # A private, writable mapping may hold changes that would be lost.
        if (name.startswith(prefix) or name in linked) and not re.match(".w.p", permissions):
            start, end = (int(address, 16) for address in span.split("-"))
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
