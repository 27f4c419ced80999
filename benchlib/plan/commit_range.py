"""What a history and a bisection share: giving commits their rounds, and reading the outcome."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import stdev

from benchlib.core import power, stats
from benchlib.core.revisions import COMMIT, REVISION, ROUNDS
from benchlib.core.step_detection import Costs
from benchlib.plan.agenda import Entries
from benchlib.plan.changed_revisions import tell_revisions_apart
from benchlib.plan.model import Entry, SpecPlan
from benchlib.plan.stages import AddRounds, headline_value
from benchlib.spec.model import Configuration, Spec
from benchlib.store.manifests import Route, Stop

FEWEST_FRESH_ROUNDS, MOST_FRESH_ROUNDS = 10, 100
# How many of the files that differ each trial watches.
_WATCHED_IN_ROUND, _WATCHED_AT_LEAST = 2000, 100


class Waiting(Exception):
    """Planning can go on only when checkouts have been made, or rounds have run."""


class CommitPlanner:
    """Commits go by their places in the spec's range."""

    def __init__(self, spec: Spec, entries: Entries, add_rounds: AddRounds) -> None:
        assert spec.commit_range
        self.spec, self.commit_range, self._entries, self._add_rounds = spec, spec.commit_range, entries, add_rounds
        route = Route(
            self.commit_range.command,
            self.commit_range.words,
            self.commit_range.tolerance,
            self.commit_range.starts_aside,
        )
        self.plan = SpecPlan(spec, [], [], route=route)
        # Why a commit has no measurement.
        self.gaps: dict[int, str] = {}

    def commit(self, place: int) -> str:
        return self.commit_range.revisions[place].facts[COMMIT]

    def _configuration(self, place: int) -> Configuration:
        revision, base = self.commit_range.revisions[place], self.spec.configurations[0]
        settings = base.settings | {REVISION: revision.commit[:7]}
        return replace(base, settings=settings, labels={REVISION: revision.title}, revision=revision)

    def open(self, places: Iterable[int]) -> dict[int, str]:
        """The keys of those that can run. The others become gaps."""
        wanted = {place: self._configuration(place) for place in places}
        self.plan.checkouts = self._entries.unready(self.spec, list(wanted.values()))
        if self.plan.checkouts:
            raise Waiting
        found = {place: self._entries.of_commit(self.spec, cell) for place, cell in wanted.items()}
        self.gaps |= {place: identity.task.broken for place, identity in found.items() if identity.task.broken}
        return {place: identity.key for place, identity in found.items() if not identity.task.broken}

    def measure(self, places: Sequence[int], name: str, repeats: range, company: str = "") -> dict[int, Entry]:
        """They share these rounds, which are theirs alone."""
        configurations = [self._configuration(place) for place in places]
        identities = [self._entries.of_commit(self.spec, cell).with_parts(rounds=name) for cell in configurations]
        if any(identity.checkout for identity in identities):
            identities = tell_revisions_apart(identities, max(_WATCHED_IN_ROUND // len(places), _WATCHED_AT_LEAST))
        group = [
            Entry(self.spec, replace(cell, labels=cell.labels | {ROUNDS: name}, group={ROUNDS: name}), identity)
            for cell, identity in zip(configurations, identities, strict=True)
        ]
        for entry in group:
            entry.stage, entry.company = name, company
        self._add_rounds(group, repeats)
        self.plan.earlier += group
        return dict(zip(places, group, strict=True))

    def wait(self) -> None:
        if self.plan.is_waiting:
            raise Waiting

    def costs(self, place: int, entry: Entry) -> Costs:
        """A commit with too few valid trials becomes a gap."""
        costs = costs_of(entry)
        # With more than half of the rounds each, any two commits share one.
        if len(costs) < max(stats.FEWEST_FOR_VERDICT, len(entry.trials) // 2 + 1):
            lost = (trial.record for trial in entry.trials if trial.record and trial.repeat not in costs)
            self.gaps[place] = next((record.reason for record in lost if record.reason), "too few trials gave a value")
        return costs

    def fresh_rounds(self, size: float, noise: float, comparisons: int) -> range:
        """Fixed before they run, from rounds that count in no verdict. `noise` is that of one round's difference."""
        alpha, most = stats.ALPHA / comparisons, max(MOST_FRESH_ROUNDS, self.spec.repeats)
        needed = power.repeats_to_confirm(size, noise, alpha, self.commit_range.tolerance, most)
        return range(1, max(needed, FEWEST_FRESH_ROUNDS, self.spec.repeats) + 1)

    def finish(self, counted: Iterable[Entry], places: Iterable[int]) -> None:
        """The tables are made of the `counted` entries, and name the commits at these places."""
        plan, revisions = self.plan, self.commit_range.revisions
        plan.entries = list(counted)
        kept = set(map(id, plan.entries))
        plan.earlier = [entry for entry in plan.earlier if id(entry) not in kept]
        assert plan.route
        plan.route.stops = [
            Stop(self.commit(place), revisions[place].title, revisions[place].subject, place, self.gaps.get(place, ""))
            for place in sorted(places)
        ]


def costs_of(entry: Entry) -> Costs:
    sign = 1 if entry.spec.headline.better == "lower" else -1
    values = {trial.repeat: headline_value(entry, trial) for trial in entry.trials}
    return {turn: sign * math.log(value) for turn, value in values.items() if value and value > 0}


def noise_of(values: Sequence[float]) -> float:
    return stdev(values) if values[1:] else 0
