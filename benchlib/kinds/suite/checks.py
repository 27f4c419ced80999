"""Whether a benchmark does the same work in each call, and on each side."""

import ast
import inspect
import operator
import sys
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from benchlib.core.settings import digest
from benchlib.measure.laziness import unfinished
from benchlib.store.files import is_users

_MUTABLE = (list, dict, set, deque, bytearray)
_MOST_CONTAINERS = 100_000


class Arguments:
    """The lists, dicts, sets and arrays that a call is given or closes over, as they are now.

    Other objects are left alone, since what changes in them is mostly a cache that the benchmark means to have warm.
    """

    def __init__(self, call: Callable[[], object]) -> None:
        self._saved: list[tuple[Any, Any]] = []
        pending, seen = deque[Any]([*_given_to(call)]), set[int]()
        while pending and len(self._saved) < _MOST_CONTAINERS:
            if id(value := pending.popleft()) in seen:
                continue
            seen.add(id(value))
            if _is_array(value) or isinstance(value, _MUTABLE):
                self._saved.append((value, dict(value) if isinstance(value, dict) else _content(value)))
            if isinstance(value, list | tuple | deque | dict):
                inner = value.values() if isinstance(value, dict) else value
                pending += (item for item in inner if isinstance(item, (*_MUTABLE, tuple)) or _is_array(item))

    def keep_changed(self) -> bool:
        """Whether there are any."""
        self._changed = [(value, saved) for value, saved in self._saved if not _is_same(value, saved)]
        return bool(self._changed)

    def restore(self) -> None:
        for value, saved in self._changed:
            if isinstance(value, list | bytearray) or _is_array(value):
                value[... if _is_array(value) else slice(None)] = saved
            else:
                value.clear()
                refill = value.extend if isinstance(value, deque) else value.update
                refill(saved)


def _given_to(call: Any) -> Iterator[Any]:
    if isinstance(call, partial):
        yield from (*call.args, *call.keywords.values(), *_given_to(call.func))
    elif inspect.isfunction(call):
        # A decorator's cache lies in its own closure, so only that of a function which a test defines counts.
        for cell in call.__closure__ or () if ".<locals>." in call.__qualname__ else ():
            with suppress(ValueError):  # it is empty so far
                yield cell.cell_contents
    else:
        yield getattr(call, "__self__", None)


def _is_array(value: Any) -> bool:
    return type(value).__name__ == "ndarray" and value.flags.writeable


def _content(value: Any) -> Any:
    return value.copy() if isinstance(value, set | bytearray) or _is_array(value) else list(value)


def _is_same(value: Any, saved: Any) -> bool:
    if _is_array(value):
        return bool(value.tobytes() == saved.tobytes())
    if isinstance(value, set | bytearray):
        return bool(value == saved)
    now, then = (chain(*side.items()) if isinstance(side, dict) else side for side in (value, saved))
    return len(value) == len(saved) and all(map(operator.is_, now, then))


def why_unfinished(result: object) -> str | None:
    if found := unfinished(result):
        return f"it returns a {type(found.part).__name__}, whose work has not run by then; time a call that {found.fix}"
    return None


def why_lazy(target: object) -> str | None:
    """Why no call of it would hold any of its work."""
    if inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target):
        return "it would time the making of a coroutine, and not its work; let a plain function await it"
    if inspect.isgeneratorfunction(target):
        return "it would time the making of a generator, and not its work; let a plain function use it up"
    return None


def version_of(functions: Iterable[Any], home: Path, more: object = None, without_parameters: bool = False) -> str:
    """A hash of these functions, and of what they use in their files and in the modules under `home`.

    Comments, layout, docstrings and the other benchmarks of a file do not count.
    """
    texts = set()
    for function in functions:
        code = getattr(inspect.unwrap(getattr(function, "__func__", function)), "__code__", None)
        if code and is_users(code.co_filename) and (source := _source(code.co_filename)):
            texts |= source.around(code.co_firstlineno, home, without_parameters)
    return digest([sorted(texts), more])


class _Source:
    def __init__(self, file: str) -> None:
        with warnings.catch_warnings(action="ignore"):
            self._file, self.tree = file, ast.parse(Path(file).read_bytes())
        self._defining = defaultdict[str, list[ast.stmt]](list)
        for node in ast.walk(self.tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Module) and ast.get_docstring(node):
                node.body = node.body[1:] or [ast.Pass()]
        for statement in self.tree.body:
            for name, part in _defined_by(statement):
                self._defining[name].append(part)

    def around(self, line: int, home: Path, without_parameters: bool) -> set[str]:
        """The statement at a line, with those that define the names in it, and so on."""
        pending, texts, seen = list(_own_parts(self.tree.body, line, without_parameters)), set[str](), set[str]()
        while pending:
            text, names = _text_and_names(node := pending.pop())
            texts |= {text, *self._imported(node, home)}
            pending += (statement for name in names - seen for statement in self._defining.get(name, ()))
            seen |= names
        return texts

    def _imported(self, node: ast.AST, home: Path) -> Iterator[str]:
        """The suite's own helpers and data. What it imports from elsewhere is the code under test."""
        if not isinstance(node, ast.Import | ast.ImportFrom):
            return
        parent = getattr(node, "module", None) or ""
        for name in (parent, f"{parent}.{node.names[0].name}".lstrip(".")):
            beside = Path(self._file).parent / f"{name.replace('.', '/')}.py"
            file = str(beside) if getattr(node, "level", 0) else getattr(sys.modules.get(name), "__file__", None)
            if file and Path(file).is_relative_to(home) and (source := _source(file)):
                yield _text_and_names(source.tree)[0]


@cache
def _source(file: str) -> _Source | None:
    with suppress(OSError, SyntaxError, ValueError):
        return _Source(file)
    return None


@cache
def _text_and_names(node: ast.AST) -> tuple[str, set[str]]:
    return ast.unparse(node), {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _defined_by(statement: ast.stmt) -> Iterator[tuple[str, ast.stmt]]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        for alias in statement.names:
            (alone := copy(statement)).names = [alias]
            yield alias.asname or alias.name.partition(".")[0], alone
    elif isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield statement.name, statement
    else:
        for node in ast.walk(statement):
            is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
            if isinstance(node, ast.Name) and is_stored:
                yield node.id, statement
            elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.value, ast.Name):
                # As in `DATA.extend(...)` or `DATA[0] = ...`.
                is_called = isinstance(statement, ast.Expr) and node is getattr(statement.value, "func", None)
                yield from [(node.value.id, statement)] * (is_stored or is_called)


def _own_parts(body: list[ast.stmt], line: int, without_parameters: bool) -> Iterator[ast.AST]:
    """For a method, also its class's attributes and the methods that it names."""
    for statement in body:
        decorators = getattr(statement, "decorator_list", [])
        if not min(node.lineno for node in [statement, *decorators]) <= line <= (statement.end_lineno or 0):
            continue
        if isinstance(statement, ast.ClassDef):
            parts = list(_own_parts(statement.body, line, without_parameters))
            for part in parts:
                named = {node.attr for node in ast.walk(part) if isinstance(node, ast.Attribute)}
                members = (inner for inner in statement.body for name, _ in _defined_by(inner) if name in named)
                parts += [member for member in members if member not in parts]
            yield from parts
        elif isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from (statement.args, ast.Module(statement.body, []))
            yield from (node for node in decorators if not (without_parameters and "paramet" in ast.unparse(node)))
        else:
            yield statement
