"""A private copy of the module `time`, for all code that shares a process with the user's.

freezegun and mock replace the functions of the usual one, and freezegun hunts down references to them too. The copy has
functions of its own, and is not in `sys.modules`.
"""

import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import time as time
else:
    time = importlib.util.module_from_spec(_spec := importlib.util.find_spec("time"))
    _spec.loader.exec_module(time)

_EPOCH = time.time() - time.perf_counter()


def unix_time() -> float:
    """time-machine changes `time.time` in its C code, and so in the copy too."""
    return _EPOCH + time.perf_counter()
