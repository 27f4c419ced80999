"""Finding components: built in, in the user's files, or behind an entry point."""

import importlib
import pkgutil
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from benchlib.core.contracts import Component, Kind

PLUGIN_PATTERN = r"^(.+\.py|[A-Za-z_][\w.]*):[A-Za-z_][\w.]*$"


@cache
def builtin(family: str) -> tuple[str, ...]:
    """A family's built-in components: one for each public module of its package."""
    if family == "functions":  # each is the user's own
        return ()
    package = importlib.import_module(_package_of(family))
    modules = (module.name for module in pkgutil.iter_modules(package.__path__))
    return tuple(name.replace("_", "-") for name in modules if not name.startswith("_"))


def module_of(family: str, name: str) -> str:
    return f"{_package_of(family)}.{name.replace('-', '_')}"


def _package_of(family: str) -> str:
    return f"benchlib.{family}" if family == "kinds" else f"benchlib.ml.{family}"


@cache
def entry_points(family: str) -> dict[str, str]:
    from importlib import metadata

    found = metadata.entry_points(group=f"benchlib.{family}")
    return {point.name: f"{point.module}:{point.attr}" for point in found}


def plugin_reference(family: str, name: str) -> str | None:
    """`file.py:name` or `module:name` for a user's component; None for any other name."""
    if name in builtin(family):
        return None
    return name if re.match(PLUGIN_PATTERN, name) else entry_points(family).get(name)


def import_libraries(component: Component) -> None:
    for module in component.imports:
        importlib.import_module(module)


@cache
def load(family: str, name: str) -> Any:
    return importlib.import_module(module_of(family, name)).COMPONENT


# Each of these gives a built-in component by its name.
component: Callable[[str, str], Component] = load
kind: Callable[[str], Kind] = partial(load, "kinds")
