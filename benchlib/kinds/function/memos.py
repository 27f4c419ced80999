"""The search for a function's memos: on new inputs, outside its process, and in the state that it keeps."""

import inspect
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, count, repeat
from pathlib import Path
from types import MethodType
from typing import Any

from benchlib.core.contracts import Invalid
from benchlib.core.fingerprints import MAY_REMEMBER, difference
from benchlib.core.tasks import INAPPLICABLE, Outcome
from benchlib.kinds.function.calling import Calls
from benchlib.kinds.function.fingerprinting import fingerprint
from benchlib.kinds.function.state import Forget, suspects
from benchlib.kinds.function.subject import Inputs, Subject
from benchlib.measure.memos import NEW_INPUTS, Saving, Timer, find_saving
from benchlib.store.files import is_users

_FIX = "a trial repeats one call, so time it without its cache"
_MOST_SUSPECTS = 8
# On the same inputs the processor has nothing to learn, so a smaller saving counts.
_LEAST_SECONDS_FORGOTTEN = 2e-6
# A call that is this short has done little but look something up.
_LOOK_UP_SECONDS = 3e-6
# A first call also warms the interpreter up, so it must stand out much further.
_FIRST_FACTOR, _FIRST_SECONDS = 100, 500e-6
_CONNECTIONS = ("sqlite3", "_socket", "socket", "ssl", "_ssl")
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib")
_LONGEST_PATH = 4096
_NOTHING = Calls(lambda: int, False, None)


def check_new_inputs(subject: Subject, met: Inputs, unmet: Inputs, outcome: Outcome, has_filled_inputs: bool) -> None:
    function = subject.function
    while isinstance(function, partial):
        function = function.func
    if hasattr(function, "cache_info") and function.cache_info().hits:  # type: ignore[attr-defined,unused-ignore]
        raise Invalid(f"the function remembers its results; {_FIX}, which is its `__wrapped__`")
    fresh = _on_new_inputs(subject, unmet) if met.values else ()
    if saving := find_saving(fresh, subject.call(met), only_sure=not has_filled_inputs):
        raise Invalid(f"the function remembers its inputs: {saving}; {_FIX}")
    if unmet.digest != met.digest:
        outcome.checks.append(NEW_INPUTS)
        return
    outcome.unchecked[NEW_INPUTS] = INAPPLICABLE + "its inputs are always the same; let `make_inputs` draw random ones"
    first, timed = outcome.metrics["first_call_seconds"], outcome.metrics["seconds_per_call"]
    if first > max(_FIRST_FACTOR * timed, _FIRST_SECONDS) and not _has_compiled(function):
        outcome.caveats.append(
            f"{MAY_REMEMBER}: its first call took over {_FIRST_FACTOR} times as long as those that were timed"
        )


def _on_new_inputs(subject: Subject, unmet: Inputs) -> Iterator[Timer]:
    kept = []  # all stay alive, or new inputs could get the address of old ones
    for inputs in chain([unmet], map(subject.inputs, count(2))):
        kept.append(inputs)
        yield subject.call(inputs).seconds


def _has_compiled(function: Any) -> bool:
    """Compiling explains a slow first call."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    is_jitted = type(function).__module__.partition(".")[0] in ("jax", "jaxlib", "numba")
    return is_jitted or bool(dynamo and dynamo.counters["stats"]["unique_graphs"])


def check_storage(subject: Subject, inputs: Inputs, outcome: Outcome, declared: list[Path]) -> None:
    """A memo outside the process outlives its trial. A compiler's wrapper is quick too, but fetches nothing."""
    call = subject.call(inputs)
    fetched = _fetches(call.prepared())
    bound = [subject.function.args, subject.function.keywords] if isinstance(subject.function, partial) else []
    files = _not_named(fetched.files, [*inputs.values, *bound])
    inner = _unwrapped(subject.function) if files or fetched.uses_connection else None
    if inner and (saving := _saving_over(subject.call(inputs, inner), call)):
        raise Invalid(
            f"the function remembers its results outside its process: a call takes {1e6 * saving.again:,.1f} µs, "
            f"and {1e6 * saving.new:,.1f} µs without its wrapper; {_FIX}, which is its `__wrapped__`"
        )
    if NEW_INPUTS in outcome.unchecked and (files := _not_named(files, declared)):
        outcome.caveats.append(
            f"{MAY_REMEMBER}: it reads {files[0].name}, which no argument names; if that is data, list it in `inputs`"
        )


@dataclass
class _Fetches:
    # Those that the call has not written itself.
    files: list[Path] = field(default_factory=list)
    uses_connection: bool = False


def _fetches(call: Callable[[], Any]) -> _Fetches:
    found, opened, profiler = _Fetches(), _opened(), sys.getprofile()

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


def _not_named(files: list[Path], given: Iterable[Any]) -> list[Path]:
    """The files that no value names, by themselves or by a folder."""
    named = {Path(os.path.realpath(path)) for path in _paths(given, 3)} if files else set()
    return [file for file in files if named.isdisjoint([file, *file.parents])]


def _paths(values: Iterable[Any], levels: int) -> Iterator[str]:
    for value in values:
        if isinstance(value, str | Path):
            yield from [text] if len(text := str(value)) < _LONGEST_PATH and os.path.exists(text) else ()
        elif levels and isinstance(value, list | tuple | set | dict):
            yield from _paths(value.values() if isinstance(value, dict) else value, levels - 1)


def _unwrapped(function: Any) -> Callable[..., Any] | None:
    if isinstance(function, partial):
        return (inner := _unwrapped(function.func)) and partial(inner, *function.args, **function.keywords)
    if isinstance(function, MethodType):
        return (inner := _unwrapped(function.__func__)) and MethodType(inner, function.__self__)
    return inspect.unwrap(function) if inspect.getattr_static(function, "__wrapped__", None) else None


def _saving_over(inner: Calls, call: Calls) -> Saving | None:
    """Only if the inner one gives the same result."""
    try:
        if difference(fingerprint(inner()), fingerprint(call())):
            return None
    except Exception:  # it needs what its wrapper gives it
        return None
    pairs = (chain([inner], repeat(call)) for _ in count())
    return find_saving(partial(lambda calls: next(calls).seconds(), calls) for calls in pairs)


def try_forgetting(subject: Subject, inputs: Inputs, outcome: Outcome) -> None:
    """It disturbs the function's state, so it is the last that a trial does."""
    call, forgettings = subject.call(inputs), list[Forget]()
    for memo in suspects(subject.function, inputs, call, NEW_INPUTS in outcome.unchecked)[:_MOST_SUSPECTS]:
        for forget in memo.ways:
            try:  # together with the earlier ones, since one memo may stand behind another
                with closing(_forgetting(call, [*forgettings, forget])) as fresh:
                    saving = find_saving(fresh, only_sure=True, least_seconds=_LEAST_SECONDS_FORGOTTEN)
            except Exception:  # its code does not expect this
                continue
            if not saving:
                forgettings.append(forget)
                break
            if memo.is_sure or outcome.metrics["seconds_per_call"] < _LOOK_UP_SECONDS:
                raise Invalid(f"the function remembers its work: once `{memo.name}` is emptied, {saving}; {_FIX}")
            outcome.caveats.append(f"{MAY_REMEMBER}: it is far slower once `{memo.name}` is emptied")
            break


def _forgetting(call: Calls, forgettings: list[Forget]) -> Generator[Timer, None, None]:
    while True:
        with ExitStack() as forgotten:
            for forget in forgettings:
                forgotten.enter_context(forget())
            yield partial(_seconds, call, overhead=min(_NOTHING.seconds(), _NOTHING.seconds()))


def _seconds(call: Calls, overhead: float) -> float:
    return max(call.seconds() - overhead, 0)
