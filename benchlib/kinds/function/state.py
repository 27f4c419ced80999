"""What a function can reach without being given it, and so keep from one call to the next."""

import inspect
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from benchlib.store.files import is_users

_MOST_VALUES, _MOST_ITEMS = 20_000, 100


class Held(NamedTuple):
    name: str
    value: Any
    # For a variable: the dict or the object that has it, and under which key.
    owner: Any = None
    key: str = ""


def held_by(function: Any, *roots: Held, is_deep: bool = False) -> Iterator[Held]:
    """The nearest first. A deep look enters objects, which makes their attributes slower, so it follows the timing."""
    home = getattr(getattr(function, "func", function), "__module__", "")
    waiting, seen = deque([Held("its object", function), *roots]), dict[int, Any]()
    while waiting and len(seen) < _MOST_VALUES:
        yield (held := waiting.popleft())
        if id(value := held.value) not in seen and type(value) not in (int, float, str):
            seen[id(value)] = value
            waiting += _bound_to(value, home)
            waiting += _inside(held, home) if is_deep else ()


def _bound_to(value: Any, home: str) -> Iterator[Held]:
    if isinstance(value, partial):
        yield from (Held("a bound argument", part) for part in (value.func, *value.args, *value.keywords.values()))
    elif isinstance(value, FunctionType):
        code = value.__code__
        for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                yield Held(name, cell.cell_contents, cell, "cell_contents")
        yield from map(Held, reversed(code.co_varnames[: code.co_argcount]), reversed(value.__defaults__ or ()))
        yield from (Held(*pair) for pair in (value.__kwdefaults__ or {}).items())
        yield from _globals(value, home)
    elif inspect.isroutine(value):
        yield from (Held("its object", getattr(value, part, None)) for part in ("__self__", "__func__", "__wrapped__"))


def _globals(function: FunctionType, home: str) -> Iterator[Held]:
    """Those that it names, in its own module and in the modules that it names. Libraries have many caches."""
    if not is_users(function.__code__.co_filename) and not _is_own(function.__globals__, home):
        return
    names = dict.fromkeys(name for code in code_within(function.__code__) for name in code.co_names)
    spaces = [function.__globals__]
    for space in spaces:
        yield from (Held(name, space[name], space, name) for name in names if name in space)
        for module in (space.get(name, sys.modules.get(name)) for name in names):
            if type(module) is ModuleType and all(vars(module) is not known for known in spaces):
                spaces += [vars(module)] if _is_own(vars(module), home) else []


def _inside(held: Held, home: str) -> Iterator[Held]:
    name, value = held.name, held.value
    if isinstance(value, dict | list | tuple):
        items = dict.values(value) if isinstance(value, dict) else value
        yield from (Held(name, item) for item in islice(items, _MOST_ITEMS))
    if isinstance(value, type):
        module = sys.modules.get(value.__module__)
        if value.__module__ == "__main__" or not module or _is_own(vars(module), home):
            yield from (Held(key, item, value, key) for key, item in vars(value).items())
            yield from (Held(name, base) for base in value.__bases__)
    elif isinstance(value, property):
        yield Held(name, value.fget)
    elif not isinstance(value, ModuleType):
        yield Held(name, type(value))
        with suppress(AttributeError):
            attributes = object.__getattribute__(value, "__dict__")
            yield from [Held(key, item, attributes, key) for key, item in attributes.items()]
        for base in (base for base in type(value).__mro__ if "__slots__" in vars(base)):
            for key in (key for key, slot in vars(base).items() if isinstance(slot, MemberDescriptorType)):
                yield Held(key, getattr(value, key, None), value, key)


def code_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from code_within(constant) if isinstance(constant, CodeType) else ()


def _is_own(module: dict[str, Any], home: str) -> bool:
    return is_users(module.get("__file__") or "<frozen") or module.get("__name__") == home
