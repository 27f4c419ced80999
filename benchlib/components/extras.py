"""benchlib's optional dependencies, and the environments that `benchlib install` makes for them."""

import os
import re
import shlex
import sys
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

ML = "ml"

# Written last, so that a failed or interrupted install is not found.
READY = "benchlib-ready"


def requirements_of(extra: str) -> list[str]:
    declared = (line.partition(";") for line in metadata.requires("benchlib") or [])
    return [wanted.strip() for wanted, _, marker in declared if re.search(rf"extra == ['\"]{extra}['\"]", marker)]


def libraries_of(extra: str) -> list[str]:
    return [re.split(r"[^\w.-]", requirement)[0] for requirement in requirements_of(extra)]


@cache
def is_installed(library: str) -> bool:
    """In benchlib's own environment."""
    return any(metadata.distributions(name=library))


def remedy(extra: str, libraries: Iterable[str]) -> str | None:
    """If any of these come with the extra and are missing: which, and how to get them."""
    missing = [name for name in dict.fromkeys(libraries) if not is_installed(name) and name in libraries_of(extra)]
    # Another environment's pip would not find benchlib installed, and would look for a package of that name.
    command = shlex.join([sys.executable, "-m", "pip", "install", f"benchlib[{extra}]"])
    return f"needs {', '.join(missing)}; run: {command}" if missing else None


def folder_of(extra: str) -> Path:
    """Inside benchlib's own environment, whose packages it builds on, and with which it goes."""
    home = os.environ.get("BENCHLIB_ENVIRONMENTS") or Path(sys.prefix, "share", "benchlib", "environments")
    return Path(home).absolute() / extra


def python_of(extra: str) -> str | None:
    folder = folder_of(extra)
    return str(folder / "bin" / "python") if (folder / READY).exists() else None
