"""Whether a program can be frozen now. A sleep, a disk or a server would go on meanwhile, and so seem quicker."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

# Where the kernel keeps a thread that waits for a child, a pipe, a signal or a lock. Its kin are frozen with it.
_FOR_KIN = re.compile(r"do_wait|pipe_(read|write|wait)|sigsuspend")
_FOR_LOCK = re.compile("futex")


def only_computes(pids: Iterable[int]) -> bool:
    """Some thread runs, and the others wait for their kin with no time limit. In doubt, the answer is no."""
    try:
        threads = [Path(f"/proc/{pid}/task/{thread}") for pid in pids for thread in os.listdir(f"/proc/{pid}/task")]
        states = {thread: (thread / "stat").read_bytes().rpartition(b") ")[2][:1] for thread in threads}
        asleep = (thread for thread, state in states.items() if state not in b"RZ")
        return b"R" in states.values() and all(map(_waits_for_kin, asleep))
    except OSError:  # one ended meanwhile, or the kernel will not tell
        return False


def _waits_for_kin(thread: Path) -> bool:
    place = (thread / "wchan").read_text()
    if _FOR_LOCK.search(place):  # the system call's number comes first, and its fourth argument is the time limit
        return (thread / "syscall").read_text().split()[4:5] == ["0x0"]
    return bool(_FOR_KIN.search(place))
