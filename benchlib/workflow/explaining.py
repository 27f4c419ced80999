"""Explaining a finished run: what to profile, and the job that does it. It needs no scheduler, as a race needs none."""

import json
import math
import shutil
import signal
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from benchlib.components.plugins import import_root
from benchlib.core.contracts import DYNAMO
from benchlib.core.profiles import PROFILED, PROFILER, Frame, Profile, Profiler
from benchlib.core.settings import digest
from benchlib.core.stats import Estimate
from benchlib.core.tasks import Task
from benchlib.core.turns import CORE_WAIT, IN_TURNS, TIMING
from benchlib.plan.agenda import Agenda
from benchlib.plan.model import Entry
from benchlib.plan.planner import plan_agenda
from benchlib.report.causes import CAUSE_COLUMNS, cause_rows
from benchlib.report.findings import Findings, Result
from benchlib.results.csv_files import write_csv
from benchlib.run import profiles
from benchlib.run.round import USUAL_WARM_UP_SHARE, run_rounds
from benchlib.run.trial import TELEMETRY_SWITCH
from benchlib.spec.model import Spec
from benchlib.store.explanations import Explanation, Explanations
from benchlib.store.files import encoded
from benchlib.store.ownership import write_output
from benchlib.store.paths import Store
from benchlib.store.records import Facts, Record, TrialOrder, read_record, read_series
from benchlib.store.typed import write_typed

# For each comparison, and the most that a gate which has tripped spends on all of them.
USUAL_SECONDS, GATE_SECONDS = 10, 60
_MOST_PROFILED = 3
# With fewer rounds the intervals are very wide. A gate's time may end them at the lower number.
_LEAST_ROUNDS, _FEWEST_USABLE, _MOST_ROUNDS = 6, 3, 200
# Up to so many, a further round still narrows the intervals by much, and is worth half as much time again.
_WANTED_ROUNDS, _OVERTIME = 9, 1.5
# A trial's profiled work. Sampling goes on for longer where each round must first import torch.
_TRIAL_SECONDS, _SECONDS_AFTER_TORCH, _MOST_EPOCHS = 0.3, 1.2, 20
# A spec's first two rounds look for shared caches, which these need not do again.
_FIRST_REPEAT = 3


@dataclass
class Case:
    """One explanation to come. The baseline's trial comes first, and there are none if it has an obstacle."""

    explanation: Explanation
    tasks: list[Task] = field(default_factory=list)
    # What a round took without the profiler.
    round_seconds: float = 0
    clock: tuple[str, int] | None = None


@dataclass
class ExplainOrder:
    spec: str
    cases: list[Case]
    left_out: int


@dataclass
class ExplainJob:
    orders: list[ExplainOrder]
    seconds: float
    # For all of them together.
    most_seconds: float | None


def explain_order(spec: Spec, agenda: Agenda, store: Store, is_asked: bool) -> ExplainOrder | None:
    """Unasked, only a slowdown that has tripped a gate is explained, and only once."""
    findings = Findings(store, spec.name)
    chosen = _subjects(findings)
    if not is_asked:
        fail_if = findings.comparison.fail_if if findings.comparison else []
        slower = (sides for sides in chosen if sides[-1].verdict == "slower" and "slower" in fail_if)
        chosen = [sides for sides in slower if _clock(findings, sides[-1])]
        is_new = not any(found.rounds for found in findings.explanations.found)
        if not (findings.manifest.gate and chosen and is_new) or _obstacle(spec, findings):
            return None
    entries = [] if (obstacle := _obstacle(spec, findings)) else _entries(spec, agenda, findings, store)
    cases = [_case(sides, findings, entries, store, obstacle) for sides in chosen[:_MOST_PROFILED]]
    return ExplainOrder(spec.name, cases, len(chosen[_MOST_PROFILED:]))


def _entries(spec: Spec, agenda: Agenda, findings: Findings, store: Store) -> list[Entry]:
    """A plan in which the run's records stand arrives at the same configurations."""
    cells: list[Any] = [*findings.manifest.configurations, *findings.manifest.earlier]
    plan = plan_agenda(replace(agenda, specs=[spec]), store, {name for cell in cells for name in cell.records})
    return [*plan.by_spec[spec.name].planned, *plan.by_spec[spec.name].grid]


def _clock(findings: Findings, result: Result) -> tuple[str, int] | None:
    """Where the headline is the time of the profiled work or its inverse, its name and the power that gives a time."""
    # A suite's `value` is a time for some of its benchmarks only.
    copies = (name for name in findings.traits.timed if _is_headline(findings, result, name))
    return (name, 1 if findings.better == "lower" else -1) if (name := next(copies, None)) else None


def _is_headline(findings: Findings, result: Result, metric: str) -> bool:
    """A program that prints `seconds` itself may have timed only a part of its work."""
    if result.metric("wall_seconds"):
        return False
    return metric == findings.metric or (bool(result.row.value) and result.typical(metric) == result.value)


def _obstacle(spec: Spec, findings: Findings) -> str:
    if not findings.traits.profiler:
        return f"`kind: {spec.kind}` has no profiler"
    if spec.smoke or spec.commit_range:
        return "a smoke run or a range of commits is not profiled"
    if findings.manifest.on_cluster:
        return "profiles are taken only on this machine; run it on a node without --profile"
    if findings.traits.profiler != Profiler.OPERATORS and not profiles.py_spy():
        return "py-spy is missing; run `pip install py-spy`"
    return ""


def _subjects(findings: Findings) -> list[list[Result]]:
    """The clear differences, the greatest slowdown first; without any, all comparisons, or else all configurations."""
    if not findings.comparison:
        return [[result] for result in findings.results if result.row.value]
    rivals = [rival for rival in findings.compared if rival.verdict in ("slower", "faster")] or findings.compared
    rivals.sort(key=lambda rival: (rival.verdict != "slower", -abs(math.log((rival.row.ratio or [1])[0] or 1))))
    return [[findings.baselines[rival.group_name], rival] for rival in rivals]


def _case(
    sides: list[Result],
    findings: Findings,
    planned: list[Entry],
    store: Store,
    obstacle: str,
) -> Case:
    explanation = Explanation(sides[-1].key, sides[0].key if sides[1:] else None, obstacle=obstacle)
    if (clock := _clock(findings, sides[-1])) and sides[1:] and (ratio := sides[-1].row.ratio):
        ends = sorted(end ** clock[1] for end in ratio[1:] if end)
        explanation.ratio = Estimate(ratio.value ** clock[1], *ends)
    if obstacle:
        return Case(explanation)
    entries = [next((entry for entry in planned if _is_entry_of(side, entry)), None) for side in sides]
    valid = [[record for name in side.records if (record := _valid(store, name))] for side in sides]
    if not (all(entries) and all(valid) and findings.traits.profiler):
        explanation.obstacle = "its files have changed since it was measured"
        return Case(explanation)
    records, profiler = [trials[-1] for trials in valid], findings.traits.profiler
    usual = [entry.identity.task for entry in entries if entry]
    # The same for both, since a rival that went on alone would meet another state of the machine than its baseline.
    seconds = max(*(_trial_seconds(task, profiler) for task in usual), *map(_seconds_for_slow_start, valid))
    tasks = [_profiled(task, last, seconds, profiler, store) for task, last in zip(usual, records, strict=True)]
    # A user's loader may not bear another pass, but one with workers does.
    if all("first_epoch_seconds" in last.metrics and last.observed.get("workers") for last in records):
        epochs = min(round(_SECONDS_AFTER_TORCH / records[0].metrics["first_epoch_seconds"]), _MOST_EPOCHS)
        for task in tasks:
            task.settings["epochs"] = max(task.settings["epochs"], epochs)
    # py-spy cannot tell a frozen thread from one that works, so only rivals on one thread take turns under it.
    is_serial = profiler == Profiler.STACKS and all(CORE_WAIT in last.observed for last in records)
    if not (is_serial or profiler == Profiler.OPERATORS):
        tasks = [replace(task, why_whole="it is profiled", asks_for_turns=False) for task in tasks]
    return Case(explanation, tasks, sum(side.seconds for side in sides), clock)


def _is_entry_of(result: Result, entry: Entry) -> bool:
    return entry.identity.key == result.key or entry.configuration.labels == result.labels | result.choice


def _valid(store: Store, name: str) -> Record | None:
    return record if (record := read_record(store, name)) and record.status == "ok" else None


def _trial_seconds(task: Task, profiler: str) -> float:
    return _SECONDS_AFTER_TORCH if profiler == Profiler.STACKS and "torch" in task.preload else _TRIAL_SECONDS


def _seconds_for_slow_start(trials: list[Record]) -> float:
    # The shortest, since a slow start shows in every trial, and the machine's drift prolongs only some.
    warm_up: float = min(trial.metrics.get("warmup_seconds", 0) for trial in trials)
    is_slow_start = warm_up > USUAL_WARM_UP_SHARE * (trials[-1].settings.get("min_seconds") or 0)
    return min(4 * warm_up, 5) if is_slow_start else 0


def _profiled(task: Task, last: Record, seconds: float, profiler: Profiler, store: Store) -> Task:
    settings, variables = task.settings | {f"env.{TELEMETRY_SWITCH}": "off"}, profiles.variables(profiler)
    if "min_seconds" in settings:
        settings["min_seconds"] = seconds
    if profiler == Profiler.OPERATORS:  # compiling is off the clock, so a later round may reuse it
        variables["TORCHINDUCTOR_CACHE_DIR"] = str(_Aside(store.root).trials.absolute() / "compiled")
        if "torch" in task.preload and DYNAMO not in task.preload:  # or the profiler imports it in every trial
            task = replace(task, preload=[*task.preload, DYNAMO])
    known: dict[str, Any] = {"earlier_metrics": last.metrics, "earlier_observed": last.observed}
    return replace(task, settings=settings, variables=task.variables | variables, **known)


class _Aside(Store):
    """Profiled trials leave their records where no plan looks."""

    @property
    def trials(self) -> Path:
        return self.scratch / "explain" / "trials"


class _OutOfTime(BaseException):
    """Like a signal's exception, it passes through the code that ends a trial's processes."""


def _time_is_up(*_: object) -> NoReturn:
    raise _OutOfTime


def explain(job: ExplainJob, store: Store) -> None:
    signal.signal(signal.SIGALRM, _time_is_up)
    deadline = time.perf_counter() + (job.most_seconds or math.inf)
    for order in job.orders:
        stacks: dict[str, list[Profile]] = {}
        for case in (case for case in order.cases if case.tasks):
            rounds = _profile(case, order.spec, job.seconds, deadline, _Aside(store.root))
            if len(rounds) >= _FEWEST_USABLE:
                stacks |= _analyse(case, rounds)
        made, stamp = [case.explanation for case in order.cases], store.table_stamp(order.spec).read_text()
        write_typed(store.explanations(order.spec), Explanations(made, order.left_out, stamp))
        findings = Findings(store, order.spec)
        rows = list(cause_rows(findings))
        write_csv(store.csv_file(order.spec, "causes"), list(dict.fromkeys([*CAUSE_COLUMNS, *findings.axes])), rows)
        store.stacks(order.spec).unlink(missing_ok=True)
        if named := {findings.by_key[key].name: found for key, found in stacks.items()}:
            write_output(store.stacks(order.spec), encoded(json.dumps(_speedscope(order.spec, named))))
    shutil.rmtree(_Aside(store.root).trials / "compiled", ignore_errors=True)


def _profile(case: Case, spec: str, seconds: float, deadline: float, store: Store) -> list[list[Record]]:
    """How many rounds there are depends on their time alone, so that an ordinary t interval holds."""
    rounds: list[list[Record]] = []
    started = time.perf_counter()
    # Longer trials get as much more time, or they would never reach the rounds that outvote a stall.
    overtime = _OVERTIME * _trial_seconds(case.tasks[0], case.tasks[0].variables[PROFILER]) / _TRIAL_SECONDS

    def batches() -> Iterator[list[TrialOrder]]:
        pace = case.round_seconds
        while len(rounds) < _MOST_ROUNDS:
            now = time.perf_counter()
            allowed = seconds * (overtime if len(rounds) < _WANTED_ROUNDS else 1)
            is_enough = len(rounds) >= _LEAST_ROUNDS and now + pace > started + allowed
            if is_enough or now + pace * max(_FEWEST_USABLE - len(rounds), 1) > deadline:
                return
            trials = _round(case, spec, _FIRST_REPEAT + len(rounds))
            yield trials if len(rounds) % 2 else trials[::-1]
            records = [_with_profile(store, trial.facts.name) for trial in trials]
            if fault := next(filter(None, map(_fault, records)), ""):
                case.explanation.obstacle = fault
                return
            rounds.append(records)
            pace = time.perf_counter() - now

    if (left := deadline - started) > 0:
        with suppress(_OutOfTime):
            signal.setitimer(signal.ITIMER_REAL, left if left < math.inf else 0)
            run_rounds(batches(), store)
            signal.setitimer(signal.ITIMER_REAL, 0)
    if len(rounds) < _FEWEST_USABLE and not case.explanation.obstacle:
        case.explanation.obstacle = "its trials take longer than a gate spends on this; add --explain"
    return rounds


def _round(case: Case, spec: str, repeat: int) -> list[TrialOrder]:
    key, trials = digest([spec, case.explanation.configuration, repeat]), []
    seed = int(digest([case.tasks[0].settings["seed"], repeat, PROFILED])[:7], 16)
    for side, task in enumerate(case.tasks):
        identity = {"explains": case.explanation.configuration, "side": side}
        place: dict[str, Any] = {"round": key, "repeat": repeat, "position": side + 1}
        facts = Facts(trial=digest([key, side]), attempt=1, versions={}, identity=identity, **place)
        trials.append(TrialOrder(replace(task, seed=seed), facts))
    return trials


def _with_profile(store: Store, name: str) -> Record:
    record = read_record(store, name)
    assert record
    if record.status == "ok":
        record.series[PROFILED] = msgspec.convert(read_series(store, record)[PROFILED], Profile)
    else:
        record.reason += f"; its log is {store.log(name)}"
    return record


def _fault(record: Record) -> str:
    if record.status != "ok":
        return f"a profiled trial ended as `{record.status}`: {record.reason}"
    profile: Profile = record.series[PROFILED]
    return "" if profile.stacks or profile.processes else profile.obstacle


def _analyse(case: Case, rounds: list[list[Record]]) -> dict[str, list[Profile]]:
    """Gives each configuration's profiles."""
    from benchlib.results.causes import Rounds, find_causes
    from benchlib.results.functions import Side

    def seconds(record: Record) -> float:
        own, clock = record.series[PROFILED].seconds, case.clock
        return float(own or (record.metrics[clock[0]] ** clock[1] if clock else record.duration_seconds))

    explanation, sides = case.explanation, []
    for task, records in zip(case.tasks, zip(*rounds, strict=True), strict=True):
        roots = [task.checkout, import_root(task.settings, task.folder), task.folder, Path.cwd()]
        paths = [str(form) for root in filter(None, roots) for form in (Path(root).absolute(), Path(root).resolve())]
        sides.append(Side([record.series[PROFILED] for record in records], paths))
    ratios = [seconds(records[1]) / seconds(records[0]) for records in rounds if records[1:]]
    is_whole = any(record.observed.get(TIMING) != IN_TURNS for records in rounds for record in records)
    # torch's profiler slows some operators far more than others, so its shares do not fit the unprofiled ratio.
    may_borrow = is_whole and case.tasks[0].variables[PROFILER] != Profiler.OPERATORS
    find_causes(Rounds(sides, ratios, may_borrow), explanation)
    forbidden = (profile.obstacle for side in sides for profile in side.profiles if "forbids" in profile.obstacle)
    explanation.obstacle = explanation.obstacle or next(forbidden, "")
    keys = filter(None, [explanation.baseline, explanation.configuration])
    return {key: side.profiles for key, side in zip(keys, sides, strict=True)}


def _speedscope(spec: str, named: dict[str, list[Profile]]) -> dict[str, Any]:
    """A profile for each configuration, in percent of its time: https://www.speedscope.app/file-format-schema.json."""
    places: dict[Frame, int] = {}
    written = []
    for name, found in named.items():
        weights = defaultdict[tuple[int, ...], float](float)
        for stack, share in (entry for profile in found for entry in profile.stacks or profile.processes):
            # speedscope would draw each line of a function as a box of its own.
            weights[tuple(places.setdefault(frame._replace(line=0), len(places)) for frame in stack)] += share
        percents = [100 * weight / len(found) for weight in weights.values()]
        extent = {"type": "sampled", "name": name, "unit": "none", "startValue": 0, "endValue": sum(percents)}
        written.append(extent | {"samples": list(weights), "weights": percents})
    frames = [{"name": frame.name} | ({"file": frame.file} if frame.file else {}) for frame in places]
    header = {"$schema": "https://www.speedscope.app/file-format-schema.json", "name": spec, "exporter": "benchlib"}
    return header | {"shared": {"frames": frames}, "profiles": written}
