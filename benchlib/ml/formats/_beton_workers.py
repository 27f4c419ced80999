"""Watching the workers of FFCV's writer. It never looks at them itself, and waits for ever for one that has died."""

import multiprocessing
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchlib.core.contracts import Failure

_LOOK_SECONDS = 0.2


@contextmanager
def watched_workers(writer: Any) -> Iterator[None]:
    """A timer's signal reaches the writer wherever it waits: in its loop, on a queue, or for a dead worker's lock."""
    import ffcv.writer

    workers: list[multiprocessing.Process] = []

    def remembered(**options: Any) -> multiprocessing.Process:
        workers.append(multiprocessing.Process(**options))
        return workers[-1]

    def look(*_: object) -> None:
        if code := next((worker.exitcode for worker in workers if worker.exitcode), None):
            signal.setitimer(signal.ITIMER_REAL, 0)
            cause = f"exited with status {code}" if code > 0 else f"was ended by signal {-code}"
            hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
            raise Failure(f"a worker of FFCV's writer {cause}{hint}")

    ffcv.writer.Process, handler = remembered, signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, _LOOK_SECONDS, _LOOK_SECONDS)
    try:
        yield
    except Failure:
        for worker in filter(multiprocessing.Process.is_alive, workers):  # they wait for the dead one's page
            worker.kill()
        writer.metadata_sm.unlink()
        raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        ffcv.writer.Process = multiprocessing.Process
