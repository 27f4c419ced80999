"""What several commands share."""

from argparse import Namespace
from pathlib import Path

from benchlib.core.contracts import Refusal
from benchlib.results.csv_files import COLUMNS
from benchlib.spec.load import load_specs
from benchlib.spec.model import Spec


def specs_of(arguments: Namespace) -> list[Spec]:
    if loaded := getattr(arguments, "loaded", None):  # by a command that makes its own
        return list(loaded)
    if not arguments.specs and not Path("specs").is_dir():
        raise Refusal("no spec was named, and there is no specs/ folder here; name one, or run `benchlib init`")
    specs = load_specs(arguments.specs or [Path("specs")], arguments.set, getattr(arguments, "smoke", False))
    for spec in specs:
        spec.is_fresh = getattr(arguments, "fresh", False)
    return specs


def renamed_columns(spec: Spec) -> list[str]:
    names = dict.fromkeys(name for configuration in spec.configurations for name in configuration.settings)
    return [
        f"{spec.path}: note: the tables have a column `{name}` of their own, so this setting's is `setting.{name}`"
        for name in names
        if name in COLUMNS
    ]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def size(number: int) -> str:
    return f"{number / 1e6:,.1f} MB" if number < 1e9 else f"{number / 1e9:,.1f} GB"
