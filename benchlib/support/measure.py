"""The clock and the page cache, as seen from inside a trial."""

import ctypes
import mmap
import os
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path


def synchronised_clock() -> float:
    """The time once the device has finished: GPU calls return before their work is done."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def exact_float32() -> None:
    """A GPU would round the inputs of float32 convolutions to TF32, and look faster than it is."""
    torch = sys.modules["torch"]
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True


def warm(files: Iterable[Path]) -> None:
    for file in files:
        with file.open("rb", buffering=0) as stream:
            while stream.read(1 << 20):
                pass


def evict(files: Iterable[Path]) -> None:
    for file in files:
        with file.open("rb", buffering=0) as stream:
            os.fsync(stream)  # the kernel keeps pages that it has not written yet
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def unmap(folder: Path) -> None:
    """Let go of the pages that this process has mapped from files in a folder, which `evict` could not drop."""
    prefix = f"{folder.resolve()}/"
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        span, permissions, *_, name = line.split(maxsplit=5)
        # A private, writable mapping may hold changes that would be lost.
        if name.startswith(prefix) and not re.match(".w.p", permissions):
            start, end = (int(address, 16) for address in span.split("-"))
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


class Stopwatch:
    """It runs inside `with`, and keeps its time in between."""

    def __init__(self, seconds: float = 0) -> None:
        self._seconds = seconds
        self._started: float | None = None

    def __enter__(self) -> None:
        self._started = synchronised_clock()

    def __exit__(self, *_: object) -> None:
        self._seconds, self._started = self.exactly(), None

    def exactly(self) -> float:
        synchronised_clock()
        return self.roughly()

    def roughly(self) -> float:
        """Without waiting for the device."""
        return self._seconds + (0 if self._started is None else time.perf_counter() - self._started)
