"""Results that only describe work, so that a call returns before it is done."""

import inspect
import io
from collections.abc import AsyncIterator, Awaitable, Iterator
from concurrent.futures import Future
from subprocess import Popen
from typing import Any

from benchlib.core.contracts import Invalid
from benchlib.kinds.function.reading import within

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


def verify_done(result: Any) -> None:
    for part in within(result):
        if inspect.iscoroutine(part):
            part.close()
        if fix := _how_to_run(part):
            name = type(part).__name__
            raise Invalid(f"the function returns a {name}, whose work has not run by then; time a function that {fix}")


def _how_to_run(value: Any) -> str:
    if _has(value, "__dask_graph__") and value.__dask_graph__() is not None:
        return "runs it, as .compute() does"
    if isinstance(value, Awaitable | AsyncIterator) or (isinstance(value, Future) and not value.done()):
        return "waits for it, as asyncio.run(…) does"
    if _is_running(value):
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
