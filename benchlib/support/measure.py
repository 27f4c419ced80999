"""The clock and the page cache, as seen from inside a trial."""

import os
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
