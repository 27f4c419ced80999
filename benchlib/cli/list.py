"""benchlib list"""

from argparse import Namespace
from collections.abc import Iterable, Mapping
from importlib import metadata

from benchlib.core.options import Option
from benchlib.core.settings import label
from benchlib.spec.schema import component_options
from benchlib.support import registry


def main(arguments: Namespace) -> int:
    for family in ("kinds", "loaders", "datasets"):
        print(f"{family}:")
        for name in registry.builtin(family):
            component = registry.component(family, name)
            print(f"  {name} ({_availability(component.libraries)}): {component.summary}")
            _print_options(component_options(family, name))
        for name, reference in registry.entry_points(family).items():
            print(f"  {name} (plug-in): {reference}")
        print()
    print("Your own loader or dataset is file.py:name or package.module:name.")
    return 0


def _availability(libraries: Iterable[str]) -> str:
    missing = [name for name in libraries if not any(metadata.distributions(name=name))]
    return f"not installed; run: pip install {' '.join(missing)}" if missing else "available"


def _print_options(options: Mapping[str, Option]) -> None:
    for name, option in options.items():
        default = "" if option.default is None else f" Default: {label(option.default)}."
        choices = f" One of {', '.join(option.schema['enum'])}." if "enum" in option.schema else ""
        print(f"      {name:<15} {option.help}{choices}{' Required.' if option.required else default}")
