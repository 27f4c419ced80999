"""Is a function quicker on inputs that it has met? A trial repeats one call, so that would pass for speed."""

import gc
import inspect
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

from benchlib.core.clock import time
from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome
from benchlib.kinds.function.subject import Inputs, Subject
from benchlib.trial.clock import synchronised_clock

_CHECK = "new inputs"
_FIX = "a trial repeats one call, so time it without its cache"
# What the processor's own caches keep of an input saves less than this.
_LEAST_FACTOR, _LEAST_SECONDS = 5, 20e-6
# A pause can slow one call. It takes a saving in every one of so many tries to accuse a function.
_TRIES = 7
# A first call also warms the interpreter up, so it must stand out much further.
_FIRST_FACTOR, _FIRST_SECONDS = 100, 500e-6
_CACHED = type(cache(int))


def check(subject: Subject, met: Inputs, unmet: Inputs, outcome: Outcome) -> None:
    function = subject.function
    while isinstance(function, partial):
        function = function.func
    if hasattr(function, "cache_info") and function.cache_info().hits:  # type: ignore[attr-defined,unused-ignore]
        raise Invalid(f"the function remembers its results; {_FIX}, which is its `__wrapped__`")
    if met.args or met.keywords:
        _try_new_inputs(subject, met, unmet)
    if unmet.digest != met.digest:
        outcome.checks.append(_CHECK)
        return
    outcome.unchecked[_CHECK] = "its inputs are always the same; let `make_inputs` draw random ones"
    first, timed = outcome.metrics["first_call_seconds"], outcome.metrics["seconds_per_call"]
    if names := _caches_hit(subject.call(met)):
        outcome.caveats.append(f"takes remembered results from {', '.join(names)}, whose work is not timed")
    elif first > max(_FIRST_FACTOR * timed, _FIRST_SECONDS):
        outcome.caveats.append(
            f"took over {_FIRST_FACTOR} times as long in its first call; if it remembers its result, "
            "only the look-up is timed"
        )


def _try_new_inputs(subject: Subject, met: Inputs, unmet: Inputs) -> None:
    tries, kept = [], [unmet]  # all stay alive, or new inputs could get the address of old ones
    for number in range(2, 2 + _TRIES):
        call = subject.call(kept[-1])
        subject.call(met)()  # making inputs has pushed the function's code out of the processor's caches
        new, again = _seconds(call), _seconds(call)
        if new < _LEAST_FACTOR * again or new - again < _LEAST_SECONDS:
            return
        tries.append((new, again))
        kept.append(subject.inputs(number))
    new, again = (1e6 * median(each) for each in zip(*tries, strict=True))
    raise Invalid(
        f"the function remembers its inputs: new ones take {new:,.1f} µs, and the same again {again:,.1f} µs; {_FIX}"
    )


def _seconds(call: Callable[[], Any]) -> float:
    started = synchronised_clock()
    call()
    synchronised_clock()
    return time.perf_counter() - started


def _caches_hit(call: Callable[[], Any]) -> list[str]:
    """The user's own `functools` caches that answer a call without computing anything. Libraries have many."""
    caches: list[Any] = [each for each in gc.get_objects() if type(each) is _CACHED and _is_users(each)]
    if not caches:
        return []
    before = [each.cache_info() for each in caches]
    call()
    pairs = zip(caches, before, (each.cache_info() for each in caches), strict=True)
    # A cache that the call empties and fills again ends as it began.
    return sorted(f"`{each.__name__}`" for each, old, new in pairs if new.hits > old.hits and new.misses == old.misses)


def _is_users(cached: Any) -> bool:
    if not (code := getattr(cached.__wrapped__, "__code__", None)) or code.co_filename.startswith("<frozen"):
        return False
    file, libraries = Path(code.co_filename), Path(inspect.__file__).parent
    return not (file.is_relative_to(libraries) or {"site-packages", "dist-packages"} & set(file.parts))
