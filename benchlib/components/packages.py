"""The package around a user's file. A file with a relative import can only run as a part of it."""

import ast
import importlib
import importlib.util
import sys
import warnings
from functools import lru_cache
from importlib.machinery import ModuleSpec
from pathlib import Path


def folders_around(file: Path) -> list[Path]:
    """Those of its packages, the outermost first. There are none if it has no relative import."""
    depth = _most_dots(file.read_bytes()) if file.is_file() else 0
    parents = file.resolve().parents[:-1]
    while 0 < depth < len(parents) and (parents[depth] / "__init__.py").is_file():
        depth += 1
    return list(reversed(parents[:depth]))


def init_files(file: Path) -> list[Path]:
    """They run before it does."""
    return [init for folder in folders_around(file) if (init := folder / "__init__.py").is_file()]


def import_around(file: Path) -> str:
    """Imports its packages, and gives the full name of the innermost, or "" if it needs none."""
    if not (folders := folders_around(file)):
        return ""
    name = ".".join([_import_outermost(folders[0]), *(folder.name for folder in folders[1:])])
    importlib.import_module(name)
    return name


def _import_outermost(folder: Path) -> str:
    """By its path, since another package may have its name."""
    name = folder.name.replace(".", "_")
    while name in sys.modules or name in sys.stdlib_module_names:
        if folder in (Path(path).resolve() for path in getattr(sys.modules.get(name), "__path__", ())):
            return name
        name += "_plugin"
    init = folder / "__init__.py"
    spec = importlib.util.spec_from_file_location(name, init) if init.is_file() else ModuleSpec(name, None)
    assert spec
    spec.submodule_search_locations = [str(folder)]
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    if spec.loader:
        spec.loader.exec_module(package)
    return name


@lru_cache(maxsize=256)
def _most_dots(source: bytes) -> int:
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):  # its trial will say so
        return 0
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)
