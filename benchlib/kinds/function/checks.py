"""Whether a function did the same work in every call."""

import inspect
import io
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from dataclasses import asdict
from subprocess import Popen
from typing import Any

from benchlib.core.contracts import Invalid
from benchlib.core.fingerprints import Case, Returned, difference
from benchlib.core.tasks import Outcome
from benchlib.kinds.function.fingerprinting import fingerprint
from benchlib.kinds.function.reading import Reading, exact_digest, within
from benchlib.kinds.function.state import held_by
from benchlib.kinds.function.subject import Inputs, Subject

_BUILT_IN = (bool, int, float, str, list, tuple, dict, set)
# Results that only describe work, so that a call returns before it is done.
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
_UNCHANGED = "inputs unchanged"
_CHANGED = (
    "the function changes its inputs, so later calls meet other values; "
    "let it work on a copy, as sorted(x) does and x.sort() does not"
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
    if _is_iterator(value) or inspect.getattr_static(value, "_result_cache", ()) is None:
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


def _is_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase)


class _Content(Reading):
    """Tells changed inputs from those that only filled their own caches, as a graph does when it is read.

    It leaves out what a `defaultdict` adds by itself, and the private attributes that were blank `before`.
    """

    def __init__(self, value: Any, before: "_Content | None" = None) -> None:
        self._before, self._filled = before, set[tuple[type, str]]()
        super().__init__(value)

    def _compound(self, value: Any) -> Any:
        if isinstance(value, defaultdict) and (blank := value.default_factory) in _BUILT_IN:
            value = {key: item for key, item in value.items() if type(item) is not blank or item}
        return super()._compound(value)

    def _counts(self, value: Any, name: str, attribute: Any) -> bool:
        if not name.startswith("_"):
            return True
        if attribute is None or (isinstance(attribute, _BUILT_IN) and not attribute):
            return False
        self._filled.add((type(value), name))
        return not self._before or (type(value), name) in self._before._filled


class Watch:
    """Notices what calls change: their arguments, and the data that the function holds itself."""

    def __init__(self, function: Callable[..., Any], inputs: Inputs) -> None:
        self._function, self._inputs, self._digest = function, inputs, inputs.digest
        self._held = self._digests()
        for iterator in filter(_is_iterator, within(inputs.values)):
            raise Invalid(f"an input is a {type(iterator).__name__}, which the first call would use up; give a list")
        self._content = _Content(inputs.values)
        self._content_digest = self._content.digest()
        self._content.numbers.clear()  # copies of the inputs would count as the function's memory

    def _digests(self) -> dict[str, str]:
        return {held.name: exact_digest(held.value) for held in held_by(self._function) if _is_data(held.value)}

    def verify_first_call(self) -> None:
        """It alone may fill the caches of its inputs."""
        self._digest = self._inputs.digest_now()
        if self.has_filled_inputs and _Content(self._inputs.values, self._content).digest() != self._content_digest:
            raise Invalid(_CHANGED)

    @property
    def has_filled_inputs(self) -> bool:
        return self._digest != self._inputs.digest

    def conclude(self, outcome: Outcome) -> None:
        if self._inputs.digest_now() != self._digest:
            raise Invalid(_CHANGED)
        if unreadable := self._content.unreadable:
            outcome.unchecked[_UNCHANGED] = f"a {min(unreadable)} among them cannot be read"
        else:
            outcome.checks.append(_UNCHANGED)
        if changed := [f"`{name}`" for name, content in self._digests().items() if self._held.get(name) != content]:
            outcome.caveats.append(
                f"changes {', '.join(sorted(changed))}, which it keeps between calls, "
                "so the timed calls may do less than the first"
            )


def verify_unchanged(subject: Subject, inputs: Inputs) -> None:
    """For a trial without a `Watch`. Only if their digest has changed are they made again, to be compared."""
    if inputs.digest_now() != inputs.digest and (original := subject.inputs(0)).digest == inputs.digest:
        before = _Content(original.values)
        if _Content(inputs.values, before).digest() != before.digest():
            raise Invalid(_CHANGED)


def _is_data(value: Any) -> bool:
    return isinstance(value, list | dict | set | bytearray) or hasattr(type(value), "__array__")


def returned(inputs: Inputs, result: Any) -> Case:
    return Case(inputs.digest, fingerprint(result))


def returns_of(subject: Subject, first: Case, cases: list[Inputs]) -> dict[str, Any]:
    """After the timing, so that what is compared is what the timed calls gave, and on inputs that they did not meet."""
    later = []
    for inputs in cases:
        subject.seed()
        later.append(returned(inputs, subject.call(inputs)()))
    return asdict(Returned(later, is_steady=not difference(first.result, later[0].result)))
