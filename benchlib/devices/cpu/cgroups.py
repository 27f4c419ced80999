"""The CPU quota and memory limit of this process's control groups, of either version."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Cores this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0))
    return min(cores, math.ceil(quota_cores() or cores))


def quota_cores() -> float | None:
    return min((cores for cores, _ in _quotas()), default=None)


def throttled_periods() -> int:
    """How often a quota has stopped this process's groups."""
    stats = ((folder / "cpu.stat").read_text() for _, folder in _quotas())
    return sum(int(count) for text in stats for count in re.findall(r"^nr_throttled (\d+)", text, re.MULTILINE))


def memory_left_bytes() -> float:
    """Under the tightest limit. Cached files do not count as used, since the kernel can drop them."""
    left = [math.inf]
    for folder, is_old in _folders("memory"):
        with suppress(OSError, ValueError):  # no such file, or "max"
            limit = int((folder / ("memory.limit_in_bytes" if is_old else "memory.max")).read_text())
            names = "total_rss|total_shmem" if is_old else "anon|shmem"
            used = re.findall(rf"^(?:{names}) (\d+)", (folder / "memory.stat").read_text(), re.MULTILINE)
            left.append(limit - sum(map(int, used)))
    return min(left)


def _quotas() -> Iterator[tuple[float, Path]]:
    for folder, is_old in _folders("cpu"):
        with suppress(OSError, ValueError):  # no such file, or "max"
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if is_old else ["cpu.max"]
            quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
            if quota > 0:
                yield quota / period, folder


def _folders(controller: str) -> Iterator[tuple[Path, bool]]:
    """Each with whether it is of version 1. A parent's limit binds too, and a container sees its group as the root."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from ((_ROOT / controllers / ancestor, bool(controllers)) for ancestor in [group, *group.parents])
