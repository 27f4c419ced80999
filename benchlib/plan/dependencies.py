"""The user's files and the installed libraries that a configuration stands on, by content.

Python imports are followed without running them, and a command is followed as far as its words show.
"""

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Self

import benchlib
from benchlib.components import interpreters, plugins
from benchlib.components.interpreters import Interpreter
from benchlib.core.contracts import Needs
from benchlib.core.settings import Settings, digest, inputs, texts_in
from benchlib.core.tasks import Task
from benchlib.store.files import Hashes
from benchlib.store.inputs import expand, named_files, walk

LIBRARY_BUILD = "the build of "
_PACKAGE_ROOT = Path(benchlib.__file__).resolve().parents[1]
_OWN_IMPORT = re.compile(rb"\n *((?:from (?:benchlib|\.)\S* import |import (?=benchlib))(?:\([^)]*\)|.*))")
_ONLY_FOR_TYPES = re.compile(rb"\nif \S*TYPE_CHECKING:(?:\n(?: .*)?(?=\n))+")
_SETS_VARIABLE = re.compile(rb"environ(\[[^\]]*\] *=[^=]|\.setdefault|\.update| *\|=)|putenv|load_dotenv")
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


@dataclass
class Reach:
    """What some code can import."""

    files: set[Path] = field(default_factory=set)
    # Top-level modules that lie under none of the roots: libraries.
    external: set[str] = field(default_factory=set)
    # Those of them that a file imports whenever it runs.
    certain: set[str] = field(default_factory=set)
    edits_path: bool = False
    edits_variables: bool = False


def own_files(modules: Sequence[str]) -> dict[str, Path]:
    """The files of benchlib that these modules of it use."""
    reach = _follow("\n".join(f"import {module}" for module in modules), [], [_PACKAGE_ROOT], own=True)
    return {str(path.relative_to(_PACKAGE_ROOT)): path for path in reach.files}


def _follow(code: str, files: Sequence[Path], roots: Sequence[Path], own: bool = False) -> Reach:
    """All that `code` and `files` import from `roots`, in functions too: the user's modules, or benchlib's `own`."""
    reach, resolve = Reach(set(files)), cache(partial(_resolve, roots=roots))
    pending: list[tuple[Path | None, bytes]] = [(None, code.encode(errors="replace"))]
    pending += [(file, file.read_bytes()) for file in files]
    while pending:
        importer, source = pending.pop()
        reach.edits_path |= b"sys.path" in source
        reach.edits_variables |= not own and bool(_SETS_VARIABLE.search(source))
        for level, module, is_certain in _imports(_own_import_lines(source) if own else source):
            top = module.partition(".")[0]
            if level and importer:
                found = _resolve(module, importer.parents[level - 1 : level])
            elif level or (top == "benchlib") != own:
                continue
            elif not (found := resolve(module)):
                reach.external.add(top)
                reach.certain |= {top} if is_certain else set()
            pending += [(file, file.read_bytes()) for file in found if file not in reach.files]
            reach.files.update(found)
    return reach


def _own_import_lines(source: bytes) -> bytes:
    """Parsing all of our code would take longer than a short race. It is formatted, so its imports are easy to find."""
    return b"\n".join(_OWN_IMPORT.findall(_ONLY_FOR_TYPES.sub(b"", b"\n" + source)))


def _resolve(module: str, roots: Sequence[Path]) -> list[Path]:
    """The files that importing a module runs: those of its packages, and its own."""
    for root in roots:
        found, folder = [], root
        for part in module.split("."):
            candidates = [folder / part / "__init__.py", folder / f"{part}.py"]
            found += [file for file in candidates if file.is_file()][:1]
            folder /= part
        if found:
            return found
    return []


@lru_cache(maxsize=4096)
def _imports(source: bytes) -> list[tuple[int, str, bool]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return [
                (*found, isinstance(statement, ast.Import | ast.ImportFrom))
                for statement in ast.parse(source).body
                for found in _imported_by(statement)
            ]
    except (SyntaxError, ValueError):  # its trial will say so
        return []


def _imported_by(node: ast.AST) -> Iterator[tuple[int, str]]:
    """Each module with its number of leading dots. In `from a import b`, b may be a module too."""
    if isinstance(node, ast.Import):
        yield from ((0, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ((node.level, ".".join(filter(None, [node.module, alias.name]))) for alias in node.names)
    never_runs = isinstance(node, ast.If) and "TYPE_CHECKING" in (
        getattr(node.test, name, "") for name in ("id", "attr")
    )
    # An expression holds no statement, and most of a tree is expressions.
    for part in ("orelse",) if never_runs else _BLOCKS:
        for inner in getattr(node, part, ()):
            yield from _imported_by(inner)


class Contents:
    """Hashes for one plan: each file, folder and import graph is looked at once."""

    def __init__(self, hashes: Hashes) -> None:
        self.file = cache(hashes.of)
        self.files = hashes.of_files
        self.names_files = cache(lambda text, folder: bool(named_files(text, folder, deep=True)))
        self.pattern = cache(lambda pattern, folder: hashes.of_files(expand(pattern, folder)))
        self.own_code = cache(lambda *modules: hashes.of_files(own_files(modules)))
        self.code_under = cache(lambda folder: [path for path in walk(folder) if path.suffix in (".py", ".so")])
        self.reach = cache(_follow)


@dataclass
class Dependencies:
    contents: Contents
    settings: Settings
    folder: Path
    # Content by a name that holds no location, so that a project can move.
    files: dict[str, str] = field(default_factory=dict)
    libraries: dict[str, str | None] = field(default_factory=dict)
    # The same code and inputs by their real names, for the runner to see that they stay as planned.
    pinned: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # The content of the Python files that import statements lead to.
    imported: set[str] = field(default_factory=set)
    # The libraries that those always import, and whether one of them sets an environment variable.
    certain: set[str] = field(default_factory=set)
    edits_variables: bool = False
    # The interpreter's own copies of the user's packages. Those beside a script or a spec would hide them.
    installed: dict[str, Path] = field(default_factory=dict)
    # The top-level modules that it imports from libraries.
    installed_modules: set[str] = field(default_factory=set)
    # Where it has the libraries that the spec's `packages` name.
    packages: dict[str, Path] = field(default_factory=dict)

    @classmethod
    def of(cls, needs: Needs, contents: Contents, settings: Settings, folder: Path) -> Self:
        used = cls(contents, settings, folder)
        if needs.libraries:
            used.add_libraries(needs.libraries, used.interpreter())
        for reference in needs.plugins:
            used.add_plugin(reference)
        if needs.code:
            used.add_suite(needs.code, needs.roots)
        for pattern in [*inputs(settings), *needs.inputs]:
            used.add_input(pattern)
        return used

    def interpreter(self, program: str | None = None, cwd: str = "") -> Interpreter:
        program = program or interpreters.worker_python(self.settings, self.folder) or "python"
        return interpreters.interpreter(
            program, interpreters.python_path(self.settings, self.folder), self.folder / cwd
        )

    def trees(self) -> dict[str, Path]:
        """Where its code should come from: its `source`, or else its interpreter, and its `packages`."""
        if self.settings["source"]:
            return {"": plugins.import_root(self.settings, self.folder).resolve()} | self.packages
        return (self.installed if self.settings["python"] else {}) | self.packages

    def include(self, other: "Dependencies") -> None:
        for name, content in other.files.items():
            self._add(name, content)
        self.libraries |= other.libraries
        self.pinned |= other.pinned
        self.imported |= other.imported
        self.inputs |= other.inputs
        self.edits_variables |= other.edits_variables

    def add_libraries(self, names: Iterable[str], python: Interpreter) -> None:
        self.libraries["python"] = python.version
        for name in sorted(names):
            self.libraries[name] = python.library_version(name)
            if required := python.requirements_of(name):
                self._add(f"a requirement of {name}", digest(required))

    def add_packages(self, names: Iterable[str], python: Interpreter) -> None:
        for name in names:
            self.add_libraries([name], python)
            self.packages |= python.places_of(name)

    def add_file(self, name: str, path: Path) -> None:
        self.pinned[str(path)] = self.contents.file(path)
        self._add(name, self.pinned[str(path)])

    def add_tree(self, root: Path, package: Path) -> None:
        """All the code in a folder, or one file."""
        for path in self.contents.code_under(package) if package.is_dir() else [package]:
            self.add_file(str(path.relative_to(root)), path)

    def add_input(self, pattern: str) -> None:
        self.inputs[pattern] = self.contents.pattern(pattern, self.folder)
        self._add(Path(os.path.normpath(pattern)).name or "inputs", self.inputs[pattern])

    def add_plugin(self, reference: str) -> None:
        python = self.interpreter()
        roots = [*plugins.search_path(reference, self.settings, self.folder), *python.user_roots]
        if file := plugins.plugin_file(reference, self.settings, self.folder):
            self.add_code("", [file, *plugins.init_files(file)], roots, python)
        else:
            self.add_module(reference.rpartition(":")[0], roots, python)

    def add_suite(self, files: list[Path], roots: list[Path]) -> None:
        python = self.interpreter()
        source = [plugins.import_root(self.settings, self.folder)] if self.settings["source"] else []
        self.add_code("", files, [*source, *python.user_roots, *roots], python)
        self._add("the installed libraries", digest(python.installed))  # any of them may be a plug-in of its tool

    def add_named(self, options: Settings) -> None:
        """The data that options name, as `root: images` does."""
        for text in texts_in(options):
            if self.contents.names_files(text, self.folder):
                self.add_input(text)

    def add_module(self, module: str, roots: list[Path], python: Interpreter) -> None:
        found = self.add_code(f"import {module}", [], roots, python)
        if not found and (installed := python.location_of(module.partition(".")[0])):
            self.add_tree(installed.parent, installed)

    def add_code(self, code: str, files: list[Path], roots: list[Path], python: Interpreter) -> bool:
        """Python text and files, with all that they import. Says whether any file of the user's is among it."""
        reach = self.contents.reach(code, tuple(files), tuple(roots))
        for path in sorted(reach.files):
            root = next((root for root in roots if path.is_relative_to(root)), path.parent)
            self.add_file(str(path.relative_to(root)), path)
            self.imported.add(self.pinned[str(path)])
            if installed := python.find(top := path.relative_to(root).parts[0]):
                self.installed[top] = installed
        self.certain |= reach.certain
        self.edits_variables |= reach.edits_variables
        providers = {module: python.libraries_providing(module) for module in reach.external - sys.stdlib_module_names}
        self.installed_modules |= {module for module in providers if providers[module]}
        self.add_libraries(libraries := {name for names in providers.values() for name in names}, python)
        for name in libraries:  # the user's own wheel may be rebuilt under one version
            self._add(LIBRARY_BUILD + name, python.library_build(name))
            self.imported.add(python.library_build(name))
        if reach.edits_path and (lost := sorted(module for module in providers if not providers[module])):
            self.warnings.append(
                f"the code changes sys.path, so an edit to {', '.join(lost)} may go unnoticed; "
                "if it lies outside the spec's folder, list it under `inputs`"
            )
        return bool(reach.files)

    def _add(self, name: str, content: str) -> None:
        # Files in different folders can share a name.
        self.files[name] = "+".join(sorted({*self.files.get(name, content).split("+"), *content.split("+")}))


def add_command(words: Sequence[str], used: Dependencies, task: Task, cwd: str) -> None:
    """Add the program and its Python code to `used`, and tell `task` where that code imports from."""
    settings, folder, here = used.settings, used.folder, (used.folder / cwd).resolve() if cwd else used.folder
    scripts = [here / word for word in words if word.endswith(".py") and os.path.isfile(here / word)]
    pythons = list(filter(interpreters.is_python, words))
    program = interpreters.find_program(words[0], settings, folder, cwd)
    if program and not interpreters.is_python(program):
        used.add_file(os.path.basename(program), Path(program))
        if shebang := _python_in_shebang(Path(program)):
            scripts.append(Path(program))
            pythons.insert(0, shebang)

    homes = list(dict.fromkeys(script.resolve().parent for script in scripts))
    source = [plugins.import_root(settings, folder)] if settings["source"] else []
    if source:
        # Nothing can watch a command's imports, so all of its import root counts.
        used.add_tree(source[0], source[0])
        task.import_path = list(dict.fromkeys([*map(str, [*homes, here]), *task.import_path]))
    if not (scripts or pythons):
        return

    name = next(iter(pythons), "python")
    is_chosen = settings["python"] and name in interpreters.PYTHON_NAMES
    found = None if is_chosen else interpreters.find_program(name, settings, folder, cwd)
    python = used.interpreter(found, cwd)
    used.add_libraries([], python)
    if source and not python.has_safe_path:
        used.warnings.append("before Python 3.11, modules beside the script hide those under `source`; move the script")
    for script in scripts:
        used.add_code("", [script], [*source, script.resolve().parent, *python.user_roots], python)
    for flag, value in pairwise(words[words.index(name) :] if name in words else words):
        if flag == "-c":
            used.add_code(value, [], [*source, here, *python.user_roots], python)
        elif flag == "-m":
            used.add_module(f"{value}.__main__", [*source, here, *python.user_roots], python)


def _python_in_shebang(program: Path) -> str | None:
    with program.open("rb") as stream:
        line = re.match(rb"#!(.*)", stream.read(256))
    return next(filter(interpreters.is_python, os.fsdecode(line[1]).split()), None) if line else None
