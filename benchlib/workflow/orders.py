"""What a round job and a table job are told."""

from dataclasses import asdict, replace
from pathlib import Path

import benchlib
from benchlib.core.revisions import COMMIT, REVISION
from benchlib.core.settings import digest, label
from benchlib.plan.cache import INTERRUPTED
from benchlib.plan.fork_point import moved_baseline
from benchlib.plan.model import Entry, Round, SpecPlan
from benchlib.store.files import hash_file
from benchlib.store.inputs import walk
from benchlib.store.manifests import Described, Earlier, TableOrder
from benchlib.store.records import Facts, TrialOrder
from benchlib.store.secrets import Secrets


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
            versions=identity.parts["libraries"],
            identity=identity.parts,
        )
        order.append(TrialOrder(replace(identity.task, seed=seed), facts))
    return order


def table_order(spec_plan: SpecPlan) -> TableOrder:
    spec = spec_plan.spec
    return TableOrder(
        name=spec.name,
        kind=spec.kind,
        smoke=spec.smoke,
        repeats=len(spec_plan.entries[0].trials),
        file=spec.file,
        folder=str(spec.folder),
        on_cluster=any(entry.identity.node for entry in spec_plan.entries),
        route=spec_plan.route,
        text=spec.text,
        assignments=spec.assignments,
        headline=spec.headline,
        comparison=spec.comparison,
        tuning=asdict(spec.tuning) | {"cells": len(spec_plan.grid)} if spec.tuning else None,
        code=code_of("results", "core", f"kinds/{spec.kind.replace('-', '_')}"),
        configurations=[_described(entry, spec_plan.entries) for entry in spec_plan.entries],
        earlier=[Earlier(entry.stage, entry.configuration.labels, _records(entry)) for entry in spec_plan.earlier],
    )


def _records(entry: Entry) -> list[str]:
    return [trial.name for trial in entry.trials]


def _described(entry: Entry, entries: list[Entry]) -> Described:
    labels, settings = entry.configuration.labels, entry.configuration.settings
    shown = {name: label(settings[name]) for name in sorted(settings) if settings[name] is not None}
    shown |= {f"{REVISION}.{COMMIT}": commit[COMMIT]} if (commit := entry.identity.task.commit) else {}
    return Described(
        key=entry.identity.key,
        labels=labels,
        group=entry.configuration.group,
        settings=labels | Secrets(entry.spec.secrets).labelled(shown),  # the axes come first
        choice=entry.configuration.choice,
        identity=entry.identity.parts,
        code=entry.identity.code,
        commit=commit,
        own=entry.identity.side.own,
        expected=entry.identity.side.expected,
        failures=[failure for trial in entry.trials for failure in trial.failures],
        records=_records(entry),
        warnings=moved_baseline(entry, entries),
    )


def code_of(*packages: str) -> list[str]:
    root = Path(benchlib.__file__).parent
    return [hash_file(path) for package in packages for path in walk(root / package)]
