"""A suite's plan. A first trial of each configuration lists its benchmarks, and each of those becomes one."""

from dataclasses import replace

from benchlib.components import registry
from benchlib.core.settings import digest, without
from benchlib.core.suites import BENCHMARK, BENCHMARKS, LISTING
from benchlib.plan import stages
from benchlib.plan.model import Entry, SpecPlan
from benchlib.plan.rounds import Rounds
from benchlib.spec.goals import stopping_of_suite
from benchlib.spec.model import Spec
from benchlib.store.records import read_series


def follow(grid: list[Entry], rounds: Rounds) -> SpecPlan:
    spec = grid[0].spec
    listings = {side: _listing(entry) for side, entry in {_side(entry): entry for entry in grid}.items()}
    for listing in listings.values():
        rounds.add([listing], range(1, 2))
    if any(listing.pending for listing in listings.values()):
        return SpecPlan(spec, grid, [], list(listings.values()), stages.most_trials(spec))
    records = {side: record for side in listings if (record := listings[side].trials[0].record)}
    if failed := [listings[side] for side in records if records[side].status != "ok"]:
        return SpecPlan(spec, grid, failed)  # their records say why there is nothing to measure
    names = {side: read_series(rounds.store, record)[BENCHMARKS] for side, record in records.items()}
    spec_plan = stages.follow(_expanded(spec, grid, names), rounds)
    return replace(spec_plan, spec=spec, earlier=[*listings.values(), *spec_plan.earlier])


def _side(entry: Entry) -> str:
    return digest(without(entry.configuration.labels, BENCHMARK))


def _listing(entry: Entry) -> Entry:
    identity, task = entry.identity.with_parts(stage=LISTING), entry.identity.task
    task = replace(task, settings=task.settings | {BENCHMARK: None}, copies={})
    return Entry(entry.spec, entry.configuration, replace(identity, task=task), stage=LISTING)


def _expanded(spec: Spec, grid: list[Entry], names: dict[str, list[str]]) -> list[Entry]:
    """All rivals get each benchmark that one of them has, so that the tables show what is new and what is gone."""
    entries, numbers = [], dict[str, int]()
    for rivals in stages.rival_groups(grid):
        known = dict.fromkeys(name for rival in rivals for name in names[_side(rival)])
        in_order = [entry for entry in grid if any(entry is rival for rival in rivals)]
        for found in [""] if rivals[0].configuration.settings[BENCHMARK] else known:
            for entry in in_order:
                one = _one(entry, name := entry.configuration.settings[BENCHMARK] or found)
                one.identity.task.is_listed = name in known
                one.identity.task.number = numbers.setdefault(digest(one.configuration.group), len(numbers))
                entries.append(one)
    cells = [entry.configuration for entry in entries]
    spec = replace(spec, configurations=cells, stopping=stopping_of_suite(spec, len(numbers), len(cells)))
    if not spec.declares_metric:
        spec.headline = registry.kind(spec.kind).headline_of([cell.settings for cell in cells])
    return [replace(entry, spec=spec) for entry in entries]


def _one(entry: Entry, name: str) -> Entry:
    cell, task, named = entry.configuration, entry.identity.task, {BENCHMARK: name}
    is_compared = BENCHMARK in cell.labels and BENCHMARK not in cell.group
    group = cell.group if is_compared else named | cell.group
    cell = replace(cell, settings=cell.settings | named, labels=named | cell.labels, group=group)
    task = replace(task, settings=task.settings | named, side=digest(cell.labels) if is_compared else _side(entry))
    task.suite = digest([entry.spec.name, without(group, BENCHMARK)])
    # Each of thousands of records holds these parts, so one hash stands for all the files.
    parts = entry.identity.parts
    identity = entry.identity.with_parts(settings=parts["settings"] | named, files={"the code": digest(parts["files"])})
    return Entry(entry.spec, cell, replace(identity, task=task))
