"""A suite's round. Each side's benchmarks share a process, and the sides take turns at one benchmark after another."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

from benchlib.core.profiles import PROFILED
from benchlib.core.suites import BENCHMARK, BENCHMARKS, Part
from benchlib.core.tasks import Outcome
from benchlib.core.text import plain_text
from benchlib.core.turns import WHOLE_SINCE, TurnCommand, TurnRules, TurnStatus
from benchlib.measure.cores import current_core
from benchlib.run.turns import InterleavedRound, Measure, TrialHandle, note_whole, why_whole
from benchlib.store.paths import Store
from benchlib.store.records import Record, TrialOrder, announce
from benchlib.store.secrets import Secrets

# What the machine did beside a process, of which each benchmark gets its share.
_SHARED_OUT = ("other_cpu_seconds", "stolen_cpu_seconds")
_HASH_SEED, _LONGEST_REASON = "PYTHONHASHSEED", 400
_LONG_CALL_SECONDS = 5


class _SideHandle(TrialHandle):
    """To the conductor of one benchmark's turns, a process that has gone on to another has ended."""

    def __init__(self, servers: Collection[int]) -> None:
        super().__init__(servers)
        self.last: TurnStatus | None = None

    def _next_status(self) -> TurnStatus | None:
        before, self.last = self.last, super()._next_status()
        return self.last if self.last and (not before or before.part == self.last.part) else None


class _SuiteRound(InterleavedRound):
    def __init__(self, sides: Sequence[TrialOrder], measure: Measure, servers: Collection[int]) -> None:
        super().__init__(sides, measure, lambda _: TrialHandle(servers))
        self._sides = [_SideHandle(servers) for _ in sides]
        # Ten calls may be all that a benchmark gets in a round, and one turn for each side cancels no drift.
        self._rules = TurnRules(calls_in_turn=1)
        # By the benchmark's number: why it took no turns, and whether those that it took proved unsound.
        self.objections: dict[int, tuple[str, bool]] = {}

    def _start(self) -> list[TrialHandle]:
        """It sees all benchmarks through, and so leaves none ready."""
        for side, handle in zip(self._rivals, self._sides, strict=True):
            self.handles.append(handle)
            handle.start(partial(self._measure, side))
        while waiting := {handle: handle.last for handle in self._sides if handle.last}:
            number = min(status.part for status in waiting.values())
            ready: list[TrialHandle] = [handle for handle in waiting if waiting[handle].part == number]
            for handle in waiting:
                handle.status = waiting[handle]
            self.objection = max(status.objection for status in waiting.values() if status.part == number)
            if has_turns := len(ready) > 1 and not self.objection:
                self._conduct(ready)
            self.objections[number] = self.objection, has_turns
            command = TurnCommand.END if has_turns and not self.objection else TurnCommand.ALONE
            for alive in (handle for handle in ready if handle.status):
                alive.take_turn(command, TurnRules())
        for handle in self._sides:  # each benchmark says for itself how it was timed
            handle.turns = 0
        return []


def measure_suite(
    trials: Sequence[TrialOrder],
    measure: Measure,
    servers: Collection[int],
    store: Store,
    probe: Callable[[TrialOrder, Record], None],
) -> list[Record]:
    """Gives a record for each of the trials, in their order. `probe` sees each process's own record first."""
    by_side, core = defaultdict[str, list[TrialOrder]](list), current_core()
    for trial in trials:
        by_side[trial.task.side or trial.facts.name].append(trial)
    count = len({trial.task.number for trial in trials})
    sides = [_as_one(own, count, core) for own in by_side.values()]
    if trials[0].task.suite:
        announce(store, {"doing": f"round {trials[0].facts.repeat}: {count} benchmark{'s' * (count > 1)}"})
    interleaved = _SuiteRound(sides, measure, servers)
    why = why_whole(sides) or (None if len(trials) > count else "it has no rival in its round")
    wholes = [measure(side, None) for side in sides] if why else interleaved.run()
    records = {}
    for side, whole, own in zip(sides, wholes, by_side.values(), strict=True):
        probe(side, whole)
        secrets = Secrets.known(settings=side.task.settings)
        for trial in own:
            objection, had_turns = interleaved.objections.get(trial.task.number, ("", False))
            record = records[trial.facts.name] = note_whole(trial, _share(trial, whole, len(own)), why or objection)
            record.reason = secrets.masked(plain_text(record.reason))[:_LONGEST_REASON]
            if since := trial.task.earlier_observed.get(WHOLE_SINCE) or (had_turns and objection):
                record.observed[WHOLE_SINCE] = since
            if record.status != "ok":
                with suppress(FileExistsError):
                    store.log(record.name).symlink_to(store.log(whole.name).name)
    slowest = max(records.values(), key=lambda record: record.metrics.get("seconds_per_call", 0))
    if slowest.repeat == 1 and (seconds := slowest.metrics.get("seconds_per_call", 0)) > _LONG_CALL_SECONDS:
        name = slowest.settings[BENCHMARK]
        announce(store, {"doing": f"a call of {name} takes {seconds:.0f} s; -k or --bench can leave it out"})
    return [records[trial.facts.name] for trial in trials]


def _as_one(trials: list[TrialOrder], count: int, core: int) -> TrialOrder:
    tasks = sorted((trial.task for trial in trials), key=lambda task: task.number)
    parts = [Part(task.settings[BENCHMARK], task.number, task.earlier_metrics, task.earlier_observed) for task in tasks]
    # The order of a set or the collisions in a dict are then the same luck for all sides, and another in each round.
    luck = {} if _HASH_SEED in os.environ else {_HASH_SEED: str(tasks[0].seed)}
    task = replace(tasks[0], parts=list(map(asdict, parts)), parts_in_round=count, first_core=core)
    return replace(trials[0], task=replace(task, variables=task.variables | luck))


def _share(trial: TrialOrder, whole: Record, count: int) -> Record:
    """A benchmark's record, from that of its process."""
    name = trial.task.settings[BENCHMARK]
    own = Outcome(**whole.series[BENCHMARKS][name]) if whole.status == "ok" else Outcome(whole.status, whole.reason)
    beside = {metric: whole.metrics[metric] / count for metric in _SHARED_OUT if metric in whole.metrics}
    return replace(
        whole,
        **vars(trial.facts),
        settings=whole.settings | {BENCHMARK: name},
        status=own.status,
        reason=own.reason,
        metrics=own.metrics | beside if own.status == "ok" else {},
        unmeasured={},
        series={PROFILED: whole.series[PROFILED]} if PROFILED in whole.series else {},
        checks=own.checks,
        warnings=list(whole.warnings),
        caveats=[*whole.caveats, *own.caveats],
        observed=whole.observed | own.observed,
        shared_read=[],
        duration_seconds=whole.duration_seconds / count,
    )
