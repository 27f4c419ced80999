"""Is a function quicker on inputs that it has met? A trial repeats one call, so that would pass for speed."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from statistics import median
from types import MethodType
from typing import Any

from benchlib.core.clock import time
from benchlib.core.contracts import Invalid
from benchlib.core.fingerprints import MAY_REMEMBER, difference
from benchlib.core.tasks import Outcome
from benchlib.kinds.function.fingerprinting import fingerprint
from benchlib.kinds.function.memos import Forget, suspects
from benchlib.kinds.function.subject import Inputs, Subject
from benchlib.measure.clock import synchronised_clock
from benchlib.store.files import is_users

# Does a call fetch something from outside its process? A memo there outlives the trial that filled it.
_CONNECTIONS = ("sqlite3", "_socket", "socket", "ssl", "_ssl")
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib")
_LONGEST_PATH = 4096


@dataclass
class Fetches:
    # Those that the call has not written itself.
    files: list[Path] = field(default_factory=list)
    uses_connection: bool = False


def fetches(call: Callable[[], Any]) -> Fetches:
    found, opened, profiler = Fetches(), _opened(), sys.getprofile()

    def notice(_frame: Any, event: str, function: Any) -> None:
        if event == "c_call" and type(function.__self__).__module__ in _CONNECTIONS:
            found.uses_connection = True

    opened.append(log := list[tuple[Any, int]]())
    sys.setprofile(notice)
    try:
        call()
    finally:
        sys.setprofile(profiler)
        opened.pop()
    first_flags = {Path(os.path.realpath(os.fsdecode(name))): flags for name, flags in reversed(log)}
    for file, flags in first_flags.items():
        is_read = not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
        if is_read and os.path.isfile(file) and is_users(str(file)) and not any(map(file.is_relative_to, _SYSTEM)):
            found.files.append(file)
    return found


@cache
def _opened() -> list[list[tuple[Any, int]]]:
    """The logs that are being kept. An audit hook cannot be removed, so there is only one."""
    logs: list[list[tuple[Any, int]]] = []

    def hook(event: str, details: tuple[Any, ...]) -> None:
        if logs and event == "open" and not isinstance(details[0], int):
            logs[-1].append((details[0], details[2]))

    sys.addaudithook(hook)
    return logs


def not_named(files: list[Path], given: Iterable[Any]) -> list[Path]:
    """The files that no value names, by themselves or by a folder."""
    named = {Path(os.path.realpath(path)) for path in _paths(given, 3)} if files else set()
    return [file for file in files if named.isdisjoint([file, *file.parents])]


def _paths(values: Iterable[Any], levels: int) -> Iterator[str]:
    for value in values:
        if isinstance(value, str | Path):
            yield from [text] if len(text := str(value)) < _LONGEST_PATH and os.path.exists(text) else ()
        elif levels and isinstance(value, list | tuple | set | dict):
            yield from _paths(value.values() if isinstance(value, dict) else value, levels - 1)


_CHECK = "new inputs"
_FIX = "a trial repeats one call, so time it without its cache"
# What the processor's own caches keep of an input saves less than this.
_LEAST_FACTOR, _LEAST_SECONDS = 5, 20e-6
# Less will do where the inputs are known to have filled caches, where a wrapper fetches, and for the same inputs.
_LEAST_FACTOR_IF_FILLED, _LEAST_SECONDS_FORGOTTEN = 2, 2e-6
# A pause can slow one call. It takes a saving in every one of so many tries to accuse a function.
_TRIES = 7
_MOST_SUSPECTS = 8
# A call that is this short has done little but look something up.
_LOOK_UP_SECONDS = 3e-6
# A first call also warms the interpreter up, so it must stand out much further.
_FIRST_FACTOR, _FIRST_SECONDS = 100, 500e-6


def check(subject: Subject, met: Inputs, unmet: Inputs, outcome: Outcome, has_filled_inputs: bool) -> None:
    function = subject.function
    while isinstance(function, partial):
        function = function.func
    if hasattr(function, "cache_info") and function.cache_info().hits:  # type: ignore[attr-defined,unused-ignore]
        raise Invalid(f"the function remembers its results; {_FIX}, which is its `__wrapped__`")
    if met.args or met.keywords:
        _try_new_inputs(subject, met, unmet, _LEAST_FACTOR_IF_FILLED if has_filled_inputs else _LEAST_FACTOR)
    if unmet.digest != met.digest:
        outcome.checks.append(_CHECK)
        return
    outcome.unchecked[_CHECK] = "its inputs are always the same; let `make_inputs` draw random ones"
    first, timed = outcome.metrics["first_call_seconds"], outcome.metrics["seconds_per_call"]
    if first > max(_FIRST_FACTOR * timed, _FIRST_SECONDS):
        outcome.caveats.append(
            f"{MAY_REMEMBER}: its first call took over {_FIRST_FACTOR} times as long as those that were timed"
        )


def _try_new_inputs(subject: Subject, met: Inputs, unmet: Inputs, least_factor: float) -> None:
    tries, kept = [], [unmet]  # all stay alive, or new inputs could get the address of old ones
    for number in range(2, 2 + _TRIES):
        call = subject.call(kept[-1])
        subject.call(met)()  # making inputs has pushed the function's code out of the processor's caches
        new, again = _seconds(call), _seconds(call)
        if new < least_factor * again or new - again < _LEAST_SECONDS:
            return
        tries.append((new, again))
        kept.append(subject.inputs(number))
    new, again = (1e6 * median(seconds) for seconds in zip(*tries, strict=True))
    raise Invalid(
        f"the function remembers its inputs: new ones take {new:,.1f} µs, and the same again {again:,.1f} µs; {_FIX}"
    )


def check_storage(subject: Subject, inputs: Inputs, outcome: Outcome, declared: list[Path]) -> None:
    """A compiler's wrapper also beats the function in it, but it fetches nothing once it is warm."""
    call = subject.call(inputs)
    fetched = fetches(call)
    bound = [subject.function.args, subject.function.keywords] if isinstance(subject.function, partial) else []
    files = not_named(fetched.files, [*inputs.values, *bound])
    inner = _unwrapped(subject.function) if files or fetched.uses_connection else None
    if inner and (saving := _saving_over(partial(inner, *inputs.args, **inputs.keywords), call)):
        raise Invalid(
            f"the function remembers its results outside its process: a call takes {1e6 * saving[1]:,.1f} µs, "
            f"and {1e6 * saving[0]:,.1f} µs without its wrapper; {_FIX}, which is its `__wrapped__`"
        )
    if _CHECK in outcome.unchecked and (files := not_named(files, declared)):
        outcome.caveats.append(
            f"{MAY_REMEMBER}: it reads {files[0].name}, which no argument names; if that is data, list it in `inputs`"
        )


def _unwrapped(function: Any) -> Callable[..., Any] | None:
    if isinstance(function, partial):
        return (inner := _unwrapped(function.func)) and partial(inner, *function.args, **function.keywords)
    if isinstance(function, MethodType):
        return (inner := _unwrapped(function.__func__)) and MethodType(inner, function.__self__)
    return inspect.unwrap(function) if inspect.getattr_static(function, "__wrapped__", None) else None


def _saving_over(inner: Callable[[], Any], call: Callable[[], Any]) -> tuple[float, float] | None:
    """The seconds of both, if the inner one gives the same result and is far slower."""
    try:
        if difference(fingerprint(inner()), fingerprint(call())):
            return None
    except Exception:  # it needs what its wrapper gives it
        return None
    for _ in range(_TRIES):
        slow, quick = _seconds(inner), min(_seconds(call), _seconds(call))
        if slow < _LEAST_FACTOR_IF_FILLED * quick:
            return None
    return slow, quick


def try_forgetting(subject: Subject, inputs: Inputs, outcome: Outcome) -> None:
    """It disturbs the function's state, so it is the last that a trial does."""
    call, forgettings = subject.call(inputs), list[Forget]()
    for memo in suspects(subject.function, inputs, call, _CHECK in outcome.unchecked)[:_MOST_SUSPECTS]:
        for forget in memo.ways:
            try:  # together with the earlier ones, since one memo may stand behind another
                saving = _saving(call, [*forgettings, forget])
            except Exception:  # its code does not expect this
                continue
            if not saving:
                forgettings.append(forget)
                break
            new, again = saving
            found = (
                f"a call takes {1e6 * new:,.1f} µs once `{memo.name}` is emptied, and the next {1e6 * again:,.1f} µs"
            )
            if memo.is_sure or outcome.metrics["seconds_per_call"] < _LOOK_UP_SECONDS:
                raise Invalid(f"the function remembers its work: {found}; {_FIX}")
            outcome.caveats.append(f"{MAY_REMEMBER}: it is far slower once `{memo.name}` is emptied")
            break


def _saving(call: Callable[[], Any], forgettings: list[Forget]) -> tuple[float, float] | None:
    """The seconds of a call that has forgotten, and of the next, if they are far apart."""
    tries = []
    for _ in range(_TRIES):
        with ExitStack() as forgotten:
            for forget in forgettings:
                forgotten.enter_context(forget())
            overhead = min(_seconds(int), _seconds(int))
            new, again = _seconds(call) - overhead, max(_seconds(call) - overhead, 0)
        if new < _LEAST_FACTOR * again or new - again < _LEAST_SECONDS_FORGOTTEN:
            return None
        tries.append((new, again))
    new, again = map(median, zip(*tries, strict=True))
    return new, again


def _seconds(call: Callable[[], Any]) -> float:
    started = synchronised_clock()
    call()
    synchronised_clock()
    return time.perf_counter() - started
