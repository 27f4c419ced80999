"""The hardware that a trial meets."""

import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from benchlib import devices
from benchlib.devices.cpu.cgroups import usable_cores


@cache
def machine_class() -> dict[str, Any]:
    """What makes two machines alike enough to share results."""
    model = re.search(r"^(?:model name|CPU part)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "cpu": model[1] if model else "unknown",
        "architecture": platform.machine(),
        "cores": usable_cores(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "gpus": sorted(name for device in devices.known().values() for name in device.installed()),
    }


def describe() -> dict[str, Any]:
    return machine_class() | {"system": platform.platform(), "host": platform.node()}


def file_system(path: Path) -> str:
    """The mount that holds a path."""
    real = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    nearest = max(mounts, key=lambda mount: len(mount.mountpoint))
    return f"{nearest.fstype} on {nearest.mountpoint}"


def oom_kills() -> int:
    """How many processes the kernel has killed for memory since it started."""
    with suppress(OSError):  # some sandboxes hide the file
        if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(found[1])
    return 0
