"""Reading stored trial records."""

import math
import os
import re
from collections import defaultdict
from typing import Any, get_args

from benchlib.core.contracts import Refusal
from benchlib.core.tasks import Status
from benchlib.store.files import read_cache, read_json
from benchlib.store.paths import RECORD_FORMAT, Store, record_name

Record = dict[str, Any]

RECORD_NAME = re.compile(r"([0-9a-f]{16})-(\d+)\.(json|log)")
_NUMBER = int | float
_FIELDS: dict[Any, tuple[str, ...]] = {
    str: ("trial", "kind", "status", "reason", "started", "finished", "benchlib"),
    int: ("attempt", "repeat"),
    _NUMBER: ("duration_seconds",),
    dict: (
        "settings",
        "metrics",
        "unmeasured",
        "at_least",
        "series",
        "unchecked",
        "files",
        "imports",
        "observed",
        "read",
        "machine",
    ),
    list: ("measured_once", "checks", "warnings", "caveats", "written", "unsteady"),
}
_MACHINE = {"cpu", "architecture", "cores", "memory_gib", "gpus", "system", "host"}


def stored_attempts(store: Store) -> dict[str, list[int]]:
    """For each trial's key, the attempts that have a record, newest first."""
    attempts = defaultdict(list)
    for name in os.listdir(store.trials) if store.trials.is_dir() else []:
        if (parts := RECORD_NAME.fullmatch(name)) and parts[3] == "json":
            attempts[parts[1]].append(int(parts[2]))
    return {key: sorted(numbers, reverse=True) for key, numbers in attempts.items()}


def read_record(store: Store, name: str) -> Record | None:
    """None for a damaged one."""
    record = read_cache(store.record(name))
    if not (isinstance(record, dict) and isinstance(record.get("format"), int)):
        return None
    if record["format"] > RECORD_FORMAT:
        raise Refusal(f"{store.record(name)}: a newer benchlib wrote this record; upgrade benchlib")
    # A record of format 1 may lack these.
    record = {"unmeasured": {}, "measured_once": [], "at_least": {}, "interrupted": False, "job": "", **record}
    record.setdefault("read", {})
    if not _is_whole(record) or record_name(record["trial"], record["attempt"]) != name:
        return None
    del record["series"]  # they can be long, and nothing that reads many records needs them
    return dict(record)


def _is_whole(record: Record) -> bool:
    return (
        all(isinstance(record.get(name), kind) for kind, names in _FIELDS.items() for name in names)
        and record["status"] in get_args(Status)
        and all(isinstance(value, _NUMBER) and math.isfinite(value) for value in record["metrics"].values())
        and record["machine"].keys() >= _MACHINE
    )


def gpu_names(record: Record) -> list[str]:
    """Of the cards that it used."""
    if "cards" in record:
        return [card["name"] for card in record["cards"]]
    on_gpu = record["kind"] != "command" and record["settings"]["target"] != "cpu"
    return list(record["machine"]["gpus"][: record["settings"].get("ranks") or 1]) if on_gpu else []


def hardware_of(record: Record) -> str:
    machine = record["machine"]
    return " / ".join(
        [*gpu_names(record), f"{machine['memory_gib']} GiB", f"{machine['cores']} cores of {machine['cpu']}"]
    )


def read_series(store: Store, record: Record) -> dict[str, Any]:
    return dict(read_json(store.record(record_name(record["trial"], record["attempt"])))["series"])
