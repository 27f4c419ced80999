"""The clock and the page cache, as seen from inside a trial."""

import ctypes
import mmap
import os
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from benchlib.core.settings import Settings


def synchronised_clock() -> float:
    """The time once the device has finished: GPU calls return before their work is done."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def set_gpu_arithmetic(settings: Settings) -> None:
    """Left alone, torch rounds the inputs of float32 convolutions to TF32, and those of other products not."""
    if settings["target"] != "cpu":
        import torch

        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = settings["tf32"]
        torch.backends.cudnn.benchmark = settings["cudnn_benchmark"]


def rounding_of(settings: Settings) -> str:
    """The precision whose tolerance applies. TF32 has float16's ten bits."""
    is_tf32 = settings["tf32"] and settings["precision"] == "float32" and settings["target"] != "cpu"
    return "float16" if is_tf32 else str(settings["precision"])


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
        self.spans: list[tuple[float, float]] = []

    def __enter__(self) -> None:
        self._started = synchronised_clock()

    def __exit__(self, *_: object) -> None:
        self._seconds, started, self._started = self.exactly(), self._started, None
        self.spans.append((started or 0, time.perf_counter()))

    def exactly(self) -> float:
        synchronised_clock()
        return self.roughly()

    def roughly(self) -> float:
        """Without waiting for the device."""
        return self._seconds + (0 if self._started is None else time.perf_counter() - self._started)
