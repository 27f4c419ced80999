"""The round job: each trial in turn, each leaving a record."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from typing import Any

from benchlib.core import placeholders
from benchlib.core.tasks import FAILED, Launcher, Outcome, Task
from benchlib.run import gpus
from benchlib.run.conversion import remote
from benchlib.run.processes.launcher import execute
from benchlib.run.processes.servers import Servers
from benchlib.run.progress import announce
from benchlib.support import machine, origin, registry
from benchlib.support.converted import Converted
from benchlib.support.files import read_cache, write_json
from benchlib.support.hashes import Hashes
from benchlib.support.store import RECORD_FORMAT, Store, conversion_name, record_name
from benchlib.telemetry.disturbances import add_disturbances
from benchlib.telemetry.figures import add_figures
from benchlib.telemetry.nvml import Card
from benchlib.telemetry.recorder import Recorder

# Set to `off` under a spec's `env`, it lets a trial run with no sampling beside it.
_TELEMETRY_SWITCH = "BENCHLIB_TELEMETRY"


def run_round(trials: list[dict[str, Any]], store: Store) -> None:
    """Each trial is its `task`, and the `facts` about it that its record starts with."""
    with closing(Servers()) as servers:
        servers.start_ahead(Task(**each["task"]) for each in trials)
        _run_trials(trials, store, partial(execute, hashes=Hashes(store.hashes), servers=servers))


def _run_trials(trials: list[dict[str, Any]], store: Store, run: Callable[..., Outcome]) -> None:
    surroundings = {"machine": machine.describe(), "benchlib": metadata.version("benchlib")}
    for trial in trials:
        task, facts = Task(**trial["task"]), trial["facts"]
        name = record_name(facts["trial"], facts["attempt"])
        found, obstacle = gpus.gpus_of(task)
        with gpus.held(found, store):
            announce(store, {"record": name})
            started, clock, cards = _now(), time.perf_counter(), list(map(Card, found))
            if obstacle:
                outcome = run(task, store.log(name), work=partial(_given, obstacle))
            else:
                outcome = _watched(gpus.steered(task, cards), cards, store, partial(run, log=store.log(name)))
            timing = {"started": started, "finished": _now(), "duration_seconds": time.perf_counter() - clock}
        if trace := outcome.series.pop("trace", None):  # too large for a record, which every plan reads
            write_json(store.trace(name), trace)
        described = {"kind": task.kind, "settings": task.settings, "smoke": task.smoke, "seed": task.seed}
        described["cards"] = [{"name": card.gpu.name, "uuid": card.identifier} for card in cards]
        record = {"format": RECORD_FORMAT, **facts, **described, **timing, **vars(outcome), **surroundings}
        write_json(store.record(name), record)
        announce(store, {"record": name, "status": outcome.status, "seconds": timing["duration_seconds"]})


def _given(outcome: Outcome, *_: object) -> Outcome:
    return outcome


def _watched(task: Task, cards: list[Card], store: Store, run: Callable[..., Outcome]) -> Outcome:
    is_off = placeholders.environment(task.settings).get(_TELEMETRY_SWITCH, "").lower() in ("off", "0", "false")
    recorder = None if is_off else Recorder(cards)
    outcome = _trial(task, store, partial(run, recorder=recorder))
    if recorder and recorder.totals:
        if outcome.status == "ok":
            add_figures(recorder, task.kind, outcome)
        add_disturbances(recorder, task, outcome)
    return outcome


def _trial(task: Task, store: Store, run: Callable[..., Outcome]) -> Outcome:
    parts = [*([task] if task.data else []), *([origin.held_out(task)] if task.held_out else [])]
    found = [_converted(part, store) for part in parts]
    if obstacle := next((each for each in found if isinstance(each, Outcome)), None):
        return run(task, work=partial(_given, obstacle))
    task = replace(task, remote=task.remote and str(_conversion(task, store).observed["url"]))
    return run(task, work=partial(_on_data, [each for each in found if isinstance(each, Converted)]))


def _conversion(task: Task, store: Store) -> Outcome:
    return Outcome(**(read_cache(store.conversion_outcome(conversion_name(task))) or {}))


def _converted(task: Task, store: Store) -> Converted | Outcome:
    """A task's data, or why there is none."""
    if (conversion := _conversion(task, store)).status != "ok":
        return replace(conversion, reason=f"converting the dataset: {conversion.reason}")
    data = Converted.of(task)
    return data or Outcome("error", f"the converted data in {task.data} has gone; run again")


def _on_data(used: list[Converted], task: Task, launch: Launcher) -> Outcome:
    outcome = registry.kind(task.kind).run(task, launch)
    # A loader that skips what it cannot fetch looks `invalid`, which would never be retried.
    if task.remote and outcome.status in FAILED and (fault := remote.fault(task, used[0])):
        outcome = Outcome("error", fault)
    for data in used:  # what the data depends on, the trial depends on
        outcome.warnings += data.warnings
        outcome.unsteady += data.unsteady
        outcome.imports |= data.imports
    return outcome


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
