"""The round job: each trial in turn, each leaving a record."""

import json
import time
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Launcher, Outcome, Task
from benchlib.run.launcher import execute
from benchlib.support import machine, registry
from benchlib.support.converted import Converted
from benchlib.support.files import read_cache, write_json
from benchlib.support.hashes import Hashes
from benchlib.support.store import RECORD_FORMAT, Store, conversion_name, record_name


def run_round(trials: list[dict[str, Any]], store: Store) -> None:
    """Each trial is its `task`, and the `facts` about it that its record starts with."""
    hashes = Hashes(store.hashes)
    surroundings = {"machine": machine.describe(), "benchlib": metadata.version("benchlib")}
    for trial in trials:
        task, facts = Task(**trial["task"]), trial["facts"]
        name = record_name(facts["trial"], facts["attempt"])
        _announce(store, {"record": name})
        started, clock = _now(), time.perf_counter()
        outcome = execute(task, store.log(name), hashes, lambda task, launch: _trial(task, launch, store))
        timing = {"started": started, "finished": _now(), "duration_seconds": time.perf_counter() - clock}
        described = {"kind": task.kind, "settings": task.settings, "smoke": task.smoke, "seed": task.seed}
        record = {"format": RECORD_FORMAT, **facts, **described, **timing, **asdict(outcome), **surroundings}
        write_json(store.record(name), record)
        _announce(store, {"record": name, "status": outcome.status, "seconds": timing["duration_seconds"]})


def _trial(task: Task, launch: Launcher, store: Store) -> Outcome:
    if not task.data:
        return registry.kind(task.kind).run(task, launch)
    name = Path(task.data).name
    conversion = Outcome(**(read_cache(store.done("convert", conversion_name(task.data))) or {}))
    if conversion.status != "ok":
        reason = f"converting the dataset: {conversion.reason} (see {store.conversion_log(name)})"
        return replace(conversion, reason=reason)
    data = Converted.find(Path(task.data))
    if data is None:
        return Outcome("error", f"the converted data in {task.data} has gone; run again")
    outcome = registry.kind(task.kind).run(task, launch)
    # What the data depends on, the trial depends on.
    outcome.warnings += data.warnings
    outcome.unsteady += data.unsteady
    outcome.imports |= data.imports
    return outcome


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _announce(store: Store, event: dict[str, Any]) -> None:
    with store.progress.open("a") as stream:
        stream.write(json.dumps(event) + "\n")
