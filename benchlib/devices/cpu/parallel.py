"""Spreading a conversion's work over the cores."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, TypeVar

from benchlib.devices.cpu.cgroups import usable_cores

Result = TypeVar("Result")
# Workers inherit it, so it need not be one that pickle can send.
_work: list[Callable[[Any], Any]] = []


def in_parallel(work: Callable[[Any], Result], parts: Iterable[Any]) -> Iterator[Result]:
    """As `map`, in forks. Only a few parts are under way at a time, which `Executor.map` does not ensure."""
    cores, pending = usable_cores(), deque[Future[Result]]()
    with ProcessPoolExecutor(cores, multiprocessing.get_context("fork"), _work.append, (work,)) as pool:
        for part in parts:
            pending.append(pool.submit(_do, part))
            if len(pending) > 2 * cores:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _do(part: Any) -> Any:
    return _work[-1](part)
