"""benchlib install"""

import re
import shutil
import site
import subprocess
import sys
import venv
from argparse import Namespace
from importlib import metadata
from pathlib import Path

from benchlib.core.contracts import Refusal
from benchlib.spec.values import suggestion
from benchlib.support import environments, registry
from benchlib.support.interpreters import interpreter


def main(arguments: Namespace) -> int:
    known = registry.builtin("loaders")
    names = known if arguments.all else [name.lower() for name in arguments.loaders]
    if not names:
        raise Refusal(f"no loader was named; add --all, or choose from {', '.join(known)}")
    if unknown := [f"unknown loader `{name}`; {suggestion(name, known)}" for name in names if name not in known]:
        raise Refusal(*unknown)
    failed = []
    for name in names:
        if not missing_libraries(name) and not (arguments.force and _requirements(name)):
            print(f"{name}: available", flush=True)
        elif not _install(name):
            failed.append(name)
    for name in failed:
        packages = " ".join(registry.loader(name).system_packages)
        hint = f"; on Debian it needs: apt-get install {packages}" if packages else ""
        print(f"{name}: pip failed, as shown above{hint}", file=sys.stderr)
    return 1 if failed else 0


def missing_libraries(loader: str) -> list[str]:
    python = interpreter(environments.python_of(loader) or sys.executable, "", Path.cwd())
    return [name for name in registry.loader(loader).libraries if python.library_version(name) is None]


def _install(name: str) -> bool:
    """Make an environment that sees benchlib's packages behind its own, so that all libraries share one torch."""
    folder, requirements = environments.folder_of(name), _requirements(name)
    print(f"{name}: installing {', '.join(requirements)} in {folder}", flush=True)
    (folder / environments.READY).unlink(missing_ok=True)
    venv.create(folder, clear=True, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    shared = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    (packages / "benchlib-base.pth").write_text("".join(f"{path}\n" for path in shared))
    pip = [str(folder / "bin" / "python"), "-m", "pip", "install", "--quiet", "--use-pep517", "--no-warn-conflicts"]
    if subprocess.run([*pip, *requirements]).returncode:
        shutil.rmtree(folder)
        return False
    (folder / environments.READY).touch()
    return True


def _requirements(extra: str) -> list[str]:
    declared = (line.partition(";") for line in metadata.requires("benchlib") or [])
    return [wanted.strip() for wanted, _, marker in declared if re.search(rf"extra == ['\"]{extra}['\"]", marker)]
