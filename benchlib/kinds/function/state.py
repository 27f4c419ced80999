"""Where a function can keep something from one call to the next, and making it forget that for a while.

Only what its code writes is touched. What holds the result, or is filed under the inputs, is a memo for sure. A cache
of something else may instead hold what is made once and used by every call, such as a model.
"""

import dis
import gc
import inspect
import operator
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, cached_property, partial
from itertools import islice, pairwise
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from benchlib.kinds.function.reading import exact_digest
from benchlib.kinds.function.subject import Inputs
from benchlib.measure.laziness import within
from benchlib.store.files import is_users

_MOST_VALUES, _MOST_ITEMS = 20_000, 100
# The instructions and methods by which code writes.
_ASSIGNS, _SETS_ITEM = {"STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"}, "STORE_SUBSCR"
_ADDING_METHODS = {"setdefault", "update", "append"}
_FUNCTOOLS_CACHE = type(cache(int))
# So many entries may be a recursion's base cases, which come first, or things that are made once.
_FEW = 4
_MOST_ENTRIES = 100_000
_UNSET = object()

Forget = Callable[[], AbstractContextManager[object]]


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
    names = dict.fromkeys(name for code in _code_within(function.__code__) for name in code.co_names)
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


def _code_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _code_within(constant) if isinstance(constant, CodeType) else ()


def _is_own(module: dict[str, Any], home: str) -> bool:
    return is_users(module.get("__file__") or "<frozen") or module.get("__name__") == home


class _Assignments:
    """What a function's code can write to, read from its instructions."""

    def __init__(self, state: Iterable[Held]) -> None:
        self._variables, self._assigns_any, self.adds_items = set[str](), False, False
        # The names of the containers to which the user's own code adds, and the texts that are written in any code.
        self.containers = set[str]()
        self.texts = set[str]()
        for held in state:
            if isinstance(held.value, cached_property):
                self._variables.add(held.name)
            elif isinstance(held.value, FunctionType) and held.value.__name__ != "__init__":
                for code in _code_within(held.value.__code__):
                    self._read(code)

    def assigns(self, held: Held) -> bool:
        return held.owner is not None and (self._assigns_any or held.name in self._variables)

    def _read(self, code: CodeType) -> None:
        self._assigns_any |= not {"setattr", "__dict__"}.isdisjoint(code.co_names)
        self.texts |= {constant for constant in code.co_consts if isinstance(constant, str)}
        # By where an expression starts in the source, the last name in it: `seen` for `self.seen[key]`.
        names, containers = dict[object, str](), set[str]()
        for before, step in pairwise(dis.get_instructions(code)):
            start = step.positions and (step.positions.lineno, step.positions.col_offset)
            if step.opname in _ASSIGNS:
                self._variables.add(step.argval)
            elif step.opname == _SETS_ITEM:
                containers.add(names.get(start, ""))
            elif step.opname.startswith("LOAD_") and isinstance(step.argval, str):
                names[start] = step.argval
                containers |= {str(before.argval)} if step.argval in _ADDING_METHODS else set()
        self.adds_items |= bool(containers)
        self.containers |= containers if is_users(code.co_filename) else set()


class Memo(NamedTuple):
    name: str
    # Code marks an empty memo in various ways, and fails on the others.
    ways: list[Forget]
    is_sure: bool = True


def suspects(function: Any, inputs: Inputs, call: Callable[[], Any], with_other_caches: bool) -> list[Memo]:
    """The sure ones first."""
    objects = [Held("an input", value) for value in inputs.values if not isinstance(value, dict | list | tuple)]
    clues = _Clues(inputs.values, call())
    state = list(held_by(function, *objects, is_deep=True))
    code, found, others = _Assignments(state), list[Memo](), list[Memo]()
    for held in filter(code.assigns, state):
        if clues.holds_result(held.value) or clues.holds_inputs(held.value):
            found.append(Memo(held.name, [partial(_assigned, held, blank) for blank in (_UNSET, None)]))
    filled = {id(held.value) for held in state if held.name in code.containers}
    for held in {id(held.value): held for held in reversed(state) if held.value is not clues.result}.values():
        if isinstance(held.value, _FUNCTOOLS_CACHE):
            ways: list[Forget] = [partial(_cleared, held.value)]
            if _is_in_cache(held.value, clues):
                found.append(Memo(held.name, ways))
            elif _is_users_with_arguments(held.value.__wrapped__):
                others.append(Memo(held.name, ways, held.value.cache_info().currsize > _FEW))
        elif isinstance(held.value, list) and code.adds_items:
            found += _in_list(held, clues)
        elif isinstance(held.value, dict) and code.adds_items:
            found += _in_dict(held, clues)
            others += _other_entries(held, code.texts) if id(held.value) in filled else ()
    return found + (sorted(others, key=lambda memo: not memo.is_sure) if with_other_caches else [])


class _Clues:
    """Recognises the inputs and the result, also in a copy."""

    def __init__(self, given: list[Any], result: Any) -> None:
        self._given, self.result, self._digests = given, result, dict[int, str]()
        # A flag or a small count may equal the result by chance.
        self.is_common = result is None or (isinstance(result, int) and abs(result) <= 1)

    def holds_result(self, value: Any) -> bool:
        return self.result is not None and any(self._is_same(part, self.result) for part in _parts(value))

    def holds_inputs(self, value: Any, enough: Callable[[Iterator[bool]], bool] = all) -> bool:
        parts = _parts(value)
        return bool(self._given) and enough(any(self._is_same(part, given) for part in parts) for given in self._given)

    def is_entry(self, key: Any, value: Any) -> bool:
        return self.holds_inputs(key) or (
            self.holds_result(value) and (not self.is_common or self.holds_inputs(key, any))
        )

    def _is_same(self, part: Any, known: Any) -> bool:
        if part is known:
            return True
        if isinstance(known, int | float | str):
            return isinstance(part, int | float | str) and part in (known, str(known) if type(part) is str else known)
        if _size(part) != _size(known):
            return False
        if id(known) not in self._digests:
            self._digests[id(known)] = exact_digest(known)
        return exact_digest(part) == self._digests[id(known)]


def _parts(value: Any) -> list[Any]:
    return list(within(value)) if isinstance(value, tuple) else [value]


def _size(value: Any) -> object:
    with suppress(Exception):  # the user's own types may refuse in any way
        return len(value)
    return type(value)


def _in_dict(held: Held, clues: _Clues) -> Iterator[Memo]:
    memo = held.value
    keys = [key for key, value in islice(dict.items(memo), _MOST_ENTRIES) if clues.is_entry(key, value)]
    # What a recursion has filed beside them would bring them back in one step.
    steps = {type(key) for key in keys if clues.holds_inputs(key, any)}
    kept = {
        key: value
        for place, (key, value) in enumerate(memo.items() if keys else ())
        if key not in keys[:_FEW] and (place < _FEW or type(key) not in steps)
    }
    if keys:
        yield Memo(held.name, [partial(_filled, memo, kept)])


def _in_list(held: Held, clues: _Clues) -> Iterator[Memo]:
    memo = held.value
    for place, item in enumerate(() if clues.is_common else islice(memo, _MOST_ENTRIES)):
        if clues.holds_result(item):
            blanks = (memo[: min(place, _FEW)], [None] * len(memo))
            yield Memo(held.name, [partial(_filled, memo, blank) for blank in blanks])
            return


def _other_entries(held: Held, texts: set[str]) -> Iterator[Memo]:
    """A table that is made at one go fails on a few entries, where a memo fills up again. Fixed keys stay."""
    memo = held.value
    first = set(islice(memo, _FEW if len(memo) > _FEW else 0))
    kept = {key: value for key, value in memo.items() if key in texts or key in first}
    if len(kept) < len(memo):
        yield Memo(held.name, [partial(_filled, memo, kept)], len(memo) - len(kept) > _FEW)


def _is_in_cache(cached: Any, clues: _Clues) -> bool:
    """Only the garbage collector can see its entries."""
    parts = gc.get_referents(cached)
    parts += [item for part in parts if type(part) is dict for item in islice(part.items(), _MOST_ENTRIES)]
    return any(clues.is_entry(part, part) for part in parts)


def _is_users_with_arguments(function: Any) -> bool:
    return (
        inspect.isfunction(function)
        and is_users(inspect.getfile(function))
        and bool(inspect.signature(function).parameters)
    )


def _cleared(cached: Any) -> AbstractContextManager[object]:
    return nullcontext(cached.cache_clear())


@contextmanager
def _filled(memo: Any, content: Any) -> Iterator[None]:
    """By the methods of the built-in type, since those of a subclass may write through to a file."""
    base: Any = next(base for base in (OrderedDict, dict, list) if isinstance(memo, base))
    before = base(memo)
    try:
        base.clear(memo)
        base.__init__(memo, content)
        yield
    finally:
        base.clear(memo)
        base.__init__(memo, before)


@contextmanager
def _assigned(held: Held, value: Any) -> Iterator[None]:
    is_item = isinstance(held.owner, dict)
    assign: Callable[[Any, str, Any], None] = operator.setitem if is_item else setattr
    delete: Callable[[Any, str], None] = operator.delitem if is_item else delattr
    delete(held.owner, held.key) if value is _UNSET else assign(held.owner, held.key, value)
    try:
        yield
    finally:
        assign(held.owner, held.key, held.value)
