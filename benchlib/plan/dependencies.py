"""The user's files and the installed libraries that a configuration stands on, by content."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

from benchlib.components import interpreters, packages, plugins
from benchlib.components.interpreters import Interpreter
from benchlib.core import placeholders
from benchlib.core.contracts import Needs
from benchlib.core.settings import Settings, digest, texts_in
from benchlib.plan.imports import own_files, users_reach
from benchlib.store.hashes import Hashes
from benchlib.store.inputs import expand, named_files, walk

LIBRARY_BUILD = "the build of "


class Contents:
    """Hashes for one plan: each file, folder and import graph is looked at once."""

    def __init__(self, hashes: Hashes) -> None:
        self.file = cache(hashes.of)
        self.files = hashes.of_files
        self.names_files = cache(lambda text, folder: bool(named_files(text, folder, deep=True)))
        self.pattern = cache(lambda pattern, folder: hashes.of_files(expand(pattern, folder)))
        self.own_code = cache(lambda *modules: hashes.of_files(own_files(modules)))
        self.code_under = cache(lambda folder: [path for path in walk(folder) if path.suffix in (".py", ".so")])
        self.reach = cache(users_reach)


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

    @classmethod
    def of(cls, needs: Needs, contents: Contents, settings: Settings, folder: Path) -> Self:
        used = cls(contents, settings, folder)
        if needs.libraries:
            used.add_libraries(needs.libraries, used.interpreter())
        for reference in needs.plugins:
            used.add_plugin(reference)
        for pattern in [*placeholders.inputs(settings), *needs.inputs]:
            used.add_input(pattern)
        return used

    def interpreter(self, program: str | None = None, cwd: str = "") -> Interpreter:
        program = program or interpreters.worker_python(self.settings, self.folder) or "python"
        return interpreters.interpreter(
            program, interpreters.python_path(self.settings, self.folder), self.folder / cwd
        )

    def trees(self) -> dict[str, Path]:
        """Where its code should come from: its `source`, or else its interpreter."""
        if self.settings["source"]:
            return {"": plugins.import_root(self.settings, self.folder).resolve()}
        return self.installed if self.settings["python"] else {}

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
            self.add_code("", [file, *packages.init_files(file)], roots, python)
        else:
            self.add_module(reference.rpartition(":")[0], roots, python)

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
