"""Starting a trial's ranks, as torchrun would, under a parent that only watches."""

import atexit
import mmap
import os
import re
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import NoReturn

from benchlib.core.contracts import Failure, Invalid, Unsupported
from benchlib.core.devices import Place
from benchlib.core.tasks import Outcome
from benchlib.devices.cpu import usage
from benchlib.devices.cpu.preloading import INHERITED
from benchlib.measure import profiling
from benchlib.measure.ranks import Group, this_place
from benchlib.store.files import read_cache, write_json

EXITED_EARLY = "the process exited before it had finished; does the code call exit()?"
_SECONDS_TO_TIDY_UP = 5
# All nodes start their ranks equally often, and each time these meet in a new file.
_MEETINGS = count()
_SHARE_OF_FREE_MEMORY = 0.9
# Far from the limit the guard can rest, since memory is not filled faster than this.
_BYTES_A_SECOND = 20e9
_SHORTEST_REST_SECONDS = 0.01


def attempt(work: Callable[[], Outcome]) -> Outcome:
    """However the work ends, that becomes an outcome."""
    try:
        return work()
    except Invalid as fault:
        return Outcome("invalid", str(fault))
    except Unsupported as limit:
        return Outcome("unsupported", str(limit))
    except Failure as failure:
        return Outcome("error", str(failure))
    except Exception as error:
        traceback.print_exc()
        reason = f"{type(error).__name__}: {error}".strip(": \n")
        # A DataLoader re-raises a worker's error with its whole traceback; the cause follows the last frame.
        cause = re.split(r'^  File ".*\n(?: .*\n)*', reason, flags=re.MULTILINE)[-1]
        return Outcome("error", " ".join(cause.split()))


def ending(returncode: int) -> str:
    """How a process that failed ended."""
    if returncode > 0:
        return f"exited with status {returncode}"
    return "killed by " + next((sig.name for sig in signal.Signals if sig == -returncode), f"signal {-returncode}")


def run_ranks(size: int, work: Callable[[Group], Outcome], meanwhile: Callable[[], None] = lambda: None) -> Outcome:
    """Starts this node's share of them. Gives its first rank's outcome, or that of the first to fail.

    The caller must have no other thread, not even of torch's.
    """
    folder, place = Path(tempfile.mkdtemp()), this_place() if size > 1 else Place()
    meeting = Path(place.meeting, f"rendezvous-{next(_MEETINGS)}") if place.nodes > 1 else None
    running, share = {}, size // place.nodes
    for rank in range(place.node * share, (place.node + 1) * share):
        if not (pid := os.fork()):
            _be_rank(Group(rank, size, folder, place.nodes, meeting), work)
        running[pid] = rank
    meanwhile()
    outcomes = {}
    while running:
        pid, status = os.wait()
        rank, code = running.pop(pid), os.waitstatus_to_exitcode(status)
        written = read_cache(folder / f"{rank}.json")
        outcomes[rank] = Outcome(**written) if written else Outcome("error", ending(code) if code else EXITED_EARLY)
        if outcomes[rank].status != "ok":
            # Its peers fail too once it has gone, and one may end first; the first outcome written is the cause.
            first = min(folder.glob("[0-9]*.json"), key=lambda file: file.stat().st_mtime_ns, default=None)
            cause = Outcome(**read_cache(first)) if written and first else outcomes[rank]
            return cause if cause.status != "ok" else outcomes[rank]
    return outcomes[min(outcomes)]


def _be_rank(group: Group, work: Callable[[Group], Outcome]) -> NoReturn:
    code = 1
    try:
        usage.adopt_orphans()  # so that their CPU time still counts
        profiling.admit_sampler()
        write_json(group.folder / f"{group.rank}.json", asdict(attempt(lambda: work(group))))
        # Libraries free their shared memory at exit. One that hangs there must not hold the trial open.
        signal.alarm(_SECONDS_TO_TIDY_UP)
        atexit._run_exitfuncs()  # the only public way is a full exit, which waits for leftover threads
        code = 0
    except SystemExit as request:
        code = request.code if isinstance(request.code, int) else int(bool(request.code))
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


class MemoryGuard:
    """Ends a trial that outgrows its memory, before the machine swaps or the kernel picks a victim."""

    def __init__(self, limit_gb: float | None) -> None:
        self._free = _SHARE_OF_FREE_MEMORY * usage.available_memory_bytes()
        self._asked = limit_gb * 1e9 if limit_gb else self._free
        self._lifted = mmap.mmap(-1, 1)  # shared with the ranks

    @property
    def _limit(self) -> float:
        return self._free if self._lifted[0] else min(self._asked, self._free)

    def lift(self) -> None:
        """The measured work is over, and the spec's limit is not meant for the checks."""
        self._lifted[0] = 1

    def peak_bytes(self, group: Group) -> int:
        """Of all ranks together, since `forget_peak`. It sees what came and went between two looks."""
        own = usage.status_bytes(os.getpid(), "VmHWM") + INHERITED.library_bytes
        peaks = group.gather((group.node, own))
        if sum(peak for node, peak in peaks if node == group.node) > self._limit:
            raise MemoryError(self._complaint())
        return sum(int(peak) for _, peak in peaks)

    def run(self, ranks: int, work: Callable[[Group], Outcome]) -> Outcome:
        done, complaints = threading.Event(), []

        def watch() -> None:
            pids = usage.descendants(os.getpid())
            while (room := self._limit - sum(usage.status_bytes(pid, "VmRSS") for pid in pids)) > 0:
                if done.wait(max(room / _BYTES_A_SECOND, _SHORTEST_REST_SECONDS)):
                    return
            complaints.append(self._complaint())
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

        watcher = threading.Thread(target=watch)
        outcome = run_ranks(ranks, work, watcher.start)
        done.set()
        watcher.join()
        return Outcome("oom", complaints[0]) if complaints else outcome

    def _complaint(self) -> str:
        subject = "checking the result" if self._lifted[0] else "it"
        limit = "`memory_limit_gb` allows" if self._limit < self._free else "this machine has to spare"
        return f"{subject} needs more than the {self._limit / 1e9:.3g} GB that {limit}"


def forget_peak() -> None:
    with suppress(OSError):  # a sandbox may refuse; the peak then includes setting up
        Path("/proc/self/clear_refs").write_text("5")
