"""Whether a call has returned before its work is done."""

import inspect
import io
from collections.abc import AsyncIterator, Awaitable, Iterator
from concurrent.futures import Future
from itertools import islice
from subprocess import Popen
from typing import Any, NamedTuple

_ITEMS_LOOKED_AT, _LEVELS_LOOKED_AT = 20, 3
# Queries have no common type. Each is known by methods that its result lacks, and the first of them runs it.
_QUERIES = (
    ("collect",),  # Polars, Spark, DataFusion and Daft
    ("fetchall",),  # DuckDB, and the cursors of databases
    ("to_table", "count_rows"),  # Arrow's datasets and scanners
    ("execute", "to_pyarrow_batches"),  # Ibis
    ("all", "yield_per"),  # SQLAlchemy
    ("agg", "get_group"),  # the groups of pandas
    ("agg", "map_groups"),  # and of Polars
)


class Unfinished(NamedTuple):
    part: Any
    # What a caller does to finish it, such as "awaits it".
    fix: str


def unfinished(result: Any) -> Unfinished | None:
    """The first part of a result that only describes work, or whose work is still going on."""
    for part in within(result):
        if inspect.iscoroutine(part):
            part.close()
        if fix := _how_to_run(part):
            return Unfinished(part, fix)
    return None


def within(value: Any, levels: int = _LEVELS_LOOKED_AT) -> Iterator[Any]:
    """It, and the first items of the containers in it."""
    yield value
    if levels and isinstance(value, list | tuple | dict):
        for item in islice(value.values() if isinstance(value, dict) else value, _ITEMS_LOOKED_AT):
            yield from within(item, levels - 1)


def _how_to_run(value: Any) -> str:
    if _has(value, "__dask_graph__") and value.__dask_graph__() is not None:
        return "runs it, as .compute() does"
    if isinstance(value, Awaitable):
        return "awaits it"
    if isinstance(value, AsyncIterator):
        return "uses it up, as `async for` does"
    if _is_running(value) or (isinstance(value, Future) and not value.done()):
        return "waits for it to end"
    # The second is how Django marks a query that has not run.
    if is_iterator(value) or inspect.getattr_static(value, "_result_cache", ()) is None:
        return "uses it up, as list(…) does"
    return next((f"runs it, as .{names[0]}() does" for names in _QUERIES if _has(value, *names)), "")


def _is_running(value: Any) -> bool:
    """A thread, a process, or a task in a pool of them."""
    if isinstance(value, Popen):
        return value.poll() is None
    if _has(value, "is_alive", "join"):
        return bool(value.is_alive())
    return _has(value, "ready", "successful") and not value.ready()


def _has(value: Any, *methods: str) -> bool:
    return all(callable(getattr(type(value), name, None)) for name in methods)


def is_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase)
