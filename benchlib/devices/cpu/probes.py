"""Readings of the host: its CPUs, memory, disks, network, performance counters and energy."""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Callable
from pathlib import Path

import psutil

from benchlib.devices.cpu import cgroups, usage
from benchlib.devices.probe import Probe, Reading

# The kernel's performance counters, in user space, for what this thread or a fork server starts from now on.
_SYSTEM_CALLS = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319}
_HARDWARE, _SOFTWARE = 0, 1
EVENTS = {
    "cycles": (_HARDWARE, 0),
    "instructions": (_HARDWARE, 1),
    "cache_misses": (_HARDWARE, 3),
    "page_faults": (_SOFTWARE, 2),
}
# Of perf_event_attr: inherit, exclude_kernel and exclude_hv; then disabled and enable_on_exec.
_FLAGS, _FROM_EXEC = 1 << 1 | 1 << 5 | 1 << 6, 1 | 1 << 12
_WITH_TIMES_ENABLED_AND_RUNNING = 3
_ATTRIBUTES = struct.Struct("IIQQQQQ16x")
_CLOSE_ON_EXEC = 8
# The energy of the CPU packages, from the kernel's powercap files.
_SIGNAL = "cpu_joules"


# The machine's CPUs, memory, disks and network.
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


class Counters:
    def __init__(self, server: int | None = None) -> None:
        self.absent: dict[str, str] = {}
        self._descriptors: dict[str, int] = {}
        # For each event, its count and times during the trial's gaps.
        self._left_out: dict[str, tuple[int, ...]] = dict.fromkeys(EVENTS, (0, 0, 0))
        library, number = ctypes.CDLL(None, use_errno=True), _SYSTEM_CALLS.get(platform.machine(), -1)
        for name, (family, event) in EVENTS.items():
            flags = _FLAGS if server else _FLAGS | _FROM_EXEC
            attributes = _ATTRIBUTES.pack(family, _ATTRIBUTES.size, event, 0, 0, _WITH_TIMES_ENABLED_AND_RUNNING, flags)
            rest = map(ctypes.c_long, (server or 0, -1, -1, _CLOSE_ON_EXEC))  # on any core, in no group
            if (opened := library.syscall(ctypes.c_long(number), ctypes.create_string_buffer(attributes), *rest)) >= 0:
                self._descriptors[name] = opened
            elif ctypes.get_errno() in (errno.EACCES, errno.EPERM):
                self.absent[name] = "the kernel denies its counters; set kernel.perf_event_paranoid to 2 or less"
            else:
                self.absent[name] = "the kernel offers no such counter on this machine"

    def leave_out(self, sign: int) -> None:
        """With -1 where a gap begins and 1 where it ends. A rival that starts during a gap inherits these counters."""
        for name in self._descriptors:
            self._left_out[name] = self._plus(name, sign, self._left_out[name])

    def _plus(self, name: str, sign: int, values: tuple[int, ...]) -> tuple[int, ...]:
        now = struct.unpack("QQQ", os.read(self._descriptors[name], 24))
        return tuple(value + sign * count for value, count in zip(values, now, strict=True))

    def close(self) -> Reading:
        """The counts, once the programs have ended."""
        counts = {}
        for name, descriptor in self._descriptors.items():
            count, enabled, running = self._plus(name, 1, tuple(-value for value in self._left_out[name]))
            os.close(descriptor)
            if running:  # with too few registers, counters take turns
                counts[name] = count * enabled / running
            else:
                self.absent[name] = "the kernel had no register free for this counter"
        return counts


class Packages(Probe):
    def __init__(self, root: Path = Path("/sys/class/powercap")) -> None:
        super().__init__()
        # AMD's have this name too. The other zones are parts of a package, or the whole board.
        zones = [path.parent for path in root.glob("intel-rapl:*/name") if path.read_text().startswith("package")]
        self._last: dict[Path, int] = {}
        self._joules = 0.0
        try:
            self._ranges = {zone: int((zone / "max_energy_range_uj").read_text()) for zone in zones}
            self._last = {zone: int((zone / "energy_uj").read_text()) for zone in zones}
        except OSError as error:
            self.absent[_SIGNAL] = f"{error.filename}: {error.strerror}; an administrator can make it readable"
        if not zones:
            self.absent[_SIGNAL] = "the kernel offers no energy counter for this CPU"

    def energy(self) -> Reading:
        for zone, last in self._last.items():
            self._last[zone] = int((zone / "energy_uj").read_text())
            self._joules += (self._last[zone] - last) % self._ranges[zone] / 1e6  # it wraps within minutes
        return {} if self.absent else {_SIGNAL: self._joules}
