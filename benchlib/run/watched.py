"""One trial on this machine, with its cards, its data and the sampling beside it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchlib.components import registry
from benchlib.core import placeholders
from benchlib.core.tasks import FAILED, Launcher, Outcome, Task
from benchlib.devices.probe import Card
from benchlib.ml import origin
from benchlib.ml.contracts.converted import Converted
from benchlib.run import gpus
from benchlib.run.conversion import remote
from benchlib.run.telemetry.disturbances import add_disturbances
from benchlib.run.telemetry.figures import add_figures
from benchlib.run.telemetry.recorder import Recorder
from benchlib.store.files import read_cache
from benchlib.store.paths import Store, conversion_name

# Set to `off` under a spec's `env`, it lets a trial run with no sampling beside it.
TELEMETRY_SWITCH = "BENCHLIB_TELEMETRY"


def run_here(task: Task, store: Store, run: Callable[..., Outcome]) -> tuple[Outcome, list[dict[str, str]]]:
    """Also gives the cards that it had."""
    cards, obstacle = gpus.gpus_of(task)
    if obstacle := Outcome("error", task.broken) if task.broken else obstacle:
        outcome = run(task, work=partial(_given, obstacle))
    else:
        outcome = _watched(gpus.steered(task, cards), cards, store, run)
    return outcome, [{"name": card.name, "uuid": card.identifier} for card in cards]


def _given(outcome: Outcome, *_: object) -> Outcome:
    return outcome


def _watched(task: Task, cards: list[Card], store: Store, run: Callable[..., Outcome]) -> Outcome:
    is_off = placeholders.environment(task.settings).get(TELEMETRY_SWITCH, "").lower() in ("off", "0", "false")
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
    if obstacle := next((result for result in found if isinstance(result, Outcome)), None):
        return run(task, work=partial(_given, obstacle))
    task = replace(task, remote=task.remote and str(_conversion(task, store).observed["url"]))
    return run(task, work=partial(_on_data, [result for result in found if isinstance(result, Converted)]))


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
        outcome.used |= data.used
    return outcome
