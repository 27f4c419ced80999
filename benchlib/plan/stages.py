"""Specs whose later rounds depend on earlier ones: a search, a pilot, and then the rounds that count.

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
from benchlib.spec.model import CARRIED, DEFAULT, PILOT_ROUNDS, TUNED, TUNING, Spec, Tuning

if TYPE_CHECKING:
    from benchlib.core.search import Search

SEARCH, PILOT, FRESH = "search", "pilot", "fresh"
# Gives rivals their trials in these rounds, cached or to run.
AddRounds = Callable[[list[Entry], range], None]


def follow(grid: list[Entry], add_rounds: AddRounds) -> SpecPlan:
    """As far as the records reach."""
    spec, spec_plan = grid[0].spec, SpecPlan(grid[0].spec, grid, grid)
    repeats, goal = spec.repeats, None if spec.smoke else spec.comparison and spec.comparison.precision
    if spec.tuning:
        winners = _search(spec.tuning, spec_plan, add_rounds)
        spec_plan.entries = _finalists(spec.tuning, grid, winners)
    if goal and not spec_plan.is_waiting:
        pilot = [_in_stage(entry, PILOT) for entry in spec_plan.entries]
        _add(pilot, range(1, PILOT_ROUNDS + 1), add_rounds, "a pilot fixes the number of rounds")
        spec_plan.earlier += pilot
        repeats = repeats if spec_plan.is_waiting else _rounds_needed(spec, pilot)
    if spec_plan.is_waiting:
        spec_plan.later_trials += _most_still_to_come(spec_plan, bool(goal))
        spec_plan.entries = []
    else:
        spec_plan.entries = [_in_stage(entry, FRESH) for entry in spec_plan.entries] if goal else spec_plan.entries
        _add(spec_plan.entries, range(1, repeats + 1), add_rounds, "fresh rounds" if spec_plan.earlier else None)
    return spec_plan


def most_trials(spec: Spec) -> int:
    """Of a spec that cannot be planned yet."""
    goal = spec.comparison if spec.comparison and spec.comparison.precision and not spec.smoke else None
    rounds = PILOT_ROUNDS + goal.most_rounds if goal else spec.repeats
    if not spec.tuning:
        return len(spec.configurations) * rounds
    groups = sum(map(spec.tuning.is_default, spec.configurations))
    return groups * spec.tuning.searched + spec.tuning.finalists(spec.configurations) * rounds


def _most_still_to_come(spec_plan: SpecPlan, has_goal: bool) -> int:
    spec = spec_plan.spec
    if not (has_goal and spec.comparison):
        return len(spec_plan.entries) * spec.repeats
    has_pilot = any(entry.stage == PILOT for entry in spec_plan.earlier)
    return len(spec_plan.entries) * (spec.comparison.most_rounds + (0 if has_pilot else PILOT_ROUNDS))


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


def _in_stage(entry: Entry, stage: str) -> Entry:
    return replace(entry, trials=[], stage=stage)


def _add(entries: list[Entry], repeats: range, add_rounds: AddRounds, reason: str | None) -> None:
    for group in rival_groups(entries):
        add_rounds(group, repeats)
    _give_reason(entries, reason)


def _give_reason(entries: list[Entry], reason: str | None) -> None:
    for trial in (trial for entry in entries for trial in entry.pending):
        trial.reason = trial.reason or reason


def headline_value(entry: Entry, trial: Trial) -> float | None:
    record = trial.record
    if not record or record.status != "ok" or record.at_least:
        return None
    missed = "quality" in registry.kind(entry.spec.kind).options and record.metrics.get(REACHED) == 0
    return None if missed else record.metrics.get(entry.spec.headline.name) or None


def _search(tuning: Tuning, spec_plan: SpecPlan, add_rounds: AddRounds) -> dict[str, Entry]:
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
        if not _run_stages(search, cells, spec_plan, add_rounds):
            spec_plan.later_trials += tuning.searched - len(search.tries)
        winners[name] = cells[search.winner]
    return winners


def _run_stages(search: "Search", cells: list[Entry], spec_plan: SpecPlan, add_rounds: AddRounds) -> bool:
    """Whether the search is over."""
    from benchlib.core.search import Try

    stage, sign = 0, 1 if cells[0].spec.headline.better == "higher" else -1
    while chosen := sorted(search.next_cells()):
        stage += 1
        entries = [_in_stage(cells[cell], SEARCH) for cell in chosen]
        add_rounds(entries, range(stage, stage + 1))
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


def _rounds_needed(spec: Spec, pilot: list[Entry]) -> int:
    """Enough for the noisiest comparison. The pilot's trials count in no result, so the error rate holds."""
    from benchlib.core.power import repeats_for_precision
    from benchlib.core.stats import ALPHA

    comparison = spec.comparison
    assert comparison and comparison.precision
    pairs = [
        (entry, baseline)
        for group in _grouped(pilot, lambda entry: entry.configuration.group).values()
        for baseline in group
        if baseline.configuration.labels[comparison.axis] == comparison.baseline
        for entry in group
        if entry is not baseline
    ]
    needed, alpha = [spec.repeats], ALPHA / max(len(pairs) * (1 + len(comparison.watch)), 1)
    for pair in pairs:
        rounds = zip(*([headline_value(entry, trial) for trial in entry.trials] for entry in pair), strict=True)
        if len(logs := [math.log(ours) - math.log(theirs) for ours, theirs in rounds if ours and theirs]) > 1:
            most = comparison.most_rounds
            needed.append(repeats_for_precision(logs, comparison.precision, alpha, most) or most)
    return max(needed)
