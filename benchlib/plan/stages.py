"""Specs whose later rounds depend on earlier ones: a search, and then the rounds that count.

All of it follows from stored records, so a second run finds its way to the same rounds, and they are cached.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from benchlib.components import registry
from benchlib.core.settings import digest, without
from benchlib.core.tasks import REACHED
from benchlib.plan.model import Entry, SpecPlan, Trial
from benchlib.plan.rounds import Rounds
from benchlib.plan.stopping import add_until_known, measured_so_far
from benchlib.results.stopping import can_go_on, open_questions
from benchlib.spec.goals import extended
from benchlib.spec.model import CARRIED, DEFAULT, TUNED, TUNING, Spec, Tuning

if TYPE_CHECKING:
    from benchlib.core.search import Search

_SEARCH = "search"


def follow(grid: list[Entry], rounds: Rounds) -> SpecPlan:
    """As far as the records reach."""
    spec, spec_plan = grid[0].spec, SpecPlan(grid[0].spec, grid, grid)
    if spec.tuning:
        spec_plan.entries = _finalists(spec.tuning, grid, _search(spec.tuning, spec_plan, rounds))
    entries, groups = spec_plan.entries, rival_groups(spec_plan.entries)
    if spec_plan.is_waiting:
        return replace(spec_plan, entries=[], later_trials=spec_plan.later_trials + len(entries) * spec.first_rounds)
    if spec.stopping:
        add_until_known(spec_plan, groups, rounds, spec.stopping, open_questions)
    else:
        for group in groups:
            rounds.add(group, range(1, spec.repeats + 1))
    if is_extended := not any(entry.pending for entry in entries) and _is_extended(spec_plan, groups, rounds):
        for entry in entries:
            entry.trials = []
        add_until_known(spec_plan, groups, rounds, extended(spec), open_questions)
    _give_reason(entries, "fresh rounds" if spec_plan.earlier else None)
    if (spec.stopping or spec.more_seconds or is_extended) and any(entry.pending for entry in entries):
        return replace(spec_plan, entries=[], earlier=[*spec_plan.earlier, *entries])
    return spec_plan


def _is_extended(spec_plan: SpecPlan, groups: list[list[Entry]], rounds: Rounds) -> bool:
    spec = spec_plan.spec
    if not spec.comparison or spec.smoke:
        return False
    # What `--more` once added to a fixed number of rounds still counts, or a gate that it tripped would pass again.
    further = () if spec.stopping else (rounds.stored_in(group, spec.repeats + 1) for group in groups)
    if any(record.is_extension for records in further for record in records):
        return True
    # An answer that stands is left alone, since going on would widen a fixed number's intervals.
    return bool(spec.more_seconds) and can_go_on(*measured_so_far(spec_plan, spec_plan.entries, rounds))


def most_trials(spec: Spec) -> int:
    """Of a spec that cannot be planned yet, without the rounds that an open verdict may add."""
    if not spec.tuning:
        return len(spec.configurations) * spec.first_rounds
    groups = sum(map(spec.tuning.is_default, spec.configurations))
    return groups * spec.tuning.searched + spec.tuning.finalists(spec.configurations) * spec.first_rounds


def rival_groups(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Those that share their rounds. Tuned and default settings do, whatever axis is compared."""

    def shared(entry: Entry) -> dict[str, str]:
        return without(entry.configuration.group, TUNING) if entry.spec.tuning else entry.configuration.group

    groups = _grouped(entries, shared)
    return [sorted(group, key=lambda entry: sorted(entry.configuration.labels.items())) for group in groups.values()]


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], object]) -> dict[str, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[digest(key(entry))].append(entry)
    return groups


def _give_reason(entries: list[Entry], reason: str | None) -> None:
    for trial in (trial for entry in entries for trial in entry.pending):
        trial.reason = trial.reason or reason


def headline_value(entry: Entry, trial: Trial) -> float | None:
    record = trial.record
    if not record or record.status != "ok" or record.at_least:
        return None
    missed = "quality" in registry.kind(entry.spec.kind).options and record.metrics.get(REACHED) == 0
    return None if missed else record.metrics.get(entry.spec.headline.name) or None


def _search(tuning: Tuning, spec_plan: SpecPlan, rounds: Rounds) -> dict[str, Entry]:
    """Each group's winner so far."""
    from benchlib.core.search import Search

    winners = {}
    for name, cells in _grouped(spec_plan.grid, lambda entry: tuning.group_of(entry.configuration)).items():
        values = [[entry.configuration.labels[axis] for axis in tuning.default] for entry in cells]
        default = next(index for index, entry in enumerate(cells) if tuning.is_default(entry.configuration))
        seed = digest([cells[0].configuration.settings["seed"], name])
        search = Search(values, default, tuning.searched, seed)
        if cells[0].spec.smoke:  # it only tries the spec out
            winners[name] = cells[-1]
            continue
        if not _run_stages(search, cells, spec_plan, rounds):
            spec_plan.later_trials += tuning.searched - len(search.tries)
        winners[name] = cells[search.winner]
    return winners


def _run_stages(search: "Search", cells: list[Entry], spec_plan: SpecPlan, rounds: Rounds) -> bool:
    """Whether the search is over."""
    from benchlib.core.search import Try

    stage, sign = 0, 1 if cells[0].spec.headline.better == "higher" else -1
    while chosen := sorted(search.next_cells()):
        stage += 1
        entries = [replace(cells[cell], trials=[], stage=_SEARCH) for cell in chosen]
        rounds.add(entries, range(stage, stage + 1))
        _give_reason(entries, f"stage {stage} of the search")
        spec_plan.earlier += entries
        values = [headline_value(entry, entry.trials[0]) for entry in entries]
        scores = [sign * math.log(value) if value else None for value in values]
        search.tries += [Try(cell, stage, score) for cell, score in zip(chosen, scores, strict=True)]
        if any(entry.pending for entry in entries):
            return False
    return True


def _finalists(tuning: Tuning, grid: list[Entry], winners: dict[str, Entry]) -> list[Entry]:
    finalists = []
    for name, cells in _grouped(grid, lambda entry: tuning.group_of(entry.configuration)).items():
        parts = {DEFAULT: next(cell for cell in cells if tuning.is_default(cell.configuration)), TUNED: winners[name]}
        if tuning.carry:
            home = tuning.group_of(cells[0].configuration) | {tuning.carry: grid[0].configuration.labels[tuning.carry]}
            donor = winners.get(digest(home)) if digest(home) != name else None
            wanted = donor and tuning.choice_of(donor.configuration)
            if carried := next((cell for cell in cells if tuning.choice_of(cell.configuration) == wanted), None):
                parts[CARRIED] = carried
        finalists += [_as_finalist(entry, tuning, part) for part, entry in parts.items()]
    return finalists


def _as_finalist(entry: Entry, tuning: Tuning, part: str) -> Entry:
    """With a key of its own, since the default may also be the winner."""
    assert entry.spec.comparison
    labels = tuning.group_of(entry.configuration) | {TUNING: part}
    group = without(labels, entry.spec.comparison.axis)
    configuration = replace(
        entry.configuration, labels=labels, group=group, choice=tuning.choice_of(entry.configuration)
    )
    return Entry(entry.spec, configuration, replace(entry.identity, parts=entry.identity.parts | {TUNING: part}))
