"""The rounds of `benchlib history` and `benchlib bisect`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, pairwise
from statistics import fmean

from benchlib.core import stats, step_detection
from benchlib.core.settings import COMMIT, HISTORY, REVISION, ROUNDS, digest
from benchlib.core.step_detection import Costs, Suspect
from benchlib.plan.agenda import Entries
from benchlib.plan.changed_files import tell_revisions_apart
from benchlib.plan.model import Entry, SpecPlan
from benchlib.plan.rounds import Rounds
from benchlib.plan.stages import headline_value
from benchlib.plan.stopping import add_until_known
from benchlib.results.measured import Measured
from benchlib.results.stopping import Question, open_steps
from benchlib.spec.goals import extended
from benchlib.spec.model import Configuration, Spec
from benchlib.store.manifests import Route, Stop, TableOrder

# How many of the files that differ each trial watches.
_WATCHED_IN_ROUND, _WATCHED_AT_LEAST = 2000, 100


class _Waiting(Exception):
    """Planning can go on only when checkouts have been made, or rounds have run."""


def follow_commits(spec: Spec, entries: Entries, rounds: Rounds, last: Route | None) -> SpecPlan:
    planner = _CommitPlanner(spec, entries, rounds)
    with suppress(_Waiting):
        if planner.commit_range.command == HISTORY:
            _follow_history(planner, last.surveys if last else [])
        else:
            _follow_bisection(planner)
    return planner.plan


class _CommitPlanner:
    """Commits go by their places in the spec's range."""

    def __init__(self, spec: Spec, entries: Entries, rounds: Rounds) -> None:
        assert spec.commit_range
        self.spec, self.commit_range, self._entries, self._rounds = spec, spec.commit_range, entries, rounds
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
            raise _Waiting
        found = {place: self._entries.of_commit(self.spec, cell) for place, cell in wanted.items()}
        self.gaps |= {place: identity.task.broken for place, identity in found.items() if identity.task.broken}
        return {place: identity.key for place, identity in found.items() if not identity.task.broken}

    def measure(self, places: Sequence[int], name: str, repeats: range, company: str = "") -> dict[int, Entry]:
        """They share these rounds, which are theirs alone."""
        group = self.rivals(places, name, company)
        self._rounds.add(list(group.values()), repeats)
        return group

    def rivals(self, places: Sequence[int], name: str, company: str = "") -> dict[int, Entry]:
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
        self.plan.earlier += group
        return dict(zip(places, group, strict=True))

    def wait(self) -> None:
        if self.plan.is_waiting:
            raise _Waiting

    def costs(self, place: int, entry: Entry) -> Costs:
        """A commit with too few valid trials becomes a gap."""
        costs = costs_of(entry)
        # With more than half of the rounds each, any two commits share one.
        if len(costs) < max(stats.FEWEST_FOR_VERDICT, len(entry.trials) // 2 + 1):
            lost = (trial.record for trial in entry.trials if trial.record and trial.repeat not in costs)
            self.gaps[place] = next((record.reason for record in lost if record.reason), "too few trials gave a value")
        return costs

    def confirm(self, groups: list[list[Entry]], lines: list[list[Entry]], joins_ends: bool = False) -> None:
        """Fresh rounds, until each commit in the `lines` has its verdict against the one before it."""
        stopping = extended(self.spec) if self.spec.more_seconds else self.spec.stopping
        assert stopping

        def ask(order: TableOrder, measured: list[Measured]) -> Iterator[Question]:
            by_key = {commit.key: commit for commit in measured}
            known = [[by_key[entry.identity.key] for entry in line] for line in lines]
            return open_steps(known, order.headline, self.commit_range.tolerance, joins_ends)

        if groups:
            add_until_known(self.plan, groups, self._rounds, stopping, ask)
        self.wait()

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


# The commits that shared a survey's rounds, each with its key at the time.
Survey = dict[str, str]
# A closer look has so many times the survey's rounds.
_CLOSER_LOOK = 4


def _follow_history(planner: _CommitPlanner, earlier: list[Survey]) -> None:
    route = planner.plan.route
    assert route
    route.surveys = list(earlier)
    stretches, counted = _survey(planner, route.surveys), list(planner.plan.earlier)
    route.stretches = [[entry.identity.key for entry in stretch.values()] for stretch in stretches]
    suspected = [_suspected(planner, route, stretch) for stretch in stretches]
    planner.wait()
    groups = [group for pair in zip(stretches, suspected, strict=True) for group in _neighbours(planner, *pair)]
    planner.confirm(groups, groups)
    route.confirmations = [[entry.identity.key for entry in group] for group in groups]
    counted += [entry for group in groups for entry in group]
    if not counted:  # their trials say why there is nothing to show
        places = list(planner.commit_range.revisions)
        counted = list(planner.measure([places[0], places[-1]], "survey", range(1, 2)).values())
    planner.finish(counted, planner.commit_range.revisions)


def _survey(planner: _CommitPlanner, surveys: list[Survey]) -> list[dict[int, Entry]]:
    """Each commit shares a survey with the one before it. Gives the stretches of commits that one survey covers."""
    keys, measured = planner.open(planner.commit_range.revisions), dict[int, dict[int, Entry]]()

    def members(survey: Survey) -> list[int]:
        return [place for place, key in keys.items() if survey.get(planner.commit(place)) == key]

    while True:
        pairs = list(pairwise(place for place in keys if place not in planner.gaps))
        held = [set(members(survey)) for survey in surveys]
        if new := sorted(
            {place for pair in pairs if not any(set(pair) <= covered for covered in held) for place in pair}
        ):
            surveys.append({planner.commit(place): keys[place] for place in new})
            held.append(set(new))
        homes = {pair: next(number for number, covered in enumerate(held) if set(pair) <= covered) for pair in pairs}
        for number in sorted(set(homes.values()) - measured.keys()):
            name, repeats = f"survey {number + 1}", range(1, planner.spec.repeats + 1)
            measured[number] = planner.measure(members(surveys[number]), name, repeats, digest(surveys[number]))
        planner.wait()
        for group in measured.values():
            for place, entry in group.items():
                planner.costs(place, entry)
        if not any(place in planner.gaps for pair in pairs for place in pair):
            runs = groupby(pairs, homes.__getitem__)
            return [{place: measured[number][place] for pair in run for place in pair} for number, run in runs]


def _suspected(planner: _CommitPlanner, route: Route, stretch: dict[int, Entry]) -> set[int]:
    """The commits that are suspected of a step, by their numbers in the stretch."""
    places, line = list(stretch), [planner.costs(place, entry) for place, entry in stretch.items()]
    found, numbers = step_detection.suspects(line, planner.commit_range.tolerance), set[int]()
    route.untested += len(found[step_detection.MOST_SUSPECTS :])
    route.resolution = max(route.resolution, step_detection.resolution(line))
    for suspect in found[: step_detection.MOST_SUSPECTS]:
        if len(suspect.places) > 1:
            suspect = _look_closer(planner, places, suspect)
        if abs(suspect.size) > math.log1p(planner.commit_range.tolerance):
            numbers.update(suspect.places)
    return numbers


def _look_closer(planner: _CommitPlanner, places: list[int], suspect: Suspect) -> Suspect:
    """Where the survey cannot tell which neighbour made a step, more rounds of those few narrow it down."""
    first = suspect.places[0] - 1
    rivals, repeats = places[first : suspect.places[-1] + 1], range(1, _CLOSER_LOOK * planner.spec.repeats + 1)
    group = planner.measure(rivals, f"locating {planner.commit(rivals[0])[:7]}", repeats)
    if any(entry.pending for entry in group.values()):
        return suspect
    line = [costs_of(entry) for entry in group.values()]
    if not all(line):
        return suspect
    found = step_detection.likeliest_step(line, suspect.size > 0)
    size = found.size if found.size * suspect.size > 0 else 0
    return Suspect(range(first + found.places.start, first + found.places.stop), size)


def _neighbours(planner: _CommitPlanner, stretch: dict[int, Entry], numbers: set[int]) -> Iterator[list[Entry]]:
    """Each run of suspects, after the commit before it."""
    for _, run in groupby(enumerate(sorted(numbers)), lambda numbered: numbered[1] - numbered[0]):
        suspected = [number for _, number in run]
        rivals = list(stretch)[suspected[0] - 1 : suspected[-1] + 1]
        yield list(planner.rivals(rivals, f"confirming {planner.commit(rivals[1])[:7]}").values())


# The search looks at its results after so many rounds. Both ends get more at once, since all else rests on them.
_LOOKS = (5, 10, 20, 40)
# It is sure of its way at so many standard errors.
_CLEAR = 3
# With an error below this share of the whole slowdown, a commit that is on neither side has a part of it.
_FINE = 1 / 16


def _follow_bisection(planner: _CommitPlanner) -> None:
    """The search's rounds chose the suspect, so they count in no verdict. All claims come from fresh ones."""
    good, bad = min(planner.commit_range.revisions), max(planner.commit_range.revisions)
    threshold, gains = math.log1p(planner.commit_range.tolerance), list[float]()
    if len(planner.open([good, bad])) == 2:
        for first, last in _looks(planner, [good, bad], "both ends", _LOOKS[1:]):
            whole = step_detection.median_estimate(gains := step_detection.differences(last, first))
            if abs(whole.centre - threshold) > _CLEAR * whole.error:
                break
    size = 0 if planner.gaps else step_detection.median_estimate(gains).centre
    places = [good, *_narrow(planner, good, bad, size, gains), bad] if size > threshold else [good, bad]
    if size <= threshold and planner.gaps:  # one round says why
        fresh = planner.measure(places, "fresh", range(1, 2))
    else:
        fresh = planner.rivals(sorted(set(places)), "fresh")
        planner.confirm([list(fresh.values())], [[fresh[place] for place in places]], joins_ends=True)
    assert planner.plan.route
    planner.plan.route.confirmations = [[fresh[place].identity.key for place in places]]
    planner.finish(fresh.values(), {*places, *planner.gaps})


def _narrow(planner: _CommitPlanner, low: int, high: int, size: float, gains: list[float]) -> tuple[int, int]:
    """Always into the half that holds more of the slowdown. Gives the suspect after its parent."""
    # A few rounds can look far steadier than they are, so each step also goes by the spread of those before it.
    spreads, number = [step_detection.spread(gains) * math.sqrt(3 / 4)], 0
    while candidates := [place for place in range(low + 1, high) if place not in planner.gaps]:
        middle, number = min(candidates, key=lambda place: abs(2 * place - low - high)), number + 1
        if not planner.open([middle]):
            continue
        side = None
        for first, between, last in _looks(planner, [low, middle, high], f"step {number}"):
            shared = [turn for turn in between if turn in first and turn in last]
            offsets = [between[turn] - (first[turn] + last[turn]) / 2 for turn in shared] or [0]
            side = step_detection.median_estimate(offsets, fmean(spreads))
            if abs(side.centre) > _CLEAR * side.error or side.error < _FINE * size:
                break
        if low in planner.gaps or high in planner.gaps:  # it ran before and fails now, which the fresh rounds will show
            break
        if side and middle not in planner.gaps:
            low, high = (low, middle) if side.centre > 0 else (middle, high)
            spreads.append(step_detection.spread(offsets))
    return low, high


def _looks(
    planner: _CommitPlanner, places: list[int], name: str, looks: Sequence[int] = _LOOKS
) -> Iterator[list[Costs]]:
    """The commits' costs, from more rounds each time. It ends early if one of them proves to be a gap."""
    costs: list[Costs] = [{} for _ in places]
    for done, total in pairwise([0, *looks]):
        group = planner.measure(places, name, range(done + 1, total + 1))
        planner.wait()
        costs = [{**known, **planner.costs(*pair)} for known, pair in zip(costs, group.items(), strict=True)]
        if any(place in planner.gaps for place in places):
            return
        yield costs
