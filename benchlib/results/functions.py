"""Telling which function a sampled frame is, on both sides of a comparison, and whether its source differs."""

import ast
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import benchlib
from benchlib.core.profiles import Frame, Profile
from benchlib.store.files import is_users

MODULE = "<module>"
_INSTALLED = re.compile(r".*/(?:site-packages|dist-packages|lib/python[\d.]*t?)/|.*/(?=benchlib/ml/)")
_BUILT_IN = f"{Path(benchlib.__file__).parent / 'ml'}/"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_DOTTED = re.compile(r"[\w.]+")
# A file's short name, and the function's qualified name.
_Key = tuple[str, str]


class Side(NamedTuple):
    """A configuration's profiles, one for each round, and the folders from which its files are named."""

    profiles: list[Profile]
    roots: Sequence[str] = ()


@dataclass(eq=False)
class Function:
    """Or an operator or a process, which have no file."""

    name: str
    # Whether it can be a cause by itself. A library's functions count together, under the one that was called.
    is_own: bool = False
    change: str = ""
    # By side: its file's short name, its first line, and the file's path.
    places: dict[int, tuple[str, int, str]] = field(default_factory=dict)

    @property
    def place(self) -> tuple[str, int]:
        """The rival's, where it has one."""
        return self.places[max(self.places)][:2]


class Site(NamedTuple):
    function: Function
    line: int


class Source:
    """A Python file's functions. One that cannot be read or parsed has none."""

    def __init__(self, path: str) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(text := Path(path).read_bytes())
        except (OSError, SyntaxError, ValueError, RecursionError):
            self._tree, text = ast.Module([], []), b""
        self._lines, self.is_known = text.splitlines(), bool(text)
        self._definitions = list(_definitions(self._tree, ""))

    def function_at(self, line: int) -> tuple[str, int]:
        """Its name and first line. Lambdas and comprehensions belong to the function around them."""
        around = [(name, node.lineno) for name, node in self._definitions if node.lineno <= line <= node.end_lineno]
        return around[-1] if around else (MODULE, 1)

    def shape(self, name: str) -> list[object]:
        """It is equal for functions that differ only in place, name, comments and layout, and empty for none."""
        nodes = [self._tree] if name == MODULE else [node for found, node in self._definitions if found == name]
        return [[_shape(getattr(node, part, None)) for part in ("args", "body", "decorator_list")] for node in nodes]

    def text(self, line: int) -> bytes:
        return b"".join(self._lines[max(line - 1, 0) : line]).strip()

    def called(self, line: int) -> list[str]:
        """The names that this line calls, the outermost first. A loop's first line spends its time on the loop."""
        if self.text(line).startswith((b"for ", b"while ")):
            return []
        calls = (node for node in ast.walk(self._tree) if isinstance(node, ast.Call) and node.lineno == line)
        return [name for call in calls if _DOTTED.fullmatch(name := ast.unparse(call.func))]


source_of = cache(Source)


def _definitions(node: ast.AST, prefix: str) -> Iterator[tuple[str, Any]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _DEFINITIONS):
            yield prefix + child.name, child
            yield from _definitions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from _definitions(child, prefix)


def _shape(node: object) -> object:
    """Without docstrings, and without inner definitions, which have shapes of their own."""
    if isinstance(node, list):
        code = (item for item in node if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant)))
        return [_shape(item) for item in code if not isinstance(item, _DEFINITIONS)]
    if isinstance(node, ast.AST):
        return type(node).__name__, [_shape(value) for _, value in ast.iter_fields(node)]
    return repr(node)


def short_name(file: str, roots: Sequence[str]) -> str:
    if not is_users(file) and (installed := _INSTALLED.match(file)):
        return file[installed.end() :]
    return next((os.path.relpath(file, root) for root in roots if file.startswith(f"{root}/")), file)


class Functions:
    """Those of one side, or of a baseline and its rival."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self._sides = sides
        seen = [
            {frame for profile in side.profiles for stack, _ in profile.stacks for frame in stack} for side in sides
        ]
        self._short = [
            {file: short_name(file, side.roots) for file in {frame.file for frame in frames}}
            for side, frames in zip(sides, seen, strict=True)
        ]
        self._paths = [{short: file for file, short in names.items()} for names in self._short]
        self._keys: dict[tuple[int, Frame], _Key] = {}
        self._by_key: dict[_Key, Function] = {}
        for side, frames in enumerate(seen):
            for frame in sorted(frames):
                self._add(side, frame)
        if len(sides) > 1:
            self._compare()
            self._match_moved()

    def sites(self, side: int, stack: Sequence[Frame]) -> tuple[Site, ...]:
        found: list[Site] = []
        for frame in [frame for frame in stack if not frame.file.startswith("<frozen importlib")] or stack:
            function = self._by_key[self._keys[side, frame]]
            if found and found[-1].function is function:  # recursion, or one of its comprehensions
                found.pop()
            found.append(Site(function, frame.line))
        return tuple(found)

    def _path(self, side: int, short: str) -> str | None:
        """Of that side's copy of a file, whether or not it was sampled."""
        beside = (path for root in self._sides[side].roots if os.path.isfile(path := os.path.join(root, short)))
        return self._paths[side].get(short) or next(beside, None)

    def _add(self, side: int, frame: Frame) -> None:
        short = self._short[side][frame.file]
        is_own = bool(frame.file) and (is_users(frame.file) or frame.file.startswith(_BUILT_IN))
        has_copies = len({paths.get(short, frame.file) for paths in self._paths}) > 1
        name, line = frame.name.replace(".<locals>", ""), frame.line
        if (is_own or has_copies) and (source := source_of(frame.file)).is_known:
            name, line = source.function_at(frame.line)
        shown = name
        if frame.file and not is_own:
            package = short.removeprefix("<frozen ").partition("/")[0].removesuffix(">").removesuffix(".py")
            shown = f"import {package}" if name == MODULE else f"{package}.{name}"
        self._keys[side, frame] = short, name
        function = self._by_key.setdefault((short, name), Function(shown, is_own))
        function.places.setdefault(side, (short, line, frame.file))

    def _compare(self) -> None:
        for (short, name), function in self._by_key.items():
            old, new = (self._path(side, short) for side in (0, 1))
            if old and new and old != new and source_of(old).is_known and source_of(new).is_known:
                function.change = _change(source_of(old).shape(name), source_of(new).shape(name))
                function.is_own |= bool(function.change)

    def _match_moved(self) -> None:
        """A function of the same name in another file is the same one, and so are the two that the rivals start in."""
        alone: list[dict[str, list[_Key]]] = [defaultdict(list), defaultdict(list)]
        for key, function in self._by_key.items():
            if function.is_own and len(function.places) == 1:
                alone[min(function.places)][key[1]].append(key)
        for name in alone[0].keys() & alone[1].keys():
            if len(alone[0][name]) == len(alone[1][name]) == 1:
                self._unite(alone[0][name][0], alone[1][name][0])
        old, new = (self._entry(side) for side in (0, 1))
        if old and new and len(self._by_key[old].places) == len(self._by_key[new].places) == 1:
            self._unite(old, new)

    def _entry(self, side: int) -> _Key | None:
        times = defaultdict[_Key, float](float)
        for stack, share in (entry for profile in self._sides[side].profiles for entry in profile.stacks):
            keys = (self._keys[side, frame] for frame in stack)
            if first := next((key for key in keys if self._by_key[key].is_own), None):
                times[first] += share
        return max(times, key=times.__getitem__, default=None)

    def _unite(self, old: _Key, new: _Key) -> None:
        function = self._by_key[new]
        function.places |= self._by_key[old].places
        self._by_key[old] = function
        before, after = (source_of(function.places[side][2]).shape(key[1]) for side, key in enumerate((old, new)))
        function.change = "changed" if before != after else ""


def _change(before: list[object], after: list[object]) -> str:
    return "" if before == after else "new" if not before else "changed" if after else "removed"
