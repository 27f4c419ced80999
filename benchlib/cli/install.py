"""benchlib install"""

import shutil
import site
import subprocess
import sys
import venv
from argparse import Namespace
from pathlib import Path

from benchlib import devices
from benchlib.components import extras, registry
from benchlib.components.interpreters import interpreter
from benchlib.core.contracts import Component, Refusal
from benchlib.spec.values import suggestion


def main(arguments: Namespace) -> int:
    known = installable()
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


def installable() -> dict[str, Component]:
    families = ("frameworks", "loaders")
    return {name: registry.component(family, name) for family in families for name in registry.builtin(family)}


def missing_libraries(extra: str) -> list[str]:
    python = interpreter(extras.python_of(extra) or sys.executable, "", Path.cwd())
    return [name for name in installable()[extra].libraries if python.library_version(name) is None]


def _install(name: str) -> bool:
    """Make an environment that sees benchlib's packages behind its own, so that all libraries share one torch."""
    folder, requirements = extras.folder_of(name), _requirements(name)
    print(f"{name}: installing {', '.join(requirements)} in {folder}", flush=True)
    (folder / extras.READY).unlink(missing_ok=True)
    venv.create(folder, clear=True, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    shared = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    (packages / "benchlib-base.pth").write_text("".join(f"{path}\n" for path in shared))
    pip = [str(folder / "bin" / "python"), "-m", "pip", "install", "--quiet", "--use-pep517", "--no-warn-conflicts"]
    if subprocess.run([*pip, *requirements]).returncode:
        shutil.rmtree(folder)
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
