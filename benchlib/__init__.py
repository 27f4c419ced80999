"""Benchmarks you can defend: from a YAML spec to a report with intervals."""

import importlib as _importlib
import typing as _typing
from pathlib import Path as _Path

from benchlib.core.contracts import Batch

if _typing.TYPE_CHECKING:
    from benchlib.api import Benchmark, Error, Results, load, race

__all__ = ["WORKFLOW", "Batch", "Benchmark", "Error", "Results", "load", "race"]

_PACKAGE = _Path(__file__).resolve().parent
# A wheel carries the workflow inside the package; a checkout keeps it at the top level.
_WORKFLOW_FOLDER = _PACKAGE / "_snakemake" if (_PACKAGE / "_snakemake").is_dir() else _PACKAGE.parent

WORKFLOW = str(_WORKFLOW_FOLDER / "Snakefile")
"""The Snakefile that a project's own includes."""


def __getattr__(name: str) -> object:
    """On first use, since a trial imports this package too, and may have no pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'benchlib' has no attribute '{name}'")
    return getattr(_importlib.import_module("benchlib.api"), name)
