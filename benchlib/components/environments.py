"""Making an environment that has some packages of its own, and sees those of another interpreter behind them."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

_PIP = ("-m", "pip", "install", "--quiet", "--use-pep517", "--no-warn-conflicts", "--disable-pip-version-check")


def python_in(folder: Path) -> str:
    return str(folder / "bin" / "python")


def packages_in(folder: Path) -> Path:
    return next(folder.glob("lib/*/site-packages"))


def create(folder: Path, base: str, shared: Sequence[str]) -> None:
    """`shared` are the lines of a .pth file, which lead to the packages of the interpreter `base`."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run([base, "-I", "-m", "venv", "--clear", "--without-pip", folder], check=True, capture_output=True)
    (packages_in(folder) / "benchlib-base.pth").write_text("".join(f"{line}\n" for line in shared))


def install(
    folder: Path, requirements: Sequence[str], variables: Mapping[str, str] | None = None, log: IO[str] | None = None
) -> bool:
    """If it fails, nothing is left of the environment."""
    python, given = python_in(folder), {**os.environ, **(variables or {})}
    given.pop("PYTHONPATH", None)  # pip would count what lies there as installed

    def succeeds(*words: str) -> bool:
        return not subprocess.run(
            [python, *words], env=given, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ).returncode

    # The environments that uv makes have no pip.
    has_pip = succeeds("-c", "import importlib.util as u; raise SystemExit(not u.find_spec('pip'))")
    if (has_pip or succeeds("-m", "ensurepip")) and succeeds(*_PIP, *requirements):
        return True
    shutil.rmtree(folder)
    return False
