"""Starting a trial's ranks, as torchrun would, under a parent that only watches."""

import atexit
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import NoReturn

from benchlib.core.nodes import Place
from benchlib.core.tasks import Outcome
from benchlib.devices.cpu.usage import adopt_orphans
from benchlib.measure.attempt import EXITED_EARLY, attempt, ending
from benchlib.measure.ranks import Group, this_place
from benchlib.store.files import read_cache, write_json

_SECONDS_TO_TIDY_UP = 5
# All nodes start their ranks equally often, and each time these meet in a new file.
_MEETINGS = count()


def run_ranks(size: int, work: Callable[[Group], Outcome], meanwhile: Callable[[], None]) -> Outcome:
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
        adopt_orphans()  # so that their CPU time still counts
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
