"""Bringing what earlier releases stored into today's form, as it is read. Nothing on disk is rewritten.

A field that was added needs nothing here, since a file that lacks it gets the field's default.
"""

from typing import Any

Stored = dict[str, Any]

# Every release wrote these, so a record that lacks one is damaged, even where the field has a default.
FIRST_RECORD_FIELDS = {"status", "reason", "metrics", "series", "checks", "unchecked", "warnings", "caveats", "files"}
FIRST_RECORD_FIELDS |= {"imports", "written", "unsteady", "observed"}


def record(stored: Stored) -> Stored:
    """The first release did not list a trial's cards. It used the machine's first ones, and none for a command."""
    if stored.get("cards") is not None:
        return stored
    settings = stored["settings"]
    on_gpu = stored["kind"] != "command" and settings["target"] != "cpu"
    names = stored["machine"]["gpus"][: settings.get("ranks") or 1] if on_gpu else []
    return stored | {"cards": [{"name": name} for name in names]}


def manifest(stored: Any) -> Any:
    return _renamed(stored, gate_doubt="gate_undecided", has_figures="figures_stored")


def figures(stored: Any) -> Any:
    for row in stored.get("rows", []) if isinstance(stored, dict) else []:
        row["not_ruled_out"] = list(row.get("not_ruled_out", []))  # it was a mapping, to counts of repeats
    return _renamed(stored, sheets="extra_tables")


def _renamed(stored: Any, **new_names: str) -> Any:
    """A damaged file may hold something other than a mapping, which its reader refuses."""
    return {new_names.get(name, name): value for name, value in stored.items()} if isinstance(stored, dict) else stored
