"""Finding and running the benchmarks of an asv suite, by asv's own rules."""

import importlib
import inspect
import itertools
import math
import os
import pickle
import pkgutil
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from benchlib.core.contracts import Failure, Invalid, Unsupported
from benchlib.core.settings import digest
from benchlib.core.tasks import Outcome
from benchlib.devices.cpu import usage
from benchlib.kinds.suite import subject
from benchlib.kinds.suite.checks import version_of, why_lazy, why_unfinished
from benchlib.kinds.suite.sampling import Session, without_collector
from benchlib.measure.launch import run_ranks

_BENCHMARK = re.compile(r"(time|timeraw|peakmem|mem|track)_.+|(Time|Timeraw|PeakMem|Mem|Track)[A-Z_].+")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+(?=>)")


@dataclass
class _Benchmark:
    # time, peakmem, track and so on.
    sort: str
    module: ModuleType
    owner: type | None
    attribute: str
    params: tuple[Any, ...] = ()

    def sources(self) -> list[Any]:
        """Where its attributes are looked for: the function, a new instance of its class, and its module."""
        holders = [self.owner(), self.module] if self.owner else [self.module]
        return [getattr(holders[0], self.attribute), *holders]


def run_suite(session: Session, arguments: list[str]) -> list[str]:
    """Gives the names of all benchmarks that the arguments select."""
    home, patterns = subject.benchmark_dir(arguments, Path.cwd()), subject.asv_options(arguments).bench
    if not home.is_dir():
        raise Failure(f"there is no folder {home.name}; correct `benchmark_dir` in asv's configuration")
    sys.path.insert(0, str(home.parent))
    os.chdir(session.folder)  # asv runs them in a temporary folder too, to which `setup_cache` may write
    found = dict(pair for module in _modules(home.name) for pair in _benchmarks_in(module))
    found = {name: found[name] for name in found if not patterns or any(re.search(one, name) for one in patterns)}
    for part in (part for part in session.parts if part.name in found):
        benchmark = found[part.name]
        session.run(part, partial(_measure, benchmark, session), partial(_version, benchmark, home))
    return list(found)


def _modules(name: str) -> Iterator[ModuleType]:
    yield (module := importlib.import_module(name))
    for inner in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
        yield from _modules(inner.name)


def _benchmarks_in(module: ModuleType) -> Iterator[tuple[str, _Benchmark]]:
    for path, owner, attribute, function in _functions(module):
        name = getattr(function, "benchmark_name", None) or ".".join([*module.__name__.split(".")[1:], *path])
        known = _BENCHMARK.fullmatch(name.rpartition(".")[2] if hasattr(function, "benchmark_name") else attribute)
        if not known or getattr(function, "skip_benchmark", False):
            continue
        make = partial(_Benchmark, (known[1] or known[2]).lower(), module, owner, attribute)
        axes = list(_first(make().sources(), "params", []))
        axes = [list(axis) for axis in axes] if not axes or isinstance(axes[0], tuple | list) else [axes]
        for params, texts in zip(itertools.product(*axes), itertools.product(*map(_texts, axes)), strict=True):
            yield name + f"({', '.join(texts)})" * bool(axes), make(params)


def _functions(module: ModuleType) -> Iterator[tuple[list[str], type | None, str, Any]]:
    for name, value in list(vars(module).items()):
        if inspect.isfunction(value) and not name.startswith("_"):
            yield [value.__name__], None, name, value
        elif inspect.isclass(value) and not (name.startswith("_") or inspect.isabstract(value)):
            members = inspect.getmembers(value, lambda member: inspect.isfunction(member) or inspect.ismethod(member))
            yield from (([value.__name__, attribute], value, attribute, method) for attribute, method in members)


def _texts(values: list[Any]) -> list[str]:
    texts = [_ADDRESS.sub("", repr(value)) for value in values]
    counts = Counter(texts)
    return [f"{text} ({texts[:at].count(text)})" if counts[text] > 1 else text for at, text in enumerate(texts)]


def _first(sources: list[Any], name: str, default: Any = None) -> Any:
    return next((value for source in sources if (value := getattr(source, name, None)) is not None), default)


def _hooks(sources: list[Any], name: str) -> list[Callable[..., Any]]:
    """In any letter case, so that `setUp` serves. The innermost comes first."""
    found = (getattr(source, key) for source in sources for key in dir(source) if key.lower() == name)
    return list(filter(callable, found))


def _version(benchmark: _Benchmark, home: Path) -> str:
    sources = benchmark.sources()
    if (written := _first(sources, "version")) is not None:
        return str(written)
    functions = [sources[0], *_hooks(sources, "setup"), *filter(None, [_first(sources, "setup_cache")])]
    return version_of(functions, home, without_parameters=True)


def _measure(benchmark: _Benchmark, session: Session) -> Outcome:
    sources = benchmark.sources()
    setups, teardowns = _hooks(sources, "setup")[::-1], _hooks(sources, "teardown")
    if benchmark.sort in ("mem", "timeraw"):
        raise Unsupported(f"benchlib does not run asv's {benchmark.sort}_ benchmarks")
    if why := why_lazy(sources[0]):
        raise Unsupported(why)
    if benchmark.params in _first(sources, "skip_params", []):
        raise Unsupported("skipped for these parameters")
    arguments = (*_cached(_first(sources, "setup_cache"), setups, session.folder), *benchmark.params)
    call = partial(sources[0], *arguments) if arguments else sources[0]

    def run_all(hooks: list[Callable[..., Any]]) -> None:
        for hook in hooks:
            hook(*arguments)

    def one_call() -> tuple[float, float]:
        run_all(teardowns)
        run_all(setups)
        with without_collector():
            return session.clock(call)

    try:
        run_all(setups)
    except NotImplementedError as skip:
        raise Unsupported(f"skipped by its setup: {skip}".rstrip(": ")) from None
    try:
        if benchmark.sort != "time":
            return _untimed(benchmark.sort, call())
        if not session.part.earlier_metrics and (why := why_unfinished(call())):
            raise Unsupported(why)
        # As in asv, each call gets a setup of its own, and the garbage collector rests.
        with without_collector(not setups):
            return session.time_singly(one_call) if setups else session.time(call)
    except NotImplementedError as error:
        if type(error).__name__ == "SkipNotImplemented":
            raise Unsupported(f"skipped: {error}".rstrip(": ")) from None
        raise
    finally:
        run_all(teardowns)


def _untimed(sort: str, returned: Any) -> Outcome:
    if sort == "peakmem":
        return Outcome(metrics=dict.fromkeys(("value", "peak_memory_bytes"), usage.status_bytes(os.getpid(), "VmHWM")))
    try:
        value = float(returned)
    except (TypeError, ValueError):
        raise Invalid(f"it must return the number to track, and returned a {type(returned).__name__}") from None
    if not math.isfinite(value):
        raise Unsupported(f"it returned {value}")
    return Outcome(metrics={"value": value})


def _cached(make: Callable[[], Any] | None, setups: list[Callable[..., Any]], folder: Path) -> list[Any]:
    """What `setup_cache` gives, if anything. It runs once, in a process of its own, so that no peak includes it."""
    if not make:
        return []
    code = inspect.unwrap(getattr(make, "__func__", make)).__code__
    file = folder / f"{digest([code.co_filename, code.co_firstlineno])}.pickle"

    def store(_: object) -> Outcome:
        for setup in filter(inspect.isfunction, setups):
            if all(part.default is not part.empty or part.kind == part.VAR_POSITIONAL for part in _parameters(setup)):
                setup()
        file.write_bytes(pickle.dumps(make()))
        return Outcome()

    if not file.exists() and (outcome := run_ranks(1, store)).status != "ok":
        raise Failure(f"its setup_cache failed: {outcome.reason}")
    return [] if (cache := pickle.loads(file.read_bytes())) is None else [cache]


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())
