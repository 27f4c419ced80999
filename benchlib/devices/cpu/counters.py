"""The kernel's performance counters, in user space, for what this thread or a fork server starts from now on."""

import ctypes
import errno
import os
import platform
import struct

from benchlib.devices.probe import Reading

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
