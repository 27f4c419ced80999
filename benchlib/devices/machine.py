"""The hardware that a trial meets."""

import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import pynvml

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
        "gpus": _gpu_names(),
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


def _gpu_names() -> list[str]:
    names = []
    with suppress(pynvml.NVMLError):  # no driver, so no card
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # the count includes cards that are another job's
                names.append(pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(index)))
        pynvml.nvmlShutdown()
    return sorted(names)
