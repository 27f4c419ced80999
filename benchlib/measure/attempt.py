"""Turning the ways in which a task's work can end into an outcome."""

import re
import signal
import traceback
from collections.abc import Callable

from benchlib.core.contracts import Failure, Invalid, Unsupported
from benchlib.core.tasks import Outcome

EXITED_EARLY = "the process exited before it had finished; does the code call exit()?"


def attempt(work: Callable[[], Outcome]) -> Outcome:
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
