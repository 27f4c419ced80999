"""benchlib install, and benchlib list, which shows what is installed."""

import site
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from benchlib import devices
from benchlib.components import environments, extras, registry
from benchlib.components.interpreters import BUILD_SUFFIXES, interpreter
from benchlib.core.contracts import Component, Kind, Refusal
from benchlib.core.options import Option
from benchlib.core.settings import label
from benchlib.ml.existing import Existing
from benchlib.spec.schema import component_options
from benchlib.spec.values import suggestion

_FAMILIES = ("kinds", "loaders", "datasets", "transforms", "models", "optimizers", "frameworks", "kernels", "runtimes")


def main(arguments: Namespace) -> int:
    known = _installable()
    names = [*(registry.builtin("loaders") if arguments.all else ()), *(name.lower() for name in arguments.names)]
    if not names:
        raise Refusal(f"no loader or framework was named; add --all, or choose from {', '.join(known)}")
    if unknown := [f"unknown library `{name}`; {suggestion(name, known)}" for name in names if name not in known]:
        raise Refusal(*unknown)
    if remedy := extras.remedy(extras.ML, ["torch"]):
        raise Refusal(f"every loader and framework {remedy}")
    failed = []
    for name in names:
        if not (missing_libraries(name) or _lacks_gpu_build(name) or (arguments.force and _requirements(name))):
            print(f"{name}: available", flush=True)
        elif not _install(name):
            failed.append(name)
    for name in failed:
        packages = " ".join(known[name].system_packages)
        hint = f"; on Debian it needs: apt-get install {packages}" if packages else ""
        print(f"{name}: pip failed, as shown above{hint}", file=sys.stderr)
    return 1 if failed else 0


def _installable() -> dict[str, Component]:
    families = ("frameworks", "loaders")
    return {name: registry.component(family, name) for family in families for name in registry.builtin(family)}


def missing_libraries(extra: str) -> list[str]:
    python = interpreter(extras.python_of(extra) or sys.executable, "", Path.cwd())
    return [name for name in _installable()[extra].libraries if python.library_version(name) is None]


def _install(name: str) -> bool:
    """Make an environment that sees benchlib's packages behind its own, so that all libraries share one torch."""
    folder, requirements = extras.folder_of(name), _requirements(name)
    print(f"{name}: installing {', '.join(requirements)} in {folder}", flush=True)
    (folder / extras.READY).unlink(missing_ok=True)
    shared = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    environments.create(folder, sys.executable, shared)
    if not environments.install(folder, requirements):
        return False
    (folder / extras.READY).write_text("\n".join(requirements))
    return True


def _lacks_gpu_build(name: str) -> bool:
    """Its environment may have been made before there was a card."""
    if not (extras.python_of(name) and (wanted := _gpu_build(name))):
        return False
    return (extras.folder_of(name) / extras.READY).read_text().splitlines() != wanted


def _requirements(name: str) -> list[str]:
    return _gpu_build(name) or _declared(name)


def _gpu_build(name: str) -> list[str]:
    names = (f"{name}-{build}" for device in devices.known().values() for build in device.builds())
    return next(filter(None, map(_declared, names)), [])


def _declared(extra: str) -> list[str]:
    """Without what all libraries share."""
    return [wanted for wanted in extras.requirements_of(extra) if wanted not in extras.requirements_of(extras.ML)]


def list_components(arguments: Namespace) -> int:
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
