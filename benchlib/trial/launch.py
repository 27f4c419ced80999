"""Starting a trial's ranks, as torchrun would, under a parent that only watches."""

import atexit
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from benchlib.core.tasks import Outcome
from benchlib.devices.cpu.usage import adopt_orphans
from benchlib.store.files import read_cache, write_json
from benchlib.trial.attempt import EXITED_EARLY, attempt, ending
from benchlib.trial.ranks import Group

_SECONDS_TO_TIDY_UP = 5


def run_ranks(size: int, work: Callable[[Group], Outcome], meanwhile: Callable[[], None]) -> Outcome:
    """Rank 0's outcome, or that of the first to fail. The caller must have no other thread, not even of torch's."""
    folder = Path(tempfile.mkdtemp())
    running = {}
    for rank in range(size):
        if not (pid := os.fork()):
            _be_rank(Group(rank, size, folder), work)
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
    return outcomes[0]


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
