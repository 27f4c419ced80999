"""What a process and its descendants use, from /proc. It runs in trials, whose interpreter may lack psutil."""

import ctypes
import json
import os
import re
import resource
import tempfile
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchlib.core.clock import time
from benchlib.devices.cpu.cgroups import memory_left_bytes
from benchlib.devices.cpu.preloading import INHERITED

_PR_SET_CHILD_SUBREAPER = 36
# Reading a process's memory walks its page tables. The sampler rests this many times as long as it worked.
_REST_FACTOR = 200
_SHORTEST_REST_SECONDS = 0.1
# It also rests before its first look, which holds up the trial for tens of milliseconds.
FIRST_REST_SECONDS = 4


def adopt_orphans() -> None:
    """Make descendants whose parent has gone our children instead of init's."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):  # it ended meanwhile
        for task in os.listdir(f"/proc/{pid}/task"):
            children += map(int, _read(pid, f"task/{task}/children").split())
    return [member for child in children for member in (child, *descendants(child))]


def is_stopped(pid: int) -> bool:
    """By a signal, such as SIGSTOP."""
    return _state(pid) == "T"


def has_ended(pid: int) -> bool:
    return _state(pid) in ("Z", "X", "")


def _state(pid: int) -> str:
    """Its letter, or nothing once the process has gone."""
    return _read(pid, "stat").rpartition(") ")[2][:1]


def cpu_seconds() -> float:
    """Of this process and its descendants, ended or running."""
    while True:
        ended, running = cpu_of_ended_children(), cpu_of(descendants(os.getpid()))
        if ended == cpu_of_ended_children():  # or one was counted twice, or not at all
            return time.process_time() + ended + running


def cpu_of(pids: list[int]) -> float:
    # After the command's name: user and system time, of the process and then of its ended children.
    ticks = sum(sum(map(int, _read(pid, "stat").rpartition(")")[2].split()[11:15])) for pid in pids)
    return ticks / os.sysconf("SC_CLK_TCK")


def storage_read_bytes() -> int | None:
    """Bytes that this process and its descendants, ended or running, have read from block devices."""
    if not os.path.exists("/proc/self/io"):
        return None
    return sum(_field(pid, "io", "read_bytes") for pid in (os.getpid(), *descendants(os.getpid())))


def network_read_bytes() -> int:
    """Bytes that the whole machine has received: the kernel keeps no count by process."""
    interfaces = Path("/proc/net/dev").read_text().splitlines()[2:]
    return sum(int(line.partition(":")[2].split()[0]) for line in interfaces)


def status_bytes(pid: int, name: str) -> int:
    """A size from the process's status, such as VmRSS."""
    return 1024 * _field(pid, "status", name)


def available_memory_bytes() -> int:
    """Also within the limit of a container or a Slurm job."""
    of_machine = 1024 * int(re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())[0])
    return int(min(of_machine, memory_left_bytes()))


class Snapshot(NamedTuple):
    started: float
    finished: float
    # Proportional set size: a page that several processes share counts once in all.
    memory_bytes: int
    # The cores that each process may run on.
    affinities: list[list[int]]


class Sampler:
    """Made before a fork. The parent looks at its descendants now and then, and a child reads what it saw."""

    def __init__(self) -> None:
        self._woken, self._wake = os.pipe()
        self._log = Path(tempfile.mkdtemp(), "snapshots")
        self._log.touch()

    def start(self) -> None:
        threading.Thread(target=self._sample, daemon=True).start()

    def wake(self) -> None:
        """It rests until there is something to see."""
        os.write(self._wake, b".")

    def snapshots(self) -> list[Snapshot]:
        return [Snapshot(*json.loads(line)) for line in self._log.read_text().split("\n")[:-1]]

    def _sample(self) -> None:
        os.read(self._woken, 1)
        time.sleep(FIRST_REST_SECONDS)
        while True:
            worked = time.thread_time()
            with self._log.open("a") as stream:
                stream.write(json.dumps(_snapshot(descendants(os.getpid()))) + "\n")
            time.sleep(max(_REST_FACTOR * (time.thread_time() - worked), _SHORTEST_REST_SECONDS))


def own_snapshot() -> Snapshot:
    return _snapshot([os.getpid(), *descendants(os.getpid())])


def _inherited_bytes() -> int:
    """What a fresh interpreter would hold besides: its ancestors' share of its pages, and those that imports map."""
    shares = [size["Pss"] - size["Private_Dirty"] for size in map(_kilobytes, INHERITED.holders)]
    if shares:  # each process of a frozen rival holds as much of the server's pages as the server does
        server, first = INHERITED.holders
        shares.append(shares[0] * len(set(descendants(server)) - {first, *descendants(first)}))
    return INHERITED.library_bytes + 1024 * sum(shares)


def _kilobytes(pid: int) -> Counter[str]:
    return Counter({name: int(size) for name, size in re.findall(r"(\w+): +(\d+)", _read(pid, "smaps_rollup"))})


def _snapshot(pids: list[int]) -> Snapshot:
    started, affinities = time.perf_counter(), []
    for pid in pids:
        with suppress(OSError):
            affinities.append(sorted(os.sched_getaffinity(pid)))
    sizes = list(map(_kilobytes, pids))
    # A frozen rival that maps the same libraries takes a share of them, which would be ours without it.
    mapped = max((_field(pid, "status", "RssFile") for pid in pids), default=0)
    lent = max(mapped - sum(size.get("Pss_File", mapped) for size in sizes), 0)
    memory = 1024 * (sum(size["Pss"] for size in sizes) + lent) + _inherited_bytes()
    return Snapshot(started, time.perf_counter(), memory, affinities)


def cpu_of_ended_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def _field(pid: int, file: str, name: str) -> int:
    return sum(map(int, re.findall(rf"^{name}:\s+(\d+)", _read(pid, file), re.MULTILINE)))


def _read(pid: int, file: str) -> str:
    try:
        return Path(f"/proc/{pid}/{file}").read_text(errors="replace")
    except OSError:  # it ended meanwhile
        return ""
