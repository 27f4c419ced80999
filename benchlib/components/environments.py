"""The environments that `benchlib install` makes, one for each library under test."""

import os
import sys
from pathlib import Path

# Written last, so that a failed or interrupted install is not found.
READY = "benchlib-ready"


def folder_of(extra: str) -> Path:
    """Inside benchlib's own environment, whose packages it builds on, and with which it goes."""
    home = os.environ.get("BENCHLIB_ENVIRONMENTS") or Path(sys.prefix, "share", "benchlib", "environments")
    return Path(home).absolute() / extra


def python_of(extra: str) -> str | None:
    folder = folder_of(extra)
    return str(folder / "bin" / "python") if (folder / READY).exists() else None
