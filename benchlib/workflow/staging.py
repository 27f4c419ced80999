"""Turning a plan into orders that Snakemake's jobs carry out."""

import os
import shutil
import sys
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import benchlib
from benchlib.core.contracts import Conversion
from benchlib.core.settings import digest, label
from benchlib.plan.history import INTERRUPTED
from benchlib.plan.model import Entry, Plan, Round
from benchlib.run.convert import remove_abandoned_drafts
from benchlib.run.leftovers import sweep_abandoned
from benchlib.support.files import hash_file, mark_as_output, remove_drafts, walk, write_json, write_text
from benchlib.support.store import Store, conversion_name, table_stamp
from benchlib.workflow import resources

Graph = dict[str, Any]
# Set for Snakemake by `benchlib run`, which has locked the folder and staged the plan itself.
STAGED = "BENCHLIB_STAGED"


def job_graph(plan: Plan, store: Store) -> Graph:
    """The jobs and what each waits for. Cached rounds are absent, so nothing in Snakemake can rerun them."""
    jobs = {conversion_name(each.writing): _convert_job(each) for each in plan.conversions}
    round_of = {trial.name: each.name for each in plan.rounds for _, trial in each.trials}
    rounds = {}
    for place, each in enumerate(plan.rounds):
        needed = {conversion_name(one.writing) for entry, _ in each.trials for one in entry.identity.conversions}
        rounds[each.name] = {"after": sorted({jobs[name] for name in needed & jobs.keys()}), "place": place}
        rounds[each.name]["asks"] = resources.of_round([entry.identity.task for entry, _ in each.trials], each.node)
    tables = {
        name: {
            "after": sorted({round_of[trial.name] for entry in entries for trial in entry.pending}),
            "digest": digest(_table_order(entries)),
        }
        for name, entries in plan.entries.items()
    }
    imported = store.entries_csv.is_file() and hash_file(store.entries_csv)
    report = digest([[[name, table["digest"]] for name, table in tables.items()], imported, _code("report")])
    converting = resources.of_conversion(plan.conversion_node)
    return {"rounds": rounds, "tables": tables, "report": report, "conversions_ask": converting}


def stage(plan: Plan, store: Store) -> Graph:
    """Write the jobs' orders. The caller holds the lock."""
    _clear_up(plan, store)
    for damage in plan.damage:
        print(f"{store.trials}: {damage}", file=sys.stderr, flush=True)
    for folder in (store.results, store.report.parent):
        mark_as_output(folder)
    plan.hashes.save()
    graph = job_graph(plan, store)
    for job, conversions in groupby(sorted(plan.conversions, key=_convert_job), _convert_job):
        write_json(store.order("convert", job), list(map(asdict, conversions)))
    for each in plan.rounds:
        write_json(store.order("round", each.name), _round_order(each))
    for name, entries in plan.entries.items():
        order = _table_order(entries)
        write_json(store.order("table", name), order)
        records = [trial.record for entry in entries for trial in entry.trials if trial.record]
        if _expire(store.table_stamp(name), table_stamp(order, records), force=bool(graph["tables"][name]["after"])):
            store.report_stamp.unlink(missing_ok=True)
    _expire(store.report_stamp, graph["report"])
    write_json(store.graph, graph)
    write_text(store.progress, "")
    return graph


def _clear_up(plan: Plan, store: Store) -> None:
    """After the last run, which may have been killed."""
    shutil.rmtree(store.scratch, ignore_errors=True)
    sweep_abandoned()
    remove_abandoned_drafts(store.data)
    tables = (file(spec) for spec in plan.entries for file in (store.trials_csv, store.manifest))
    for folder in {file.parent for file in (*tables, store.record(""), store.trace(""), store.hashes, store.report)}:
        remove_drafts(folder)


def _convert_job(conversion: Conversion) -> str:
    """One job for each dataset and the folder that it goes to."""
    return digest([conversion.origin, os.path.dirname(conversion.writing.data or "")])


def _expire(stamp: Path, current: str, force: bool = False) -> bool:
    """Remove an outdated stamp. It is an output of its job, so Snakemake then runs that job."""
    outdated = force or not stamp.exists() or stamp.read_text() != current
    if outdated:
        stamp.unlink(missing_ok=True)
    return outdated


def _round_order(each: Round) -> list[dict[str, Any]]:
    order = []
    for position, (entry, trial) in enumerate(each.trials, 1):
        identity = entry.identity
        # The same seed for all of a round, so that rivals see the same luck; another for each round.
        seed = int(digest([identity.task.settings["seed"], trial.repeat])[:7], 16)
        facts = {
            "trial": trial.key,
            "attempt": trial.attempt,
            "round": each.key,
            "repeat": trial.repeat,
            "position": position,
            "job": each.name,
            "interrupted": trial.reason == INTERRUPTED,
            "versions": identity.parts["libraries"],
            "identity": identity.parts,
        }
        order.append({"task": asdict(replace(identity.task, seed=seed)), "facts": facts})
    return order


def _table_order(entries: list[Entry]) -> dict[str, Any]:
    spec = entries[0].spec
    return {
        "name": spec.name,
        "kind": spec.kind,
        "smoke": spec.smoke,
        "repeats": spec.repeats,
        "headline": spec.headline,
        "comparison": spec.comparison and asdict(spec.comparison),
        "code": _code("results", "core"),
        "configurations": list(map(_described, entries)),
    }


def _described(entry: Entry) -> dict[str, Any]:
    labels, settings = entry.configuration.labels, entry.configuration.settings
    shown = {name: label(settings[name]) for name in sorted(settings) if settings[name] is not None}
    return {
        "key": entry.identity.key,
        "labels": labels,
        "group": entry.configuration.group,
        "settings": labels | shown,  # the axes come first
        "identity": entry.identity.parts,
        "records": [trial.name for trial in entry.trials],
    }


def _code(*packages: str) -> list[str]:
    root = Path(benchlib.__file__).parent
    return [hash_file(path) for package in packages for path in walk(root / package)]
