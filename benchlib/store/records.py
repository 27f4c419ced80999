"""A trial's record: what it holds, and how it is written and read."""

import json
import math
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import msgspec

from benchlib.core.contracts import Refusal
from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome, Task
from benchlib.store import migrations
from benchlib.store.files import read_cache, read_json, write_json
from benchlib.store.paths import Store, record_name

RECORD_NAME = re.compile(r"([0-9a-f]{16})-(\d+)\.(json|log)")
_FORMAT = 1
_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[.\d]*\+00:00")
_MACHINE = {"cpu", "architecture", "cores", "memory_gib", "gpus", "system", "host"}


@dataclass(kw_only=True)
class Facts:
    """What the plan knows of a trial before it runs."""

    trial: str
    attempt: int
    round: str
    repeat: int
    position: int
    versions: dict[str, str | None]
    identity: dict[str, Any]
    job: str = ""
    interrupted: bool = False
    # Whether `--more` asked for it.
    is_extension: bool = False

    @property
    def name(self) -> str:
        return record_name(self.trial, self.attempt)


@dataclass
class TrialOrder:
    task: Task
    facts: Facts
    # Whether it measures again what an earlier trial has, since a watched metric may need that for its interval.
    is_thorough: bool = False
    # Its `min_seconds` if the round before showed wide gaps, and no slow start.
    short_seconds: float | None = None


@dataclass(kw_only=True)
class Record(Outcome, Facts):
    kind: str
    settings: Settings
    smoke: bool
    seed: int
    started: str
    finished: str
    duration_seconds: float
    machine: dict[str, Any]
    benchlib: str
    cards: list[dict[str, str]] = field(default_factory=list)
    # Its share of the run's time, with what happened between trials.
    charged_seconds: float = 0


def write_record(store: Store, record: Record) -> None:
    write_json(store.record(record.name), {"format": _FORMAT, **vars(record)})


def stored_attempts(store: Store) -> dict[str, list[int]]:
    """For each trial's key, the attempts that have a record, newest first."""
    attempts = defaultdict(list)
    for name in os.listdir(store.trials) if store.trials.is_dir() else []:
        if (parts := RECORD_NAME.fullmatch(name)) and parts[3] == "json":
            attempts[parts[1]].append(int(parts[2]))
    return {key: sorted(numbers, reverse=True) for key, numbers in attempts.items()}


def read_record(store: Store, name: str) -> Record | None:
    """It is None if the file is damaged. Series can be long, so they are left out: see `read_series`."""
    stored = read_cache(store.record(name))
    if not (isinstance(stored, dict) and isinstance(stored.get("format"), int)):
        return None
    if stored["format"] > _FORMAT:
        raise Refusal(f"{store.record(name)}: a newer benchlib wrote this record; upgrade benchlib")
    try:
        record = msgspec.convert(migrations.record(stored), Record)
        is_finite = all(map(math.isfinite, record.metrics.values()))
    except (ValueError, LookupError, TypeError, OverflowError):
        return None
    record.series = {}
    is_whole = is_finite and stored.keys() >= migrations.FIRST_RECORD_FIELDS and record.machine.keys() >= _MACHINE
    has_times = all(map(_MOMENT.fullmatch, (record.started, record.finished)))
    return record if is_whole and has_times and record.name == name else None


def read_series(store: Store, record: Record) -> dict[str, Any]:
    return dict(read_json(store.record(record.name))["series"])


def announce(store: Store, event: dict[str, Any]) -> None:
    """Tells `benchlib run` what a job is doing."""
    with store.progress.open("a") as stream:
        stream.write(json.dumps(event) + "\n")
    if "doing" in event:
        print(event["doing"], flush=True)  # for those who run Snakemake themselves
