"""Seeing what an untimed call of the user's code does."""

import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from benchlib.core.contracts import DYNAMO

_CLOCKS = {"time", "monotonic", "perf_counter", "sleep"}
_OUTSIDE = {"posix", "fcntl", "select", "_socket", "_ssl", "_sqlite3", "sqlite3", "_posixsubprocess"}


def watch_builtins(call: Callable[[], object], after: Callable[[Any], None]) -> None:
    """`after` gets each built-in function that Python code has called, once that has returned."""

    def hook(_: object, event: str, function: Any) -> None:
        if event == "c_return":
            after(function)

    # Once torch's compiler is loaded, it would compile the hook.
    before, compiles = sys.getprofile(), DYNAMO in sys.modules
    sys.setprofile(sys.modules["torch"].compiler.disable(hook) if compiles else hook)
    try:
        call()
    finally:
        sys.setprofile(before)


def ties_to_the_outside(call: Callable[[], object]) -> str:
    """What it does that a freeze would change: a rate limit refills, and a rival meets its locks and files."""
    ties: list[str] = []

    def note(function: Any) -> None:
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        module = getattr(function, "__module__", None) or type(owner).__module__
        if (module == "time" and name.removesuffix("_ns") in _CLOCKS) or name in ("now", "utcnow"):
            ties.append("reads the clock or sleeps")
        elif module in _OUTSIDE or function is open:
            ties.append("uses files, sockets or other processes")

    watch_builtins(call, note)
    for thread, frame in sys._current_frames().items():
        is_librarys = any("-packages" in each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
        ties += [] if thread == threading.get_ident() or is_librarys else ["has threads of its own"]
    return f"your code {ties[0]}" if ties else ""
