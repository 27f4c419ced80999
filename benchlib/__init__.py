"""Benchmarks you can defend: from a YAML spec to a report with intervals."""

from pathlib import Path as _Path

from benchlib.core.contracts import Batch

__all__ = ["WORKFLOW", "Batch"]

_PACKAGE = _Path(__file__).resolve().parent
# A wheel carries the workflow inside the package; a checkout keeps it at the top level.
_WORKFLOW_FOLDER = _PACKAGE / "_snakemake" if (_PACKAGE / "_snakemake").is_dir() else _PACKAGE.parent

WORKFLOW = str(_WORKFLOW_FOLDER / "Snakefile")
"""The Snakefile that a project's own includes."""
