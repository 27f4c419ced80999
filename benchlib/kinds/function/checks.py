"""Whether a function did its work, and the same work in every call."""

import inspect
import io
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Invalid
from benchlib.core.fingerprints import Case, Returned, difference
from benchlib.core.tasks import Outcome
from benchlib.kinds.function.fingerprinting import fingerprint
from benchlib.kinds.function.reading import Reading, exact_digest
from benchlib.kinds.function.subject import Inputs, Subject

_UNCHANGED = "inputs unchanged"
_ITEMS_LOOKED_AT, _LEVELS_LOOKED_AT = 20, 3


def verify_done(result: Any) -> None:
    for each in _within(result):
        if inspect.iscoroutine(each):
            each.close()
        if isinstance(each, Awaitable | AsyncIterator) or (isinstance(each, Future) and not each.done()):
            fix = "time a function that waits for it, as asyncio.run(…) does"
        elif _is_lazy(each):
            fix = "time a function that uses it up, as list(…) does"
        else:
            continue
        raise Invalid(f"the function returns a {type(each).__name__}, whose work has not run by then; {fix}")


def _is_lazy(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase)


def _within(value: Any, levels: int = _LEVELS_LOOKED_AT) -> Iterator[Any]:
    yield value
    if levels and isinstance(value, list | tuple | dict):
        for each in islice(value.values() if isinstance(value, dict) else value, _ITEMS_LOOKED_AT):
            yield from _within(each, levels - 1)


class Watch:
    """Notices what calls change: their arguments, and the data that the function holds itself."""

    def __init__(self, function: Callable[..., Any], inputs: Inputs) -> None:
        self._function, self._inputs = function, inputs
        self._held = self._digests()
        for each in filter(_is_lazy, _within([*inputs.args, *inputs.keywords.values()])):
            raise Invalid(f"an input is a {type(each).__name__}, which the first call would use up; give a list")

    def _digests(self) -> dict[str, str]:
        return {name: exact_digest(value) for name, value in held_by(self._function) if _is_data(value)}

    def verify_inputs(self) -> None:
        if self._inputs.digest_now() != self._inputs.digest:
            raise Invalid(
                "the function changes its inputs, so later calls meet other values; "
                "let it work on a copy, as sorted(x) does and x.sort() does not"
            )

    def conclude(self, outcome: Outcome) -> None:
        self.verify_inputs()
        if unreadable := Reading([*self._inputs.args, self._inputs.keywords]).unreadable:
            outcome.unchecked[_UNCHANGED] = f"a {min(unreadable)} among them cannot be read"
        else:
            outcome.checks.append(_UNCHANGED)
        if changed := [name for name, content in self._digests().items() if self._held.get(name) != content]:
            outcome.caveats.append(
                f"changes {', '.join(sorted(changed))}, which it keeps between calls, "
                "so the timed calls may do less than the first"
            )


def _is_data(value: Any) -> bool:
    return isinstance(value, list | dict | set | bytearray) or hasattr(type(value), "__array__")


def held_by(function: Any) -> Iterator[tuple[str, Any]]:
    """What it reaches without being given it, also through the functions of its own file that it calls."""
    waiting, seen, files = [function], set(), set[Path]()
    for each in waiting:
        if id(each) in seen:
            continue
        seen.add(id(each))
        found: list[tuple[str, Any]] = []
        if isinstance(each, partial):
            found = [("a bound argument", [*each.args, each.keywords]), ("its function", each.func)]
        elif inspect.isfunction(each):
            files = files or {Path(each.__code__.co_filename)}
            found = _named_in(each) if Path(each.__code__.co_filename) in files else []
        elif inspect.isroutine(each) and hasattr(each, "__self__"):
            found = [("the object that it is a method of", each.__self__)]
        waiting += [value for _, value in found if callable(value)]
        yield from found


def _named_in(function: Any) -> list[tuple[str, Any]]:
    try:
        names = inspect.getclosurevars(function)
    except ValueError:  # a variable that has no value yet
        return []
    defaults = {name: each.default for name, each in inspect.signature(function).parameters.items()}
    return [(f"`{name}`", value) for name, value in {**names.globals, **names.nonlocals, **defaults}.items()]


def returned(inputs: Inputs, result: Any) -> Case:
    return Case(inputs.digest, fingerprint(result))


def returns_of(subject: Subject, first: Case, cases: list[Inputs]) -> dict[str, Any]:
    """After the timing, so that what is compared is what the timed calls gave, and on inputs that they did not meet."""
    later = []
    for inputs in cases:
        subject.seed()
        later.append(returned(inputs, subject.call(inputs)()))
    return asdict(Returned(later, is_steady=not difference(first.result, later[0].result)))
