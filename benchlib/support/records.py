"""Reading stored trial records."""

import os
import re
from collections import defaultdict
from typing import Any

from benchlib.core.contracts import Refusal
from benchlib.support.files import read_cache, read_json
from benchlib.support.store import RECORD_FORMAT, Store, record_name

Record = dict[str, Any]

RECORD_NAME = re.compile(r"([0-9a-f]{16})-(\d+)\.(json|log)")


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
    # The series can be long, and nothing that reads many records needs them.
    if record.pop("series", None) is None:
        return None
    return {"unmeasured": {}, "measured_once": [], "at_least": {}, **record}  # a record of format 1 may lack these


def read_series(store: Store, record: Record) -> dict[str, Any]:
    return dict(read_json(store.record(record_name(record["trial"], record["attempt"])))["series"])
