"""Runs a program under py-spy and the system's counters, and exits as the program did.

python -I -S profiled_program.py NOTES LOG PY-SPY-COMMAND-AS-JSON PROGRAM...

This process forks one that becomes py-spy, which has forked the monitor, which starts the program. So py-spy is an
ancestor of all that it reads, as Yama demands, and yet the program's time and counters are its own.
"""

import ctypes
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

_PR_SET_CHILD_SUBREAPER = 36
_LOOK_SECONDS, _REST_FACTOR = 0.004, 20
_PYTHON = re.compile(r"python[\d.]*t?")


def _read(pid: int, name: str) -> str:
    with suppress(OSError), open(f"/proc/{pid}/{name}", errors="replace") as stream:  # it may have ended
        return stream.read()
    return ""


def _family(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            children += map(int, _read(pid, f"task/{thread}/children").split())
    return [pid, *(member for child in children for member in _family(child))]


def _is_python(pid: int) -> bool:
    with suppress(OSError):
        return bool(_PYTHON.fullmatch(os.path.basename(os.readlink(f"/proc/{pid}/exe"))))
    return False


def _look(pid: int, seen: dict[int, Any]) -> None:
    """Notes its name, its CPU time, the system's share of that, and its wait for a core."""
    with suppress(OSError, ValueError, IndexError):
        name, _, fields = _read(pid, "stat").partition("(")[2].rpartition(") ")
        user, system = map(int, fields.split()[11:13])
        cpu = time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid; the ticks in `stat` are too coarse
        queued = int((_read(pid, "schedstat") or "0 0").split()[1]) / 1e9
        seen[pid] = name, cpu, system / max(user + system, 1), queued


def _monitor(argv: list[str], to_spy: int, notes: str) -> NoReturn:
    started = time.perf_counter()
    pid = (program := subprocess.Popen(argv)).pid
    seen: dict[int, Any] = {}
    ended, sampled, rest = os.pidfd_open(pid), 0, 0.0
    while not select.select([ended], [], [], rest)[0]:
        worked = time.thread_time()
        for member in _family(pid):
            _look(member, seen)
            if not sampled and _is_python(member):
                # py-spy stops once it has no Python process left, and a shell may start one after another.
                sampled = pid if member == pid else os.getpid()
                os.write(to_spy, b"%d" % sampled)
        rest = max(_LOOK_SECONDS, _REST_FACTOR * (time.thread_time() - worked))
    finished = time.perf_counter()
    _look(pid, seen)
    io = dict(line.split(": ") for line in _read(pid, "io").splitlines())
    _, status, used = os.wait4(pid, 0)
    program.returncode = os.waitstatus_to_exitcode(status)
    counts = {"page faults": used.ru_minflt + used.ru_majflt, "page faults that read the disk": used.ru_majflt}
    counts |= {name: int(io[key]) for name, key in (("bytes read", "rchar"), ("bytes written", "wchar")) if key in io}
    found = {"code": program.returncode, "started": started, "finished": finished, "counts": counts}
    found |= {"pid": sampled, "is_monitor": sampled != pid, "user": used.ru_utime, "system": used.ru_stime}
    with open(f"{notes}.part", "w") as stream:  # py-spy may have ended, and then the notes are read at once
        json.dump(found | {"processes": [[member == pid, *facts] for member, facts in seen.items()]}, stream)
    os.replace(stream.name, notes)
    os._exit(0)


def _become_py_spy(command: list[str], argv: list[str], notes: str, printed: int) -> NoReturn:
    from_monitor, to_spy = os.pipe()
    if not os.fork():
        os.close(printed)
        _monitor(argv, to_spy, notes)
    os.close(to_spy)
    if pid := os.read(from_monitor, 20).decode():
        for descriptor in (1, 2):
            os.dup2(printed, descriptor)
        os.execv(command[0], [f"--pid={pid}" if word == "--pid=0" else word for word in command])
    os._exit(0)


def main(notes: str, log: str, command: str, *argv: str) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    from_spy, printed = os.pipe()
    if not os.fork():
        _become_py_spy(json.loads(command), list(argv), notes, printed)
    os.close(printed)
    with open(from_spy, "rb") as lines, open(log, "wb") as stream:
        first, attached = lines.readline(), time.perf_counter()
        stream.write(first + lines.read())
    # A daemon that the program has left is adopted too, so not all children are waited for.
    while not (os.path.exists(notes) and os.path.getsize(notes)):
        os.wait()
    with open(notes) as written:
        found = json.load(written)
    with open(notes, "w") as rewritten:
        json.dump(found | {"attached": attached}, rewritten)
    if found["code"] < 0:
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-found["code"], signal.SIG_DFL)
        os.kill(os.getpid(), -found["code"])
    sys.exit(found["code"])


if __name__ == "__main__":
    main(*sys.argv[1:])
