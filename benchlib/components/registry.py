"""Finding components: built in, in the user's files, or behind an entry point."""

import importlib
import pkgutil
import re
from functools import cache
from typing import Any, cast

from benchlib.core.compute import Framework, Kernel
from benchlib.core.contracts import Component, Kind
from benchlib.core.loading import Dataset, Format, Loader, Model, Optimizer

PLUGIN_PATTERN = r"^(.+\.py|[A-Za-z_][\w.]*):[A-Za-z_][\w.]*$"


@cache
def builtin(family: str) -> tuple[str, ...]:
    """A family's built-in components: one for each public module of its package."""
    package = importlib.import_module(_package_of(family))
    modules = (module.name for module in pkgutil.iter_modules(package.__path__))
    return tuple(name.replace("_", "-") for name in modules if not name.startswith("_"))


def module_of(family: str, name: str) -> str:
    return f"{_package_of(family)}.{name.replace('-', '_')}"


def _package_of(family: str) -> str:
    return f"benchlib.{family}" if family == "kinds" else f"{__package__}.{family}"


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


def component(family: str, name: str) -> Component:
    return cast(Component, _load(family, name))


def kind(name: str) -> Kind:
    return cast(Kind, _load("kinds", name))


def loader(name: str) -> Loader:
    return cast(Loader, _load("loaders", name))


def dataset(name: str) -> Dataset:
    return cast(Dataset, _load("datasets", name))


def data_format(name: str) -> Format:
    return cast(Format, _load("formats", name))


def model(name: str) -> Model:
    return cast(Model, _load("models", name))


def optimizer(name: str) -> Optimizer:
    return cast(Optimizer, _load("optimizers", name))


def framework(name: str) -> Framework:
    return cast(Framework, _load("frameworks", name))


def kernel(name: str) -> Kernel:
    return cast(Kernel, _load("kernels", name))


def import_libraries(component: Component) -> None:
    for module in component.imports:
        importlib.import_module(module)


@cache
def _load(family: str, name: str) -> Any:
    return importlib.import_module(module_of(family, name)).COMPONENT
