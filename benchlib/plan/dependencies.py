"""The user's files and the installed libraries that a configuration stands on, by content."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path

from benchlib.core.settings import Settings, digest
from benchlib.plan.imports import own_files, users_reach
from benchlib.support import interpreters, plugins
from benchlib.support.files import expand, locate, walk
from benchlib.support.hashes import Hashes
from benchlib.support.interpreters import Interpreter


class Contents:
    """Hashes for one plan: each file, folder and import graph is looked at once."""

    def __init__(self, hashes: Hashes) -> None:
        self.file = cache(hashes.of)
        self.pattern = cache(self._pattern)
        self.code_under = cache(self._code_under)
        self.own_code = cache(self._own_code)
        self.reach = cache(users_reach)

    def of_files(self, files: dict[str, Path]) -> str:
        return digest({name: self.file(path) for name, path in files.items()})

    def _pattern(self, pattern: str, folder: Path) -> str:
        return self.of_files(expand(pattern, folder))

    def _code_under(self, folder: Path) -> str:
        code = (path for path in walk(folder) if path.suffix in (".py", ".so"))
        return self.of_files({str(path.relative_to(folder)): path for path in code})

    def _own_code(self, *modules: str) -> str:
        return self.of_files(own_files(modules))


@dataclass
class Dependencies:
    contents: Contents
    settings: Settings
    folder: Path
    # Content by a name that holds no location, so that a project can move.
    files: dict[str, str] = field(default_factory=dict)
    libraries: dict[str, str | None] = field(default_factory=dict)
    # Source files by their real paths, for the runner to see that they stay as planned.
    pinned: dict[str, str] = field(default_factory=dict)

    def add_libraries(self, names: Iterable[str], python: Interpreter | None = None) -> None:
        python = python or self._interpreter()
        self.libraries["python"] = python.version
        self.libraries |= {name: python.library_version(name) for name in sorted(names)}

    def include(self, other: "Dependencies") -> None:
        for name, content in other.files.items():
            self._add(name, content)
        self.libraries |= other.libraries
        self.pinned |= other.pinned

    def add_input(self, pattern: str) -> None:
        self._add(Path(os.path.normpath(pattern)).name or "inputs", self.contents.pattern(pattern, self.folder))

    def add_plugin(self, reference: str, options: Settings) -> None:
        python = self._interpreter()
        roots = [*plugins.search_path(reference, self.settings, self.folder), *python.user_roots]
        if file := plugins.plugin_file(reference, self.settings, self.folder):
            self._add_code("", [file], roots, python)
        else:
            self._add_module(reference.rpartition(":")[0], roots, python)
        for value in options.values():
            # An option that names a folder, as `root: images` does, names data.
            named = locate(value, self.folder) if isinstance(value, str) else self.folder
            if os.path.isdir(named) and not self.folder.is_relative_to(named.resolve()):
                self.add_input(value)

    def add_command(self, argv: Sequence[str]) -> None:
        program = interpreters.find_program(argv[0], self.settings, self.folder)
        runs_python = bool(program) and interpreters.is_python(argv[0])
        if program and not runs_python:
            self._add(os.path.basename(argv[0]), self.contents.file(Path(program)))
        if self.settings["source"]:
            # Nothing can watch a command's imports, so all of its import root counts.
            self._add(
                "the code under `source`", self.contents.code_under(plugins.import_root(self.settings, self.folder))
            )
        scripts = [self.folder / name for name in argv if name.endswith(".py") and os.path.isfile(self.folder / name)]
        if not (runs_python or scripts):
            return
        python = self._interpreter(
            program if runs_python else interpreters.find_program("python", self.settings, self.folder)
        )
        self.add_libraries([], python)
        for script in scripts:
            self._add_code("", [script], [script.resolve().parent, *python.user_roots], python)
        for flag, value in pairwise(argv) if runs_python else ():
            if flag == "-c":
                self._add_code(value, [], [self.folder, *python.user_roots], python)
            elif flag == "-m":
                self._add_module(f"{value}.__main__", [self.folder, *python.user_roots], python)

    def _interpreter(self, program: str | None = None) -> Interpreter:
        program = program or interpreters.worker_python(self.settings, self.folder) or "python"
        return interpreters.interpreter(program, interpreters.python_path(self.settings, self.folder), self.folder)

    def _add_module(self, module: str, roots: list[Path], python: Interpreter) -> None:
        if self._add_code(f"import {module}", [], roots, python):
            return
        top = module.partition(".")[0]
        if installed := python.location_of(top):
            self._add(top, (self.contents.code_under if installed.is_dir() else self.contents.file)(installed))

    def _add_code(self, code: str, files: list[Path], roots: list[Path], python: Interpreter) -> bool:
        reach = self.contents.reach(code, tuple(files), tuple(roots))
        for path in sorted(reach.files):
            root = next((root for root in roots if path.is_relative_to(root)), path.parent)
            self.pinned[str(path)] = self.contents.file(path)
            self._add(str(path.relative_to(root)), self.contents.file(path))
        self.add_libraries({name for module in reach.external for name in python.libraries_providing(module)}, python)
        return bool(reach.files)

    def _add(self, name: str, content: str) -> None:
        namesake = self.files.get(name, content)
        self.files[name] = content if namesake == content else digest([namesake, content])
