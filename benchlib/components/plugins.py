"""Finding, importing and calling the user's own code, and what a configuration needs for it."""

import ast
import importlib
import importlib.util
import inspect
import os
import random
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from importlib.machinery import ModuleSpec
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from benchlib.components import registry
from benchlib.core.contracts import Needs, Unsupported
from benchlib.core.settings import Settings, revived, texts_in
from benchlib.core.text import did_you_mean
from benchlib.store.inputs import locate


def _folders_around(file: Path) -> list[Path]:
    """Those of its packages, the outermost first. Only a file with a relative import must run as a part of one."""
    depth = _most_dots(file.read_bytes()) if file.is_file() else 0
    parents = file.resolve().parents[:-1]
    while 0 < depth < len(parents) and (parents[depth] / "__init__.py").is_file():
        depth += 1
    return list(reversed(parents[:depth]))


def init_files(file: Path) -> list[Path]:
    """They run before it does."""
    return [init for folder in _folders_around(file) if (init := folder / "__init__.py").is_file()]


def import_around(file: Path) -> str:
    """Imports its packages, and gives the full name of the innermost, or "" if it needs none."""
    if not (folders := _folders_around(file)):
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


def import_root(settings: Settings, folder: Path) -> Path:
    return locate(settings.get("source") or "", folder)


def plugin_file(reference: str, settings: Settings, folder: Path) -> Path | None:
    """Where `file.py:name` lies: under `source` if it is there, else beside the spec."""
    location = reference.rpartition(":")[0]
    if not location.endswith(".py"):
        return None
    under_source = locate(location, import_root(settings, folder))
    return under_source if under_source.is_file() else locate(location, folder)


def search_path(reference: str, settings: Settings, folder: Path) -> list[Path]:
    """The folders that a plug-in's imports are looked for in, ahead of the interpreter's own."""
    file = plugin_file(reference, settings, folder)
    source = [import_root(settings, folder)] if settings.get("source") else []
    # Inside a package, a module such as types.py would hide the library's.
    beside = [[*_folders_around(file), file][0].parent] if file else []
    return [*source, *beside, folder]


def load(reference: str, settings: Settings, folder: Path) -> Any:
    location, _, name = reference.rpartition(":")
    sys.path[:0] = map(str, search_path(reference, settings, folder))
    sys.argv = [location]  # a training script may parse its arguments on import
    file = plugin_file(reference, settings, folder)
    module = _import_file(file) if file else importlib.import_module(location)
    if not hasattr(module, head := name.partition(".")[0]):
        hint = did_you_mean(head, dir(module))
        raise AttributeError(f"{location} has no attribute {head!r}{hint and '; '}{hint}")
    return attrgetter(name)(module)


def _import_file(file: Path) -> ModuleType:
    if package := import_around(file):
        stem = file.resolve().stem
        return importlib.import_module(package if stem == "__init__" else f"{package}.{stem}")
    # Under its own name it is shared with modules that import it, and worker processes can unpickle from it.
    for name, loaded in list(sys.modules.items()):
        is_namesake = name.rpartition(".")[2] == file.stem
        if is_namesake and Path(getattr(loaded, "__file__", None) or "").resolve() == file.resolve():
            return loaded
    name = f"{file.stem}_plugin" if file.stem in sys.modules or file.stem in sys.stdlib_module_names else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def made(reference: str, options: Settings, settings: Settings, folder: Path, **offered: Any) -> Any:
    """A transform or a model. Both are callable, so one that needs no input to be called is its factory."""
    found = load(reference, settings, folder)
    wanted = parameters(found) if inspect.isclass(found) or inspect.isroutine(found) else None
    if wanted is None:
        if arguments(options):
            raise Unsupported(f"{reference} is ready-made and takes no options; name a function that makes it")
        return found
    given = {name: value for name, value in offered.items() if name in wanted} | arguments(options)
    named = (param for param in wanted.values() if param.kind not in (param.VAR_POSITIONAL, param.VAR_KEYWORD))
    takes_input = any(param.default is param.empty and param.name not in given for param in named)
    return partial(found, **given) if takes_input and not inspect.isclass(found) else found(**given)


def parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters)


def arguments(options: Settings) -> dict[str, Any]:
    """A component's options as keyword arguments."""
    return {name: revived(value) for name, value in options.items() if value is not None}


def seed_libraries(seed: int) -> None:
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def add_component(needs: Needs, family: str, name: str | None, options: Settings) -> None:
    if name and (reference := registry.plugin_reference(family, name)):
        needs.plugins.append(reference)
        needs.watched |= dict.fromkeys(texts_in(options), True)
    elif name:
        needs.modules.append(registry.module_of(family, name))
        needs.libraries += (libraries := registry.component(family, name).libraries)
        needs.preload += ["torchvision"] if "torchvision" in libraries else []


def function_problems(setting: str, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
    """For a setting that names one of the user's functions."""
    if (name := settings.get(setting)) and not re.match(registry.PLUGIN_PATTERN, name):
        yield setting, f"`{name}` names no function; write it like my_code.py:{setting.rpartition('.')[2]}"
    elif name and (file := plugin_file(name, settings, folder)) and not os.path.isfile(file):
        yield setting, f"there is no file {file}; write its path relative to the spec file"
