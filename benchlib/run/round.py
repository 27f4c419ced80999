"""The round job: the trials of its rounds, each leaving a record."""

import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from importlib import metadata
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from benchlib.components import registry
from benchlib.components.used import in_words
from benchlib.core.fingerprints import FRESH, INPUTS
from benchlib.core.settings import digest
from benchlib.core.suites import ABSENT, BENCHMARK, VERSION
from benchlib.core.tasks import Outcome, Task
from benchlib.core.turns import TIMING, WHOLE
from benchlib.devices import machine
from benchlib.run import neighbours
from benchlib.run.nodes import run_on_nodes
from benchlib.run.processes import leftovers
from benchlib.run.processes.caches import note_derived, stale_binary
from benchlib.run.processes.launcher import execute
from benchlib.run.processes.servers import Servers
from benchlib.run.suites import measure_suite
from benchlib.run.trial import TELEMETRY_SWITCH, gpus_of, held, run_here
from benchlib.run.turns import Measure, TrialHandle, measure_in_turns, note_whole, why_whole
from benchlib.store.files import Hashes, write_json
from benchlib.store.paths import Store
from benchlib.store.records import Record, TrialOrder, announce, write_record
from benchlib.store.secrets import Secrets

_MOST_RESTARTS = 2
# Each may hold a copy of a model.
_MOST_KEPT = 24
_WIDE_GAP = 1.5
# A warm-up that took more of a trial's `min_seconds` had waited out a slow start.
USUAL_WARM_UP_SHARE = 0.4
_PAUSE_REMEDY = f"if it stops its own processes on purpose, set env.{TELEMETRY_SWITCH} to off"


def run_rounds(batches: Iterable[list[TrialOrder]], store: Store) -> None:
    """Each batch is asked for once the records of the one before are written."""
    surroundings = {"machine": machine.describe(), "benchlib": metadata.version("benchlib")}
    with closing(Servers()) as servers, ExitStack() as cleanup:
        run = partial(execute, hashes=Hashes(store.hashes), servers=servers)
        measure, ledger = partial(_measure, store, run, surroundings), _Ledger(store, cleanup)
        for number, trials in enumerate(batches):
            may_go_on = number > 0  # one more server, beside the last round's, costs little
            repeats = [list(repeat) for _, repeat in groupby(trials, lambda trial: trial.facts.repeat)]
            for done, repeat in enumerate(repeats):
                servers.renew(
                    (trial.task for trial in repeat if not _is_spread(trial.task)), len(repeats) - done + may_go_on
                )
                together = defaultdict(list)
                for trial in repeat:
                    together[trial.task.suite or (trial.facts.round, trial.facts.attempt)].append(trial)
                for rivals in together.values():
                    _run_rivals(ledger.informed(rivals), ledger, measure, servers)


class _Ledger:
    """It writes the job's records, and remembers what later trials need not do again."""

    def __init__(self, store: Store, cleanup: ExitStack) -> None:
        self.store, self._cleanup, self._charged_until = store, cleanup, time.perf_counter()
        self._last: dict[str, Record] = {}
        # The folder that was used longest ago comes first.
        self._kept: list[Path] = []

    @cached_property
    def _scratch(self) -> Path:
        return self._cleanup.enter_context(leftovers.scratch()).folder.resolve()

    def _kept_folder(self, trial: TrialOrder) -> str:
        folder = self._scratch / digest(trial.facts.identity)
        self._kept = [*(other for other in self._kept if other != folder), folder]
        if self._kept[_MOST_KEPT:]:
            shutil.rmtree(self._kept.pop(0), ignore_errors=True)
        return str(folder)

    def informed(self, rivals: list[TrialOrder]) -> list[TrialOrder]:
        """A first round does everything, so that each spec's own records say what was checked."""
        lasts = [self._last.get(digest(trial.facts.identity)) if trial.facts.repeat > 1 else None for trial in rivals]
        may_be_short = all(lasts) and _allow_short_round(list(filter(None, lasts)))
        informed = []
        for trial, last in zip(rivals, lasts, strict=True):
            task = replace(trial.task, fresh_inputs=_any_fresh(filter(None, lasts)))
            if may_be_short and trial.short_seconds is not None:
                task.settings = task.settings | {"min_seconds": trial.short_seconds}
            if last and last.status == "ok" and not trial.is_thorough:
                task.earlier_metrics, task.earlier_observed = last.metrics, last.observed
            if registry.kind(task.kind).keeps_files and not trial.is_thorough:
                task.kept = self._kept_folder(trial)
            informed.append(replace(trial, task=task))
        return informed

    def charge(self, records: list[Record]) -> None:
        """All of the job's time goes to its trials."""
        before, self._charged_until = self._charged_until, time.perf_counter()
        between = self._charged_until - before - sum(record.duration_seconds for record in records)
        for record in records:
            record.charged_seconds = record.duration_seconds + max(between, 0) / len(records)

    def inherit(self, task: Task, record: Record) -> None:
        """A trial that took over kept files rests on all that their maker read, as that was then."""
        # A profiled trial is vetted by another job's record, and makes its files itself.
        if task.kept and task.is_vetted and (last := self._last.get(digest(record.identity))):
            before, now = last.imports | last.used, record.imports | record.used
            inputs = before.keys() - {*last.written, *record.written}
            edited = sorted(name for name in inputs if now.get(name, before[name]) != before[name])
            named = (in_words(name) if name in last.used else name for name in edited)
            record.unsteady = list(dict.fromkeys([*record.unsteady, *last.unsteady, *named]))
            record.imports = last.imports | record.imports

    def write(self, record: Record, earlier_pauses: list[str]) -> None:
        if record.paused_seconds and record.status == "ok":
            record.status, record.metrics = "error", {}
            record.reason = f"it {_pause(record)}, and {_MOST_RESTARTS} times before; {_PAUSE_REMEDY}"
        elif record.paused_seconds:
            record.reason += f"; it {_pause(record)}"
        else:
            record.warnings += earlier_pauses
        write_record(self.store, record)
        self._last[digest(record.identity)] = record
        event = {"record": record.name, "status": record.status, "seconds": record.duration_seconds}
        announce(self.store, event | {"is_one_of_many": VERSION in record.observed or record.reason == ABSENT})


def _allow_short_round(lasts: list[Record]) -> bool:
    """A short round is noisy, which would hold up a close verdict. And a slow start could fill it."""
    if not all({"seconds_per_call", "warmup_seconds"} <= record.metrics.keys() for record in lasts):
        return False
    times = sorted(record.metrics["seconds_per_call"] for record in lasts)
    warm_ups = (record.metrics["warmup_seconds"] / (record.settings["min_seconds"] or 1) for record in lasts)
    return all(slow > _WIDE_GAP * quick for quick, slow in pairwise(times)) and max(warm_ups) < USUAL_WARM_UP_SHARE


def _run_rivals(rivals: list[TrialOrder], ledger: _Ledger, measure: Measure, servers: Servers) -> None:
    """After a pause the round starts again, since its trials no longer share the machine's state."""
    waiting, pauses, why = list(rivals), defaultdict[str, list[str]](list), why_whole(rivals)
    valid, store, task = list[TrialOrder](), ledger.store, rivals[0].task
    are_benchmarks = registry.kind(task.kind).is_suite and task.settings[BENCHMARK]
    while waiting:
        together, waiting = (waiting[:1], waiting[1:]) if why and not are_benchmarks else (waiting, [])
        had_neighbour = neighbours.watch(store)
        with held([card for trial in together for card in gpus_of(trial.task)[0]], store):
            if are_benchmarks:
                records = measure_suite(
                    together, measure, servers.pids, store, partial(_probe_shared_files, store=store)
                )
            elif why:
                records = [note_whole(together[0], measure(together[0], None), why)]
            else:
                records = measure_in_turns(together, measure, servers.pids)
        for record in records if had_neighbour() else ():
            record.warnings = [*record.warnings, neighbours.SHARED_NODE]
        ledger.charge(records)
        if _lacked_fresh_inputs(rivals, records):
            for trial in valid:
                store.record(trial.facts.name).unlink()
            rivals = [replace(trial, task=replace(trial.task, fresh_inputs=True)) for trial in rivals]
            waiting, valid = list(rivals), []
            continue
        paused = [record for record in records if record.paused_seconds and record.status == "ok"]
        if restarts := [record for record in paused if len(pauses[record.name]) < _MOST_RESTARTS]:
            for restart in restarts:
                pauses[restart.name].append(
                    f"{_pause(restart)} in round {restart.repeat}, so that round was measured again"
                )
            for trial in valid:  # a trial that failed keeps its record
                store.record(trial.facts.name).unlink()
            again = [trial for trial, record in zip(together, records, strict=True) if record.status == "ok"]
            waiting, valid = [*valid, *again, *waiting], []
        for trial, record in zip(together, records, strict=True):
            if not (restarts and record.status == "ok"):
                _probe_shared_files(trial, record, store)
                ledger.inherit(trial.task, record)
                ledger.write(record, pauses[record.name])
                valid += [trial] if record.status == "ok" else []


def _any_fresh(records: Iterable[Record]) -> bool:
    return any(record.status == "ok" and record.observed.get(INPUTS) == FRESH for record in records)


def _lacked_fresh_inputs(rivals: list[TrialOrder], records: list[Record]) -> bool:
    """One of them turned out to need new inputs for each call, so the round begins again with those for all."""
    are_alike = len(records) == len(rivals) and all(_any_fresh([record]) for record in records)
    return _any_fresh(records) and not (are_alike or rivals[0].task.fresh_inputs)


def _probe_shared_files(trial: TrialOrder, record: Record, store: Store) -> None:
    def probe(task: Task) -> Outcome:
        if _is_spread(task):
            return run_on_nodes(task, record.name, store, store.job_log("probe", record.name))[0]
        run = partial(execute, log=store.job_log("probe", record.name), hashes=Hashes(store.hashes))
        return run_here(task, store, run)[0]

    if record.status == "ok" and (fault := stale_binary(trial.task, record)):
        record.status, record.reason, record.metrics = "error", fault, {}
    elif record.status == "ok" and record.shared_read:
        announce(store, {"doing": f"checking whether {record.shared_read[0]} is a cache"})
        with held(gpus_of(trial.task)[0], store):
            note_derived(trial.task, record, probe, Hashes(store.hashes))


def _pause(record: Record) -> str:
    return f"was paused or suspended for {record.paused_seconds:.1f} s"


def _measure(
    store: Store,
    run: Callable[..., Outcome],
    surroundings: dict[str, Any],
    trial: TrialOrder,
    handle: TrialHandle | None,
) -> Record:
    task, name, clock = replace(trial.task), trial.facts.name, handle.tree.clock if handle else time.perf_counter
    # Rivals without checkouts also share a cache that one of them makes in the first round.
    task.notes_shared_reads = bool(task.copies) and trial.facts.repeat == (1 if task.checkout else 2)
    announce(store, {"record": name})
    started, began = _now(), clock()
    if _is_spread(task):
        outcome, cards, machines = run_on_nodes(task, name, store, store.log(name))
        surroundings = surroundings | {"machine": machines or surroundings["machine"]}
    else:
        outcome, cards = run_here(task, store, partial(run, log=store.log(name), handle=handle))
    timing: dict[str, Any] = {"started": started, "finished": _now(), "duration_seconds": clock() - began}
    outcome.observed |= {TIMING: WHOLE, **task.commit}
    if trace := outcome.series.pop("trace", None):  # too large for a record, which every plan reads
        write_json(store.trace(name), trace)
    settings = Secrets.known(settings=task.settings).labelled(task.settings)
    described: dict[str, Any] = {"kind": task.kind, "settings": settings, "smoke": task.smoke, "seed": task.seed}
    return Record(**vars(trial.facts), **vars(outcome), **described, **timing, **surroundings, cards=cards)


def _is_spread(task: Task) -> bool:
    return task.nodes > 1 and not (task.unsupported or task.broken)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
