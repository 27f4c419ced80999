"""The machine's CPUs, memory, disks and network."""

import os
from collections.abc import Callable
from pathlib import Path

import psutil

from benchlib.devices.cpu import cgroups, usage
from benchlib.devices.probe import Probe, Reading


class Host(Probe):
    def __init__(self) -> None:
        super().__init__()
        # Gives the processes whose memory counts.
        self.pids: Callable[[], list[int]] = lambda: usage.descendants(os.getpid())
        allowed, listed = os.sched_getaffinity(0), Path("/proc/stat").read_text().splitlines()[1:]
        # psutil lists the cores that are online, without their numbers.
        self._is_ours = [int(line.split()[0][3:]) in allowed for line in listed if line.startswith("cpu")]
        # Partitions, volumes, bonds and bridges would count the same bytes again.
        self._disks = {path.parent.name for path in Path("/sys/block").glob("*/device")}
        self._interfaces = {path.parent.name for path in Path("/sys/class/net").glob("*/device")}
        self._interfaces = self._interfaces or set(psutil.net_io_counters(pernic=True)) - {"lo"}  # a container's
        if not self._disks:
            self.absent |= dict.fromkeys(("disk_read_bytes", "disk_written_bytes"), "the kernel shows no disk")

    def read(self) -> Reading:
        pids = self.pids()
        resident = {"resident_bytes": float(sum(usage.status_bytes(pid, "VmRSS") for pid in pids))} if pids else {}
        return self.counts() | resident

    def counts(self) -> Reading:
        cores = [times for times, ours in zip(psutil.cpu_times(percpu=True), self._is_ours, strict=False) if ours]
        disks = [disk for name, disk in psutil.disk_io_counters(perdisk=True).items() if name in self._disks]
        links = [link for name, link in psutil.net_io_counters(pernic=True).items() if name in self._interfaces]
        reading = {
            "busy_seconds": sum(core.user + core.nice + core.system for core in cores),
            "stolen_seconds": sum(core.steal for core in cores),
            "disk_read_bytes": sum(disk.read_bytes for disk in disks),
            "disk_written_bytes": sum(disk.write_bytes for disk in disks),
            "network_received_bytes": sum(link.bytes_recv for link in links),
            "network_sent_bytes": sum(link.bytes_sent for link in links),
        }
        return {name: float(value) for name, value in reading.items() if name not in self.absent}


def hindrances() -> Reading:
    """Counters that stand still on a healthy machine."""
    swap, heat = psutil.swap_memory(), Path("/sys/devices/system/cpu").glob("cpu*/thermal_throttle/*_throttle_count")
    return {
        "swapped_bytes": swap.sin + swap.sout,
        "quota_stops": cgroups.throttled_periods(),
        "heat_events": sum(int(path.read_text()) for path in heat),
    }
