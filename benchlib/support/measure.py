"""The clock, the page cache and the storage counter, as seen from inside a trial."""

import os
import re
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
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


def storage_read_bytes() -> int | None:
    """Bytes that this process and its descendants, ended or running, have read from block devices."""
    if not os.path.exists("/proc/self/io"):
        return None
    return _read_bytes_under(Path("/proc/self"))


def _read_bytes_under(process: Path) -> int:
    total = 0
    with suppress(OSError):  # it ended meanwhile
        total += sum(map(int, re.findall(r"^read_bytes: (\d+)", (process / "io").read_text(), re.MULTILINE)))
        for children in process.glob("task/*/children"):
            total += sum(_read_bytes_under(Path("/proc", child)) for child in children.read_text().split())
    return total
