"""The CPU quota of this process's control groups, of either version."""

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


def _quotas() -> Iterator[tuple[float, Path]]:
    for folder, files in _folders():
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
            if quota > 0:
                yield quota / period, folder


def _folders() -> Iterator[tuple[Path, list[str]]]:
    """A parent's quota binds too, and a container sees its own group as the root."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            group = Path(path.lstrip("/"))
            yield from ((_ROOT / controllers / each, files) for each in [group, *group.parents])
