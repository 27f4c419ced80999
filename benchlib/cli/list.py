"""benchlib list"""

from argparse import Namespace
from collections.abc import Mapping

from benchlib.cli.install import missing_libraries
from benchlib.components import extras, registry
from benchlib.components.interpreters import BUILD_SUFFIXES
from benchlib.core.contracts import Kind
from benchlib.core.options import Option
from benchlib.core.settings import label
from benchlib.ml.existing import Existing
from benchlib.spec.schema import component_options

_FAMILIES = ("kinds", "loaders", "datasets", "transforms", "models", "optimizers", "frameworks", "kernels", "runtimes")


def main(arguments: Namespace) -> int:
    for family in _FAMILIES:
        print(f"{family}:")
        for name in registry.builtin(family):
            component = registry.component(family, name)
            print(f"  {name} ({_availability(family, name)}): {component.summary}")
            _print_options(component_options(family, name))
        for name, reference in registry.entry_points(family).items():
            print(f"  {name} (plug-in): {reference}")
        print()
    print("Your own loader, dataset, transform, model, optimizer, kernel or runtime is file.py:name or module:name.")
    return 0


def _availability(family: str, name: str) -> str:
    component = registry.component(family, name)
    if isinstance(component, Kind) and component.extra:
        return extras.remedy(component.extra, component.libraries) or "available"
    if family != "kinds" and not extras.is_installed("torch"):
        return "needs the extra `ml`"
    extra = name if family in ("loaders", "frameworks") else isinstance(component, Existing) and component.extra
    if extra:
        return f"not installed; run: benchlib install {extra}" if missing_libraries(extra) else "available"
    missing = [library for library in component.libraries if not _is_installed(library)]
    return f"not installed; run: pip install {' '.join(missing)}" if missing else "available"


def _is_installed(library: str) -> bool:
    return any(extras.is_installed(library + build) for build in BUILD_SUFFIXES)


def _print_options(options: Mapping[str, Option]) -> None:
    for name, option in options.items():
        default = "" if option.default is None else f" Default: {label(option.default)}."
        choices = f" One of {', '.join(option.schema['enum'])}." if "enum" in option.schema else ""
        print(f"      {name:<17} {option.help}{choices}{' Required.' if option.required else default}")
