"""Turning a plan into orders that Snakemake's jobs carry out."""

import math
import os
import pickle
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import benchlib
from benchlib.components import registry
from benchlib.core.settings import ROUNDS, caption, digest, without
from benchlib.core.tasks import Conversion
from benchlib.plan.agenda import Agenda
from benchlib.plan.cache import INTERRUPTED
from benchlib.plan.changed_files import moved_baseline
from benchlib.plan.checkouts import Checkouts, checkout_prefix
from benchlib.plan.model import Plan, Round, SpecPlan, table_order
from benchlib.plan.planner import plan_agenda
from benchlib.run.checkout import make_ready, remove_outdated
from benchlib.run.conversion import remove_abandoned_drafts
from benchlib.run.processes.leftovers import sweep_abandoned
from benchlib.spec.model import SECONDS, Spec, long_round_seconds
from benchlib.store.files import hash_file, mark_as_output, remove_drafts, write_text
from benchlib.store.inputs import walk
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store, conversion_name
from benchlib.store.records import Facts, TrialOrder, announce
from benchlib.store.typed import read_order, read_sealed, write_order, write_sealed, write_typed
from benchlib.workflow.graph import Graph, RoundJob, TableJob, of_conversion, of_round


def round_order(round_: Round) -> list[TrialOrder]:
    order = []
    for position, (entry, trial) in enumerate(round_.trials, 1):
        identity = entry.identity
        # The same seed for all of a round, so that rivals see the same luck; another for each round.
        seed = int(digest([identity.task.settings["seed"], trial.repeat, *filter(None, [entry.stage])])[:7], 16)
        facts = Facts(
            trial=trial.key,
            attempt=trial.attempt,
            round=round_.key,
            repeat=trial.repeat,
            position=position,
            job=round_.name,
            interrupted=trial.reason == INTERRUPTED,
            is_extension=bool(entry.spec.more_seconds),
            versions=identity.parts["libraries"],
            identity=identity.parts,
        )
        spec, task, short_seconds = entry.spec, replace(identity.task, seed=seed), None
        if spec.has_short_rounds:
            short_seconds = task.settings["min_seconds"]
            task.settings = task.settings | {"min_seconds": long_round_seconds(short_seconds, trial.repeat)}
        is_thorough = bool(spec.comparison and spec.comparison.watch and registry.kind(spec.kind).trial)
        order.append(TrialOrder(task, facts, is_thorough, short_seconds))
    return order


def _whole_table_order(spec_plan: SpecPlan) -> TableOrder:
    order, spec = table_order(spec_plan), spec_plan.spec
    for described, entry in zip(order.configurations, spec_plan.entries, strict=True):
        described.warnings = moved_baseline(entry, spec_plan.entries)
    # An interval shrinks with the root of the time, so less than twice as much again would hardly show.
    spent = sum(trial.record.charged_seconds for entry in spec_plan.entries for trial in entry.trials if trial.record)
    carry_on = spec.carry_on.replace(SECONDS, str(60 * max(math.ceil(spent / 30), 1)), 1)
    return replace(order, code=code_of("results", "core", f"kinds/{spec.kind.replace('-', '_')}"), carry_on=carry_on)


def code_of(*packages: str) -> list[str]:
    root = Path(benchlib.__file__).parent
    return [hash_file(path) for package in packages for path in walk(root / package)]


def job_graph(plan: Plan, store: Store) -> Graph:
    graph = _rounds_and_tables(plan)
    imported = store.entries_csv.is_file() and hash_file(store.entries_csv)
    tables = [[name, table.digest] for name, table in graph.tables.items()]
    report = digest([tables, imported, code_of("report")])
    return replace(
        graph, report=report, is_local=not plan.agenda.targets, conversions_ask=of_conversion(plan.conversion_node)
    )


def _rounds_and_tables(plan: Plan, stage: int = 0) -> Graph:
    jobs = {conversion_name(conversion.writing): _convert_job(stage, conversion) for conversion in plan.conversions}
    rounds: dict[str, RoundJob] = {}
    round_of: dict[str, str] = {}
    for place, (name, members) in enumerate(plan.jobs.items()):
        trials = [trial for round_ in members for trial in round_.trials]
        round_of |= {trial.name: name for _, trial in trials}
        needed = {conversion_name(one.writing) for entry, _ in trials for one in entry.identity.conversions}
        asks = of_round([entry.identity.task for entry, _ in trials], members[0].node)
        rounds[name] = RoundJob(sorted({jobs[conversion] for conversion in needed & jobs.keys()}), place, asks)
    tables = {}
    for name, spec_plan in plan.by_spec.items():
        after = sorted({round_of[trial.name] for entry in spec_plan.planned for trial in entry.pending})
        made_from = "waiting" if spec_plan.is_waiting else _whole_table_order(spec_plan).stamp([])
        tables[name] = TableJob(after, spec_plan.is_waiting, made_from)
    return Graph(rounds, tables, sorted(set(jobs.values())))


def write_orders(plan: Plan, store: Store) -> Graph:
    """The caller holds the lock."""
    _clear_up(plan, store)
    for folder in (store.results, store.report.parent):
        mark_as_output(folder)
    plan.hashes.save()
    graph = job_graph(plan, store)
    _write_stage(plan, store)
    for name, spec_plan in plan.by_spec.items():
        records = [trial.record for entry in spec_plan.planned for trial in entry.trials if trial.record]
        # Snakemake would not make a deleted table again while the report is up to date.
        is_due = graph.tables[name].after or spec_plan.is_waiting or not store.has_tables(name)
        stamp = None if is_due else _whole_table_order(spec_plan).stamp(records)
        if _expire(store.table_stamp(name), stamp):
            store.report_stamp.unlink(missing_ok=True)
    _expire(store.report_stamp, graph.report)
    write_typed(store.graph, graph)
    write_text(store.progress, "")
    return graph


def further_rounds(store: Store) -> Iterator[list[TrialOrder]]:
    """For a round job on this machine, which goes on by itself for as long as nothing but rounds is due."""
    number = 1 + len(list(store.stage_graph(0).parent.glob("*.json")))
    if not store.waiting(number).exists():
        return
    everything: Agenda = pickle.loads(read_sealed(store.waiting(number)))
    agenda, settled = everything, _ordered_records(store)
    while agenda.specs:
        plan = plan_agenda(agenda, store, settled)
        if plan.checkouts or _unconverted(plan, store):
            break
        _write_orders_of(replace(plan, conversions=[]), store)
        trials = [trial for round_ in plan.rounds for trial in round_order(round_)]
        settled |= {trial.facts.name for trial in trials}
        _announce(plan, store)
        yield trials
        agenda = replace(agenda, specs=_waiting(plan))
    write_sealed(store.waiting(number), pickle.dumps(everything))  # with the identities that it has worked out


def stage_next(number: int, store: Store) -> None:
    """Plan the waiting specs further, as they were when the run began."""
    agenda: Agenda = pickle.loads(read_sealed(store.waiting(number)))
    settled = _ordered_records(store)
    # Nothing is timed between two stages, so this is where revisions are checked out and built.
    while (plan := plan_agenda(agenda, store, settled)).checkouts:
        agenda.prepared |= {checkout.root: make_ready(checkout, store) for checkout in plan.checkouts}
    plan.hashes.save()
    plan = replace(plan, conversions=_unconverted(plan, store))
    _write_stage(plan, store, number)
    _announce(plan, store)
    write_typed(store.stage_graph(number), _rounds_and_tables(plan, number))


def _ordered_records(store: Store) -> set[str]:
    rounds = store.order("round", "*")
    orders = (read_order(order, list[TrialOrder]) for order in rounds.parent.glob(rounds.name))
    return {trial.facts.name for order in orders for trial in order}


def _unconverted(plan: Plan, store: Store) -> list[Conversion]:
    return [due for due in plan.conversions if not store.conversion_outcome(conversion_name(due.writing)).exists()]


def _waiting(plan: Plan) -> list[Spec]:
    return [spec_plan.spec for spec_plan in plan.by_spec.values() if spec_plan.is_waiting]


def _announce(plan: Plan, store: Store) -> None:
    waiting = (spec_plan for spec_plan in plan.by_spec.values() if spec_plan.is_waiting)
    questions = [[spec_plan.spec.name, *question] for spec_plan in waiting for question in spec_plan.questions]
    announce(store, {"planned": planned_trials(plan), "questions": questions})


def planned_trials(plan: Plan) -> dict[str, tuple[str, float | None, str]]:
    """By record: its configuration's key, the seconds that it should take, and what to call it."""
    planned = {}
    for entry, trial in plan.to_run:
        turn = f"{entry.stage} round {trial.repeat}".lstrip()
        labels = without(entry.configuration.labels, ROUNDS) if entry.spec.commit_range else entry.configuration.labels
        parts = filter(None, [entry.spec.name, caption(labels), turn])
        planned[trial.name] = entry.identity.key, entry.seconds, ", ".join(parts)
    return planned


def _write_stage(plan: Plan, store: Store, stage: int = 0) -> None:
    _write_orders_of(plan, store, stage)
    if waiting := _waiting(plan):
        write_sealed(store.waiting(stage + 1), pickle.dumps(replace(plan.agenda, specs=waiting)))


def _write_orders_of(plan: Plan, store: Store, stage: int = 0) -> None:
    for damage in plan.damage:
        print(f"{store.trials}: {damage}", file=sys.stderr, flush=True)
    job_of = partial(_convert_job, stage)
    for job, conversions in groupby(sorted(plan.conversions, key=job_of), job_of):
        write_order(store.order("convert", job), list(conversions))
    for name, rounds in plan.jobs.items():
        write_order(store.order("round", name), [trial for round_ in rounds for trial in round_order(round_)])
    for name, spec_plan in plan.by_spec.items():
        if not spec_plan.is_waiting:
            write_typed(store.order("table", name), _whole_table_order(spec_plan))


def _clear_up(plan: Plan, store: Store) -> None:
    """After the last run, which may have been killed."""
    shutil.rmtree(store.scratch, ignore_errors=True)
    for folder in store.state.glob(store.raced("*").name):
        if not any(folder.name in spec.text for spec in plan.agenda.specs):
            shutil.rmtree(folder, ignore_errors=True)
    sweep_abandoned()
    remove_abandoned_drafts(store.data)
    checkouts, wanted = Checkouts(store), defaultdict(list)
    for spec in plan.agenda.specs:
        for configuration in (configuration for configuration in spec.configurations if configuration.revision):
            wanted[checkout_prefix(spec)].append(checkouts.of(spec, configuration))
    for prefix, together in wanted.items():
        remove_outdated(together, prefix, store)
    tables = (file(name) for name in plan.by_spec for file in (store.trials_csv, store.manifest))
    for folder in {file.parent for file in (*tables, store.record(""), store.trace(""), store.hashes, store.report)}:
        remove_drafts(folder)


def _convert_job(stage: int, conversion: Conversion) -> str:
    """One job for each dataset and the folder that it goes to."""
    return digest([stage, conversion.origin, os.path.dirname(conversion.writing.data or "")])


def _expire(stamp: Path, current: str | None) -> bool:
    """Remove an outdated stamp. It is an output of its job, so Snakemake then runs that job."""
    outdated = not stamp.exists() or stamp.read_text() != current
    if outdated:
        stamp.unlink(missing_ok=True)
    return outdated
