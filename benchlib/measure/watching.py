"""Seeing what an untimed call of the user's code does."""

import sys
from collections.abc import Callable
from typing import Any

from benchlib.core.contracts import DYNAMO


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
